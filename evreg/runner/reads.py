"""Catches a Python system that reads a tracked file outside its `deps`, whose edits would go unmeasured."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from evreg.describe import some
from evreg.errors import UsageError
from evreg.models.project import SystemInputs
from evreg.project.project import CONFIG, Project
from evreg.project.suites import LoadedSuite
from evreg.systems.base import Checkout


@dataclass
class ReadLog:
    """The import guard appends to `path` the name of each file that the system's processes open."""

    path: Path
    project: Project
    system: SystemInputs
    suite: LoadedSuite
    # Whether it read a suite's file, so that its outputs hold for that suite alone.
    depends_on_suite: bool = False
    _checked: int = 0  # bytes of the log
    _samples: int = 0

    def watching(self, checkout: Checkout) -> Checkout:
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
