"""Loading a suite from files in memory, for tests that try many files."""

import csv
import io
import json

import pytest
import yaml
from openpyxl import Workbook

from evreg.errors import DefinitionError
from evreg.hashing import digest_bytes
from evreg.project.project import Project
from evreg.project.tree import Tree

EQUALS = [{"name": "correct", "type": "equals"}]


class MemoryTree(Tree):
    def __init__(self, contents):
        self.contents = {path: data.encode() if isinstance(data, str) else data for path, data in contents.items()}
        self.files = {path: digest_bytes(data) for path, data in self.contents.items()}
        self.links, self.submodules, self.prefix = set(), set(), ""
        self._read_pointers()

    def _read(self, path):
        return self.contents.get(path)

    def _link_target(self, path):
        return None


def load_files(files):
    """`files` are those of the suite's folder."""
    contents = {f"suites/qa/{name}": content for name, content in files.items()}
    config = {".evreg/config.yaml": "systems: {bot: {command: [cat]}}"}
    return Project(MemoryTree(contents | config), "").suite("qa")


def load_checked(name, content, **settings):
    return load_files(
        {"suite.yaml": json.dumps({"cases": name, "checks": EQUALS} | settings), name.split("#")[0]: content}
    )


def load(name, content, **settings):
    return load_checked(name, content, **settings).suite


def only_case(name, content, **settings):
    (case,) = load(name, content, **settings).cases.values()
    return case


def refusal(name, content, **settings):
    with pytest.raises(DefinitionError) as caught:
        load(name, content, **settings)
    return str(caught.value)


def _cell(value):
    return json.dumps(value) if isinstance(value, list | dict) else value


def grid(rows):
    header = list(dict.fromkeys(name for row in rows for name in row))
    return [header, *([_cell(row.get(name)) for name in header] for row in rows)]


def delimited(cells, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(cells)
    return text.getvalue()


def workbook(cells, edit=None):
    book = Workbook()
    for row in cells:
        book.active.append(row)
    for row in book.active.iter_rows():
        for cell in row:
            cell.data_type = "s" if cell.data_type in "fe" else cell.data_type
    if edit:
        edit(book.active)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def json_lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


WRITERS = {
    "cases.jsonl": json_lines,
    "cases.json": lambda rows: json.dumps(rows, indent=2),
    "document.json": lambda rows: json.dumps({"version": 3, "cases": rows}),
    "cases.yaml": lambda rows: (
        yaml.safe_dump(rows, default_style='"', default_flow_style=False)
        .replace('!!bool "true"', "true")
        .replace('!!bool "false"', "false")
    ),
    "cases.csv": lambda rows: delimited(grid(rows)),
    "semicolons.csv": lambda rows: delimited(grid(rows), ";"),
    "cases.tsv": lambda rows: delimited(grid(rows), "\t"),
    "cases.xlsx": lambda rows: workbook(grid(rows)),
}
