"""What a system's Python processes read, held against what its run claims to measure."""

import filecmp
import glob
import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from uuid import uuid4

from evreg.describe import some
from evreg.errors import UsageError
from evreg.models.project import SystemInputs
from evreg.project.checkout import ignored_in
from evreg.project.dvc_files import is_bytecode
from evreg.project.project import CONFIG, Project
from evreg.project.suites import LoadedSuite
from evreg.systems.base import Checkout

_OR_IGNORE = "If it is no part of the project, have Git ignore it."


def _visible(folder: Path) -> list[str]:
    return glob.glob("*", root_dir=folder)  # noqa: PTH207 - this leaves out hidden files, such as .gitkeep


class FileLog:
    """The files that Python processes use when they are started in `checkout`. The log is kept in `scratch`."""

    def __init__(self, checkout: Checkout, scratch: Path, commit: str) -> None:
        self.path, self.commit = scratch / f"reads-{uuid4()}", commit[:12]  # several runs may share a checkout
        self.path.touch()
        self.checkout = replace(checkout, env={**checkout.env, "EVREG_READ_LOG": str(self.path)})
        self.top, self.work_top = checkout.top, checkout.work_top or checkout.top

    def _entries(self, start: int = 0) -> tuple[list[tuple[str, str]], int]:
        """How each path was used, from this byte of the log on, and where the next entry will start."""
        with self.path.open("rb") as log:
            log.seek(start)
            *entries, unfinished = log.read().split(b"\0")
            end = log.tell() - len(unfinished)
        return [(use, name) for use, _, name in (os.fsdecode(entry).partition(" ") for entry in set(entries))], end

    def _is_in_work_tree(self, path: str) -> bool:
        return os.path.lexists(self.work_top / path) and not is_bytecode(path)

    @cached_property
    def _ignored(self) -> set[Path]:
        return set(map(Path, ignored_in(self.work_top)))

    def _is_ignored(self, path: str) -> bool:
        return not self._ignored.isdisjoint([Path(path), *Path(path).parents])

    def missed_files(self) -> list[str]:
        """The ignored files that were sought in vain. A cache or a log is none: by the end, the app has its own."""
        sought = set()
        for use, name in self._entries()[0] if self.top != self.work_top else ():
            # A search of the whole project also walks through .git.
            if name.startswith(f"{self.top}/") and ".git" not in Path(path := name.removeprefix(f"{self.top}/")).parts:
                sought.add(path)
                if use == "listed" and not _visible(self.top / path):
                    sought.update(f"{path}/{inner}" for inner in _visible(self.work_top / path))
        lacking = (path for path in sought if self._is_in_work_tree(path) and not (self.top / path).exists())
        return sorted(filter(self._is_ignored, lacking))

    def refuse_missed_files(self, seeker: str) -> None:
        if missed := self.missed_files():
            raise UsageError(
                f"{seeker} looks for {some(missed)}, which Git ignores, so a checkout of {self.commit} lacks it",
                fix="Have the system's `setup` make it, or copy it from ${EVREG_WORK_TREE}. "
                f"Or check {self.commit} out, and run: evreg run",
            )


class ReadLog(FileLog):
    """Catches a read outside `deps` and, in a temporary checkout, a file that is missing or another revision's."""

    def __init__(
        self, project: Project, system: SystemInputs, suite: LoadedSuite, checkout: Checkout, scratch: Path
    ) -> None:
        super().__init__(checkout, scratch, project.tree.commit)
        self.project, self.system, self.suite = project, system, suite
        # Whether it read a suite's file, so that its outputs hold for that suite alone.
        self.depends_on_suite = False
        self._checked = 0  # bytes of the log
        self._samples = 0

    def check_now_and_then(self) -> None:
        """After the 1st, 2nd, 4th... sample, so that a faulty run stops before much is paid."""
        self._samples += 1
        if self._samples.bit_count() == 1:
            self.check()

    def check(self, *, is_finished: bool = False) -> None:
        entries, checked = self._entries(self._checked)
        names = {name for use, name in entries if use == "read"}
        own = {name for name in names if name.startswith(f"{self.top}/")}
        in_work_tree = {name.removeprefix(f"{self.work_top}/") for name in names - own}
        self._refuse_other_versions(in_work_tree)
        self._refuse_outside_deps(in_work_tree.union(name.removeprefix(f"{self.top}/") for name in own))
        self._checked = checked  # only now, so that a fault is found again by every later check
        if is_finished and (missed := self.missed_files()):
            self._refuse_outside_deps(missed)  # which is why a checkout lacks data that DVC tracks
            self.refuse_missed_files("the system")

    def _is_tracked(self, path: str) -> bool:
        return path in self.project.tree.files or bool(self.project.tree.holder_of(path))

    def _refuse_outside_deps(self, read: Iterable[str]) -> None:
        tree, system, outside = self.project.tree, self.system, []
        for path in filter(self._is_tracked, read):
            names = {path, tree.holder_of(path)}  # a submodule, or a folder that DVC tracks, is an input as a whole
            if names & system.own_files.keys() or names & system.context_files or path == self.project.path(CONFIG):
                continue
            if names & system.files.keys() or path in self.suite.resources.parsed:
                self.depends_on_suite = True
            else:
                outside.append(path)
        if outside:
            raise UsageError(
                f"the system reads {some(sorted(outside))} outside its `deps`, so edits there go unmeasured",
                where=self.project.config_position("systems", system.name),
                fix=f'Add that to `deps`. To include every file, write deps: ["."]. {_OR_IGNORE}',
            )

    def _refuse_other_versions(self, read: Iterable[str]) -> None:
        files = (path for path in read if self._is_in_work_tree(path) and (self.work_top / path).is_file())
        versioned = [path for path in files if self._is_tracked(path) or not self._is_ignored(path)]
        _, different, lacking = filecmp.cmpfiles(self.work_top, self.top, versioned)
        if other := sorted(different + lacking):
            raise UsageError(
                f"refusing to measure other code: the system reads the work tree's {some(other)}, not its checkout's",
                fix=f"An absolute path leads there. Make it relative to the project root. {_OR_IGNORE}",
            )
