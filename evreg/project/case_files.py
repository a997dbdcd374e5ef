"""Rows from the files that hold cases or labels."""

import io
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from evreg.errors import DefinitionError
from evreg.models.base import as_list, as_text
from evreg.project.cells import cell_value
from evreg.project.documents import (
    decode,
    json_item_lines,
    parse_document,
    position,
    read_json_lines,
)
from evreg.project.promptfoo_files import FindFiles, NamedFile, named_files, read_document
from evreg.project.promptfoo_tests import configured_test, included_test
from evreg.project.tables import HEADER_MARKS, TableRow, plain

Row = tuple[dict[str, Any], str]  # the fields, and `file:line`

EXTENSIONS = (".jsonl", ".ndjson", ".json", ".yaml", ".yml", ".csv", ".tsv", ".xlsx")
# Beside `cases`, these would seem to apply to every case.
_SUITE_SETTINGS = {"checks", "assert", "defaults", "group", "gate", "holdout", "repeats", "fields", "vars", "where"}
_SHEET = re.compile(r"(.*\.xlsx)#(.+)", re.IGNORECASE)


@dataclass(frozen=True)
class CaseFile:
    rows: Iterable[Row]
    version: str = ""


def without_sheet(path: str) -> tuple[str, str]:
    """`cases.xlsx#Billing` names a file, and a sheet of it."""
    return (match[1], match[2]) if (match := _SHEET.fullmatch(path)) else (path, "")


def checked_row(value: Any, where: str) -> Row:
    if not isinstance(value, dict):
        raise DefinitionError("expected an object with fields", where=where, fix='Write it as {"input": ...}.')
    return value, where


def _no_files(reference: str) -> list[NamedFile]:
    raise DefinitionError(f"only a suite's case file can name another ({reference[:80]})", fix="Name that file itself.")


def _included(reference: str, find: FindFiles) -> Iterator[Row]:
    for file in named_files(reference, find):
        if file.path.lower().endswith((".yaml", ".yml", ".json")):
            lone = parse_document(decode(file.data, file.path), file.path)
            if isinstance(lone, dict) and lone.keys() & {"vars", "assert"}:  # a file may hold one test
                yield lone, f"{file.path}:1"
                continue
        yield from (
            (included_test(row), where) for row, where in open_cases(file.data, file.path, sheet=file.sheet).rows
        )


def _configured(rows: Iterable[tuple[Any, str]], config: dict[str, Any], find: FindFiles) -> Iterator[Row]:
    """A promptfoo configuration's tests, some of which may be in other files."""
    config = dict(config)
    for entry, where in rows:
        try:
            config["defaultTest"] = read_document(config.get("defaultTest"), find)
            tests = _included(entry, find) if isinstance(entry, str) else [(entry, where)]
            yield from ((configured_test(test, config, find), source) for test, source in tests)
        except DefinitionError as error:
            error.where = error.where or where
            raise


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
    checked = _configured(placed, document, find) if key == "tests" else (checked_row(*row) for row in placed)
    return CaseFile(checked, version)


def open_cases(
    data: bytes, name: str, marks: Collection[str] = HEADER_MARKS, sheet: str = "", find: FindFiles = _no_files
) -> CaseFile:
    """A table's rows are `TableRow`. `marks` are the squashed names by which its header is known."""
    extension = posixpath.splitext(name)[1].lower()
    if extension in (".jsonl", ".ndjson"):
        lines = read_json_lines(io.BytesIO(data), name)
        return CaseFile(checked_row(value, f"{name}:{line}") for value, line in lines)
    if extension in (".json", ".yaml", ".yml"):
        return _document(decode(data, name), name, find)
    if extension in (".csv", ".tsv"):
        from evreg.project.delimited import delimited_rows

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
