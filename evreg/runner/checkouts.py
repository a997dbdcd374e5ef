"""Where a tree's code runs: the work tree itself, or a temporary checkout of a commit."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evreg.errors import UsageError
from evreg.models.config import SystemSpec
from evreg.project.checkout import check_out
from evreg.project.edited_tree import EditedTree
from evreg.project.project import Project
from evreg.project.python_sources import top_level_packages
from evreg.project.work_tree import WorkTree
from evreg.systems import import_guard
from evreg.systems.base import Checkout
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
    env = {name: value for name, value in os.environ.items() if name not in REPOSITORY_VARIABLES}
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
    with tempfile.TemporaryDirectory(prefix="evreg-", ignore_cleanup_errors=True) as scratch:
        alarm, packages = Path(scratch, "alarm"), top_level_packages(project.tree, project.root)
        if isinstance(project.tree, WorkTree):
            checkout = guarded_checkout(project.root, packages, work_top.resolve(), None, alarm)
        else:
            (top := Path(scratch, "checkout").resolve()).mkdir()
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
        try:
            subprocess.run(argv, cwd=checkout.root, env=checkout.env, stdin=subprocess.DEVNULL, stdout=2, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise UsageError(f"the system's `setup` failed: {' '.join(spec.setup)}", fix="Run it by hand.") from error
