"""What a system's Python processes read, held against what its run claims to measure."""

import filecmp
import glob
import os
from collections import defaultdict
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
from evreg.runner.checkouts import alarm_of
from evreg.systems.base import Checkout


def _visible(folder: Path) -> list[str]:
    return glob.glob("*", root_dir=folder)  # noqa: PTH207 - this leaves out hidden files, such as .gitkeep


class ReadLog:
    """Catches a read outside `deps` and, in a temporary checkout, a file that is missing or another revision's."""

    def __init__(self, project: Project, system: SystemInputs, suite: LoadedSuite, checkout: Checkout) -> None:
        self.project, self.system, self.suite = project, system, suite
        self.path = alarm_of(checkout).with_name(f"reads-{uuid4()}")  # several runs may share a checkout
        self.path.touch()
        self.checkout = replace(checkout, env={**checkout.env, "EVREG_READ_LOG": str(self.path)})
        self.top, self.work_top = checkout.top, checkout.work_top or checkout.top
        # Whether it read a suite's file, so that its outputs hold for that suite alone.
        self.depends_on_suite = False
        self._checked = 0  # bytes of the log
        self._samples = 0
        self._used: dict[str, set[str]] = defaultdict(set)  # repository paths, by how they were used

    def check_now_and_then(self) -> None:
        """After the 1st, 2nd, 4th... sample, so that a faulty run stops before much is paid."""
        self._samples += 1
        if self._samples.bit_count() == 1:
            self.check()

    def check(self, *, is_finished: bool = False) -> None:
        with self.path.open("rb") as log:
            log.seek(self._checked)
            *entries, unfinished = log.read().split(b"\0")
            checked = log.tell() - len(unfinished)
        read, read_in_work_tree = [], []
        for use, _, name in (os.fsdecode(entry).partition(" ") for entry in entries):
            if name.startswith(f"{self.top}/"):
                self._used[use].add(path := name.removeprefix(f"{self.top}/"))
                if use == "read":
                    read.append(path)
            elif use == "read":
                read_in_work_tree.append(name.removeprefix(f"{self.work_top}/"))
        self._refuse_other_versions(read_in_work_tree)
        self._refuse_outside_deps({*read, *read_in_work_tree})
        self._checked = checked  # only now, so that a fault is found again by every later check
        if is_finished and self.top != self.work_top:
            self._refuse_missed_files()

    def _is_tracked(self, path: str) -> bool:
        return path in self.project.tree.files or bool(self.project.tree.holder_of(path))

    def _is_in_work_tree(self, path: str) -> bool:
        return os.path.lexists(self.work_top / path) and not is_bytecode(path)

    @cached_property
    def _ignored(self) -> set[Path]:
        return set(map(Path, ignored_in(self.work_top)))

    def _is_ignored(self, path: str) -> bool:
        return not self._ignored.isdisjoint([Path(path), *Path(path).parents])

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
                fix='Add that to `deps`. To include every file, write deps: ["."]',
            )

    def _refuse_other_versions(self, read: Iterable[str]) -> None:
        files = (path for path in read if self._is_in_work_tree(path) and (self.work_top / path).is_file())
        versioned = [path for path in files if self._is_tracked(path) or not self._is_ignored(path)]
        _, different, lacking = filecmp.cmpfiles(self.work_top, self.top, versioned)
        if other := sorted(different + lacking):
            raise UsageError(
                f"refusing to measure other code: the system reads the work tree's {some(other)}, not its checkout's",
                fix="An absolute path leads there. Make it relative to the project root.",
            )

    def _refuse_missed_files(self) -> None:
        """A cache or a log is no such file: by the end of the run, the app has made its own."""
        sought = set[str]().union(*self._used.values())
        for folder in self._used["listed"]:
            if not _visible(self.top / folder):
                sought.update(f"{folder}/{name}" for name in _visible(self.work_top / folder))
        lacking = (path for path in sought if self._is_in_work_tree(path) and not (self.top / path).exists())
        if missed := sorted(filter(self._is_ignored, lacking)):
            self._refuse_outside_deps(missed)  # which is why a checkout lacks data that DVC tracks
            commit = self.project.tree.commit[:12]
            raise UsageError(
                f"the system looks for {some(missed)}, which Git ignores, so a checkout of {commit} lacks it",
                fix=f"Have the system's `setup` make or copy it. Or check {commit} out, and run: evreg run",
            )
