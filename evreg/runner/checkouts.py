"""Where a tree's code runs, in the work tree or a temporary checkout, and the guards that keep it to its inputs."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from evreg.describe import some
from evreg.errors import UsageError
from evreg.models.config import SystemSpec
from evreg.models.project import SystemInputs
from evreg.project.checkout import check_out
from evreg.project.project import CONFIG, Project
from evreg.project.python_sources import top_level_packages
from evreg.project.suites import LoadedSuite
from evreg.project.work_tree import EditedTree, WorkTree
from evreg.systems import import_guard
from evreg.systems.base import Checkout
from evreg.systems.processes import run_to_end, scratch_folder
from evreg.vcs.git import REPOSITORY_VARIABLES, Git

_ALARM = "EVREG_IMPORT_ALARM"


def guarded_checkout(folder: str, packages: list[str], top: Path, origin: Path | None, alarm: Path) -> Checkout:
    """A checkout whose Python processes write to `alarm` if they import one of `packages` from elsewhere."""
    root = top / folder
    settings = {
        "top": str(top),
        "root": str(root),
        "origin": str(origin or ""),
        "packages": packages,
        "alarm": str(alarm),
    }
    hidden = (*REPOSITORY_VARIABLES, "EVREG_OWN_VARIABLE", os.environ.get("EVREG_OWN_VARIABLE"))
    env = {name: value for name, value in os.environ.items() if name not in hidden}
    search = (str(Path(import_guard.__file__).parent), env.get("PYTHONPATH"))
    env |= {
        "PYTHONPATH": os.pathsep.join(filter(None, search)),
        "PWD": str(root),
        "EVREG_IMPORT_GUARD": json.dumps(settings),
        _ALARM: str(alarm),
    }
    return Checkout(root, top, env, origin)


@contextmanager
def checkout_of(project: Project, work_top: Path) -> Iterator[Checkout]:
    """On leaving, refuses the work done within if any of it imported other code than the project's."""
    with scratch_folder() as scratch:
        alarm, packages = scratch / "alarm", top_level_packages(project.tree, project.root)
        if isinstance(project.tree, WorkTree):
            checkout = guarded_checkout(project.root, packages, work_top.resolve(), None, alarm)
        else:
            (top := scratch / "checkout").mkdir()
            if isinstance(project.tree, EditedTree):
                project.tree.copy_to(top)
            else:
                check_out(project.tree, top, project.used_files())
            checkout = guarded_checkout(project.root, packages, top, work_top.resolve(), alarm)
        try:
            yield checkout
        finally:
            refuse_other_code(checkout)


def refuse_other_code(checkout: Checkout) -> None:
    if (alarm := Path(checkout.env[_ALARM])).exists():
        raise UsageError(
            f"refusing to measure other code: Python would import {alarm.read_text().splitlines()[0]}",
            fix="That is outside the checkout being measured; an editable or outdated install does this. "
            "Make the package importable from the project root, or put its folder on a relative PYTHONPATH, "
            "such as PYTHONPATH=src.",
        )


def reaches_into(origin: Path, word: str) -> bool:
    path = Path(word.rpartition("=")[2])
    if not path.is_absolute() or not path.resolve().is_relative_to(origin) or not path.exists():
        return False
    # An ignored path, such as a virtual environment's Python, is not the project's code.
    return Git(origin).maybe("check-ignore", "--", str(path)) is None


def prepare_checkout(spec: SystemSpec, checkout: Checkout, work_top: Path) -> None:
    """Make a system ready in a temporary checkout, unless it would run something other than that commit."""
    if spec.http and not spec.start:
        raise UsageError(
            "an http system without `start` would measure whatever is running now, not that commit",
            fix="Give the system a `start` command, or check the commit out, start its server, and run: evreg run",
        )
    for word in (*(spec.command or ()), *(spec.start or ())):
        if reaches_into(work_top.resolve(), checkout.expand(word)):
            raise UsageError(
                f"refusing to measure other code: '{word}' lies in the work tree, not in that commit",
                fix="Name it relative to the project root.",
            )
    if spec.setup:
        argv = [checkout.expand(word) for word in spec.setup]
        with suppress(OSError):
            if run_to_end(argv, checkout.root, checkout.env) == 0:
                return
        raise UsageError(f"the system's `setup` failed: {' '.join(spec.setup)}", fix="Run it by hand.")


@dataclass
class ReadLog:
    """Catches a Python system that reads a tracked file outside its `deps`, whose edits would go unmeasured."""

    project: Project
    system: SystemInputs
    suite: LoadedSuite
    # Whether it read a suite's file, so that its outputs hold for that suite alone.
    depends_on_suite: bool = False
    _checked: int = 0  # bytes of the log
    _samples: int = 0

    def watching(self, checkout: Checkout) -> Checkout:
        """The same checkout, whose import guard logs the name of each file that its processes open."""
        self.path = Path(checkout.env[_ALARM]).with_name("reads")
        self.path.touch()
        return replace(checkout, env={**checkout.env, "EVREG_READ_LOG": str(self.path)})

    def check_now_and_then(self) -> None:
        """After the 1st, 2nd, 4th... sample, so that a faulty run stops before much is paid."""
        self._samples += 1
        if self._samples.bit_count() == 1:
            self.check()

    def check(self) -> None:
        if self.path.stat().st_size == self._checked:
            return
        with self.path.open("rb") as log:
            log.seek(self._checked)
            entries, _, unfinished = log.read().rpartition(b"\0")
            checked = log.tell() - len(unfinished)
        tree, system = self.project.tree, self.system
        tracked = (path for path in os.fsdecode(entries).split("\0") if path in tree.files or tree.holder_of(path))
        outside = []
        for path in tracked:
            names = {path, tree.holder_of(path)}  # a submodule, or a folder that DVC tracks, is an input as a whole
            if names & system.own_files.keys() or names & system.context_files or path == self.project.path(CONFIG):
                continue
            if names & system.files.keys() or path in self.suite.resources.parsed:
                self.depends_on_suite = True
            else:
                outside.append(path)
        if outside:
            raise UsageError(
                f"the system reads {some(sorted(set(outside)))} outside its `deps`, so edits there go unmeasured",
                where=self.project.config_position("systems", system.name),
                fix='Add that to `deps`. To include every file, write deps: ["."]',
            )
        self._checked = checked  # only now, so that a fault is found again by every later check
