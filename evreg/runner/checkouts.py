"""Where a tree's code runs, in the work tree or a temporary checkout, and the guards that keep it to its inputs."""

import json
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from evreg.errors import UsageError
from evreg.models.config import SystemSpec
from evreg.project.checkout import check_out, copy_env_files, fill_from_work_tree, ignored_in
from evreg.project.project import Project
from evreg.project.python_sources import top_level_packages
from evreg.project.work_tree import EditedTree, WorkTree
from evreg.runner.read_log import FileLog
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


def _redirected(checkout: Checkout, work_top: Path, ignored: Collection[str]) -> Checkout:
    """Variables such as PATH that name a part of the work tree now name the checkout's, if it is whole there."""
    lacking = [Path(path) for path in ignored if not os.path.lexists(checkout.top / path)]

    def moved(entry: str) -> str:
        is_path = entry.startswith("/") and not entry.startswith("//")  # which would be the rest of a URL
        if not is_path or not (real := Path(os.path.realpath(entry))).is_relative_to(work_top):
            return entry
        own = checkout.top / (inner := real.relative_to(work_top))
        is_whole = os.path.lexists(own) and not any(path.is_relative_to(inner) for path in lacking)
        return f"{own}{'/' * entry.endswith('/')}" if is_whole and own.resolve() != real else entry

    # The import guard sees to Python's path.
    names = checkout.env.keys() - {"HOME", "PYTHONPATH"}
    env = {name: os.pathsep.join(map(moved, checkout.env[name].split(os.pathsep))) for name in names}
    return replace(checkout, env={**checkout.env, **env})


def _temporary_checkout(project: Project, work_top: Path, scratch: Path, system: SystemSpec | None) -> Checkout:
    """Links to ignored files come after `setup`, which so can neither find a stale build nor write through them."""
    tree, top, ignored = project.tree, scratch / "checkout", ignored_in(work_top)
    packages = top_level_packages(tree, project.root)
    checkout = guarded_checkout(project.root, packages, top, work_top, scratch / "alarm")
    top.mkdir()
    if isinstance(tree, EditedTree):
        fill_from_work_tree(work_top, top, ignored, tree.edits)
    else:
        check_out(tree, top, project.used_files())
        copy_env_files(work_top, top, ignored, before_setup=True)
        if system:
            log = FileLog(_redirected(checkout, work_top, ignored), scratch, tree.commit)
            prepare_checkout(system, log.checkout, work_top)
            log.refuse_missed_files("`setup`")
        copy_env_files(work_top, top, ignored)
        if isinstance(tree, WorkTree):
            fill_from_work_tree(work_top, top, ignored, {})
    return _redirected(checkout, work_top, ignored)


@contextmanager
def checkout_of(project: Project, work_top: Path, system: SystemSpec | None = None) -> Iterator[Checkout]:
    """A temporary one is made ready for `system`. On leaving, refuses the work if any of it imported other code."""
    with scratch_folder() as scratch:
        if isinstance(project.tree, WorkTree):
            packages = top_level_packages(project.tree, project.root)
            checkout = guarded_checkout(project.root, packages, work_top.resolve(), None, scratch / "alarm")
        else:
            checkout = _temporary_checkout(project, work_top.resolve(), scratch, system)
        try:
            yield checkout
        finally:
            refuse_other_code(checkout)


class LatestSetup(ExitStack):
    """The temporary checkout in which `setup` ran last, which serves until another side or system needs one.

    Only the last can be kept, since a `setup` may also install outside it, as `docker build` does.
    """

    _made_for: tuple[Project, SystemSpec] | None = None

    @contextmanager
    def checkout_of(self, project: Project, work_top: Path, system: SystemSpec) -> Iterator[Checkout]:
        """The work tree gets one too: its own build may be stale, and `setup` is not written to run there."""
        if self._made_for != (project, system):
            self._made_for = None
            self.close()
            scratch = self.enter_context(scratch_folder())
            self._checkout = _temporary_checkout(project, work_top.resolve(), scratch, system)
            self._made_for = project, system
        try:
            yield self._checkout
        finally:
            refuse_other_code(self._checkout)


def alarm_of(checkout: Checkout) -> Path:
    return Path(checkout.env[_ALARM])


def refuse_other_code(checkout: Checkout) -> None:
    if (alarm := alarm_of(checkout)).exists():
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
    git = Git(origin)
    return not any(git.maybe("check-ignore", "--", str(name)) for name in (path, path.resolve()))


def prepare_checkout(spec: SystemSpec, checkout: Checkout, work_top: Path) -> None:
    """Make a system ready in a temporary checkout, unless it would run something other than that commit."""
    if spec.is_already_running:
        raise UsageError(
            "an http system without `start` would measure whatever is running now, not that commit",
            fix="Give the system a `start` command, or check the commit out, start its server, and run: evreg run",
        )
    words = [*(spec.command or ()), *(spec.start or ())]
    on_path = (shutil.which(program, path=checkout.env.get("PATH")) for program in words[:1] if "/" not in program)
    for word in (*words, *filter(None, on_path)):
        if reaches_into(work_top.resolve(), checkout.expand(word)):
            raise UsageError(
                f"refusing to measure other code: '{word}' lies in the work tree, not in that commit",
                fix="Name it relative to the project root.",
            )
    if spec.setup:
        checkout = replace(checkout, env={**checkout.env, "EVREG_WORK_TREE": str(checkout.work_root)})
        argv = [checkout.expand(word) for word in spec.setup]
        with suppress(OSError):
            if run_to_end(argv, checkout.root, checkout.env) == 0:
                return
        raise UsageError(
            f"the system's `setup` failed: {' '.join(spec.setup)}",
            fix="It must work in a fresh clone. What Git ignores, such as .venv, it finds under ${EVREG_WORK_TREE}.",
        )
