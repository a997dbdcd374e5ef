"""What `export` and `report` share: which runs, which evidence, and where the file goes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from evreg.errors import EvidenceMissing, UsageError, suggest
from evreg.ledger.written import REPORTS_FOLDER
from evreg.models.base import Result
from evreg.models.records import Run, Stored
from evreg.workflows.session import Session
from evreg.workflows.sides import find_run, open_side

Format = Literal["bundle", "csv", "jsonl", "in-toto"]
ADD_A_SUITE = "Commit one (`evreg init` writes an example), or import results: evreg import FILE --suite NAME"


class Written(Result):
    path: str
    format: Format | Literal["html"]
    runs: list[str]
    notes: list[str] = []


def runs_of(session: Session, name: str, suite: str | None) -> tuple[list[Stored[Run]], list[str]]:
    """A run by its id, or a revision's runs that count; and a note for each suite that has none."""
    if stored := find_run(session, name):
        return [stored], []
    side = open_side(session, name)
    keys = side.suite_keys(holdout=True)
    if not (wanted := [key for key in keys if suite in (None, key[0])]):
        fix = suggest(suite, {key[0] for key in keys}) if suite else ADD_A_SUITE
        raise UsageError(f"{name} has no suite{f' {suite!r}' if suite else ''}", fix=fix)
    runs, missing = [], []
    for key in wanted:
        try:
            runs.append(side.counted(key))
        except UsageError as error:
            missing.append((key[1], error))
    if not runs:
        raise missing[0][1]
    return runs, [error.what for holdout, error in missing if not holdout]


def why_scores_only(session: Session, stored: Stored[Run], reveal: bool) -> str | None:
    """None once the run's evidence is at hand and may be shown."""
    if stored.record.holdout and not reveal:
        return "its cases are held out; --reveal includes their text"
    try:
        session.evidence.require(stored)
    except EvidenceMissing as error:
        return error.what
    return None


def default_path(session: Session, name: str) -> Path:
    """In a folder that Git ignores, since outputs may be private and `git add -A` is a habit."""
    folder = session.top / session.root / REPORTS_FOLDER
    if not (ignore := folder / ".gitignore").exists():
        session.written.write(ignore, b"*\n")
    return folder / name


@contextmanager
def writing(session: Session, path: Path) -> Iterator[Path]:
    """A file to fill, which replaces `path` only once it is whole."""
    if path.is_dir():
        raise UsageError("this is a folder", where=shown_path(session, path), fix="Name a file with --output.")
    if path.exists() and not path.is_file():
        yield path  # a pipe or a device must not be replaced
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        yield staged
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)
    session.written.remember(path)


def shown_path(session: Session, path: Path) -> str:
    return os.path.relpath(path, session.cwd) if path.is_relative_to(session.top) else str(path)
