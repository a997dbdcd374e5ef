"""Rows from the files that hold cases or labels."""

import posixpath
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from evreg.definitions.documents import decode, parse_document, parse_json_lines, position
from evreg.errors import DefinitionError

Row = tuple[dict[str, Any], str]  # the fields, and `file:line`


def checked_row(value: Any, where: str) -> Row:
    if not isinstance(value, dict):
        raise DefinitionError("expected an object with fields", where=where, fix='Write it as {"input": ...}.')
    return value, where


def _json_lines(data: bytes, name: str) -> Iterator[Row]:
    return (checked_row(value, f"{name}:{line}") for value, line in parse_json_lines(decode(data, name), name))


def _document(data: bytes, name: str) -> Iterator[Row]:
    document = parse_document(decode(data, name), name)
    rows = document.get("cases") if isinstance(document, dict) else document or []
    if not isinstance(rows, list):
        raise DefinitionError("expected a list of cases", where=name, fix="Write a list, alone or under `cases`.")
    for number, row in enumerate(rows, start=1):
        yield checked_row(row, position(name, row) if hasattr(row, "line") else f"{name}, item {number}")


READERS: dict[str, Callable[[bytes, str], Iterable[Row]]] = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _document,
    ".yaml": _document,
    ".yml": _document,
}


def read_rows(data: bytes, name: str) -> Iterable[Row]:
    reader = READERS.get(posixpath.splitext(name)[1].lower())
    if reader is None:
        raise DefinitionError("this kind of file cannot be read", where=name, fix=f"Use {', '.join(READERS)}.")
    return reader(data, name)
