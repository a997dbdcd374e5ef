"""Rows from the files that hold cases or labels."""

import io
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from evreg.errors import DefinitionError
from evreg.models.base import as_list, as_text
from evreg.project.cells import cell_value
from evreg.project.documents import decode, json_item_lines, parse_document, position, read_json_lines
from evreg.project.tables import HEADER_MARKS, TableRow, delimited_rows, plain

Row = tuple[dict[str, Any], str]  # the fields, and `file:line`

EXTENSIONS = (".jsonl", ".ndjson", ".json", ".yaml", ".yml", ".csv", ".tsv", ".xlsx")
# Beside `cases`, these would seem to apply to every case.
_SUITE_SETTINGS = {"checks", "assert", "defaults", "group", "gate", "holdout", "repeats", "fields", "vars", "where"}
_SHEET = re.compile(r"(.*\.xlsx)#(.+)", re.IGNORECASE)
PROMPTFOO_COLUMN = re.compile(r"(?i)__(expected|metadata|description|metric|threshold|prefix|suffix|provider|config)")


class CaseFile(NamedTuple):
    rows: Iterable[Row]
    version: str = ""


class NamedFile(NamedTuple):
    path: str
    sheet: str
    data: bytes


FindFiles = Callable[[str], list[NamedFile]]  # by a path or a glob


def without_sheet(path: str) -> tuple[str, str]:
    """`cases.xlsx#Billing` names a file, and a sheet of it."""
    return (match[1], match[2]) if (match := _SHEET.fullmatch(path)) else (path, "")


def checked_row(value: Any, where: str) -> Row:
    if not isinstance(value, dict):
        fix = 'Write it as {"input": ...}: one case to a line in .jsonl, or all in one list in .json or .yaml.'
        raise DefinitionError("expected an object with fields", where=where, fix=fix)
    return value, where


def is_promptfoo(row: Mapping[str, Any]) -> bool:
    if isinstance(row, TableRow):
        return any(map(PROMPTFOO_COLUMN.match, row))
    return "assert" in row or "vars" in row


def no_files(reference: str) -> list[NamedFile]:
    raise DefinitionError(f"only a suite's case file can name another ({reference[:80]})", fix="Name that file itself.")


def _document(text: str, name: str, find: FindFiles) -> CaseFile:
    document = parse_document(text, name)
    key, rows, version = None, [] if document is None else document, ""
    if isinstance(document, dict):
        key = next((key for key in ("cases", "tests", "labels") if key in document), None)
        rows = as_list(document[key]) if key == "tests" else document.get(key)
        version = "" if document.get("version") is None else str(as_text(document["version"]))
        if key and (misplaced := document.keys() & _SUITE_SETTINGS):
            raise DefinitionError(
                f"`{min(misplaced)}` has no effect in a case file",
                where=position(name, document, [min(misplaced)]),
                fix="Set it in suite.yaml, or on each case.",
            )
    if not isinstance(rows, list):
        raise DefinitionError("expected a list of cases", where=name, fix="Write a list, alone or under `cases`.")
    if name.lower().endswith(".json") and rows is (document[key] if key else document):
        places = (f"{name}:{line}" for line in json_item_lines(text, key))
    else:
        places = (
            position(name, row) if hasattr(row, "line") else position(name, document, [key or ""]) for row in rows
        )
    placed = zip(rows, places, strict=True)
    if key == "tests":
        from evreg.project.promptfoo import configured_tests

        return CaseFile(configured_tests(placed, document, find), version)
    return CaseFile((checked_row(*row) for row in placed), version)


def open_cases(
    data: bytes, name: str, marks: Collection[str] = HEADER_MARKS, sheet: str = "", find: FindFiles = no_files
) -> CaseFile:
    """A table's rows are `TableRow`. `marks` are the squashed names by which its header is known."""
    extension = posixpath.splitext(name)[1].lower()
    if extension in (".jsonl", ".ndjson"):
        lines = read_json_lines(io.BytesIO(data), name)
        return CaseFile(checked_row(value, f"{name}:{line}") for value, line in lines)
    if extension in (".json", ".yaml", ".yml"):
        return _document(decode(data, name), name, find)
    if extension in (".csv", ".tsv"):
        return CaseFile(delimited_rows(data, name, marks))
    if extension == ".xlsx":
        from evreg.project.workbooks import workbook_rows

        return CaseFile(workbook_rows(data, name, marks, sheet))
    raise DefinitionError("this kind of file cannot be read", where=name, fix=f"Use {', '.join(EXTENSIONS)}.")


def _as_fields(row: TableRow, where: str) -> dict[str, Any]:
    fields = {}
    for column, cell in row.items():
        name = plain(column)
        try:
            # An empty output is an output, and one worth labelling.
            if cell.strip() or name.startswith("output"):
                fields[name] = cell_value(name, cell)
        except ValueError as error:
            raise DefinitionError(f"{column}: {error}", where=where) from error
    return fields


def read_rows(data: bytes, name: str, sheet: str = "") -> Iterator[Row]:
    """Rows that look alike in every format, for readers that have no suite to say what the columns are."""
    for row, where in open_cases(data, name, sheet=sheet).rows:
        yield _as_fields(row, where) if isinstance(row, TableRow) else row, where
