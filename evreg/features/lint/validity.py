"""As many of a file's mistakes as can be told apart. Loading stops at the first."""

import posixpath
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any

from pydantic import BaseModel

from evreg.errors import DefinitionError
from evreg.project.documents import parse_yaml, validate
from evreg.project.instruments import load_check
from evreg.project.project import Project
from evreg.project.suite_sources import edited

_COLLECTIONS = ("systems", "judges", "gates", "comparisons", "preferences")
_MOST_BAD_ROWS = 20
_MOST_ROWS_REREAD = 100_000


def error_of(load: Callable[[], object]) -> Iterator[DefinitionError]:
    try:
        load()
    except DefinitionError as error:
        yield error


def _only(mapping: dict[str, Any], key: str, value: Any) -> dict[str, Any]:
    """A copy that still knows its lines."""
    part = copy(mapping)
    part.clear()
    part[key] = value
    return part


def _parts(document: Any) -> Iterator[dict[str, Any]]:
    for key, value in document.items() if isinstance(document, dict) else ():
        if key in _COLLECTIONS and isinstance(value, dict):
            yield from (_only(document, key, _only(value, name, item)) for name, item in value.items())
        elif key in _COLLECTIONS and isinstance(value, list):
            yield from (_only(document, key, [item]) for item in value)
        else:
            yield _only(document, key, value)


def setting_errors(
    project: Project, path: str, model: type[BaseModel], required: Mapping[str, Any] | None = None
) -> Iterator[DefinitionError]:
    """Each key, system and rule is validated alone. `required` stands in for the keys that must be there."""
    with suppress(DefinitionError):
        for part in _parts(parse_yaml(project.text(path), path)):
            part.update({key: value for key, value in (required or {}).items() if key not in part})
            yield from error_of(partial(validate, model, part, path))


def check_errors(project: Project, name: str) -> Iterator[DefinitionError]:
    path = project.suite_paths[name]
    with suppress(DefinitionError):
        document, resources = parse_yaml(project.text(path), path), project.resources(posixpath.dirname(path))
        checks = document.get("checks") if isinstance(document, dict) else None
        for check in checks if isinstance(checks, list) else ():
            yield from error_of(partial(load_check, check, resources, path))


def _row_of(error: DefinitionError) -> tuple[str, int] | None:
    path, _, line = error.where.rpartition(":")
    return (path, int(line)) if line.isdecimal() and path.lower().endswith((".jsonl", ".ndjson")) else None


def _one_by_one(project: Project, name: str, error: DefinitionError | None) -> Iterator[DefinitionError]:
    """Blank out the JSONL line that is to blame, and load the suite again, while that is quick."""
    files: dict[str, list[bytes]] = {}
    reread = 0
    for _ in range(_MOST_BAD_ROWS):
        if error is None or (row := _row_of(error)) is None:
            return
        yield error
        lines = files.setdefault(row[0], project.tree.read(row[0]).split(b"\n"))
        lines[row[1] - 1] = b""
        if (reread := reread + len(lines)) > _MOST_ROWS_REREAD:
            return
        mended = edited(project, {project.tree.resolve(path): b"\n".join(kept) for path, kept in files.items()})
        error = next(error_of(partial(mended.splits, name)), None)


def row_errors(project: Project, name: str, error: DefinitionError) -> Iterator[DefinitionError]:
    """`error`, and those of later rows. A mistake that many rows make is told once."""
    alike: dict[tuple[str, str], list[DefinitionError]] = {}
    for found in list(_one_by_one(project, name, error)) or [error]:
        alike.setdefault((found.where.rpartition(":")[0], found.what), []).append(found)
    for first, *others in alike.values():
        lines = [other.where.rpartition(":")[2] for other in others]
        also = f"; likewise line{'s' * (len(lines) > 1)} {', '.join(lines[:3])}{', …' * (len(lines) > 3)}"
        yield DefinitionError(first.what + also, where=first.where, fix=first.fix) if others else first
