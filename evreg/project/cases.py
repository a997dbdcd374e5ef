"""One row into a case's three parts: stimulus, answer key and labels."""

import re
from collections.abc import Callable, Collection, Mapping
from datetime import date
from typing import Any, NamedTuple

from evreg.errors import DefinitionError
from evreg.hashing import canonical, digest
from evreg.models.base import SpeltNumber, as_list, as_text
from evreg.models.suite import GROUPS, Case, SuiteFile, Where
from evreg.project.case_files import FindFiles, is_promptfoo, no_files
from evreg.project.cells import cell_value, list_value
from evreg.project.columns import Columns, Origin, Target
from evreg.project.tables import Table, TableRow, squashed

_TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "on", "1", "1.0"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "off", "0", "0.0"), False
)
_THOUSANDS_OR_DECIMAL = re.compile(r"-?[1-9]\d{0,2},\d{3}|-?0,\d+")
_HASH_LENGTH = 32
_HASH_OF_NOTHING = digest({})[:_HASH_LENGTH]  # many suites have no answer key


class CaseParts(NamedTuple):
    id: str  # empty where the file gives none
    stimulus: dict[str, Any]
    key: dict[str, Any]
    labels: dict[str, Any]

    def matches(self, where: Where) -> bool:
        return Case(self.id, "", "", self.labels, (), self.stimulus).matches(where)


def _text(value: Any) -> str:
    if not isinstance(text := as_text(value), str):
        raise ValueError("must be text")
    return text


def _texts(value: Any) -> list[str]:
    return [text for item in as_list(value) if (text := _text(item))]


def _truth(value: Any) -> bool:
    truth = _TRUTHS.get(str(value).strip().lower())
    if truth is None:
        raise ValueError(f"must be true or false, not {value!r}")
    return truth


def _group(value: Any) -> str:
    group = _text(value).strip().lower()
    if group not in GROUPS:
        raise ValueError(f"must be core, safety or challenge, not {value!r}")
    return group


def _known_failure(value: Any) -> dict[str, str]:
    if not isinstance(value, dict) or set(value) != {"until", "reason"}:
        raise ValueError("must be {until: YYYY-MM-DD, reason: text}")
    return {"until": date.fromisoformat(_text(value["until"])).isoformat(), "reason": _text(value["reason"])}


def _relevant(value: Any) -> Any:
    return value if isinstance(value, dict) else _texts(value)


_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "id": lambda value: _text(value).strip(),
    "input": as_text,
    "context_ref": _text,
    "expected": lambda value: as_text(value) if isinstance(value, SpeltNumber) else value,
    "relevant": _relevant,
    **dict.fromkeys(("checks", "forbidden_tools"), as_list),
    "group": _group,
    "known_failure": _known_failure,
    "tags": lambda value: sorted({tag.strip() for tag in _texts(value)} - {""}),
    **dict.fromkeys(("must_contain", "must_not_contain", "canaries", "in_scope", "out_of_scope"), _texts),
    **dict.fromkeys(("expected_refusal", "gate", "holdout", "high_impact"), _truth),
}
_EMPTY_MEANS_ABSENT = {"id", "must_contain", "must_not_contain", "checks", "tags", "holdout", "high_impact"}


def converted(name: str, value: Any) -> Any:
    """A field's value in its one canonical form. Raises ValueError."""
    return _CONVERSIONS[name](value) if name in _CONVERSIONS else value


def _spelt(value: Any) -> Any:
    return [as_text(item) for item in value] if isinstance(value, list) else as_text(value)


def part_hash(part: Mapping[str, Any]) -> str:
    """Numbers count as their text, since a spreadsheet cannot tell 18 from "18"."""
    if not part:
        return _HASH_OF_NOTHING
    return digest({name: value if type(value) is str else _spelt(value) for name, value in part.items()})[:_HASH_LENGTH]


def labels_hash(labels: Mapping[str, Any]) -> str:
    """A label is the same under the header `Risk Level` and the key `riskLevel`."""
    plainly = {squashed(name): value for name, value in labels.items()}
    return part_hash(plainly if len(plainly) == len(labels) else labels)


def _length(stimulus: dict[str, Any]) -> str:
    text = stimulus.get("input", stimulus.get("turns", ""))
    size = len(text if isinstance(text, str) else canonical(text))
    return "short" if size < 200 else "medium" if size < 2000 else "long"


class CaseReader:
    """Splits rows as one suite declares. `selected_by` are the fields that its checks' `where` name."""

    def __init__(self, suite: SuiteFile, selected_by: Collection[str] = ()) -> None:
        self.suite = suite
        self.columns = Columns(suite, selected_by)
        as_written = set(suite.vars) - {"input"}
        self._conversions = {name: convert for name, convert in _CONVERSIONS.items() if name not in as_written}
        self._reads_numbers = any(isinstance(check, dict) and check.get("type") == "number" for check in suite.checks)

    def _from_cell(self, target: Target, cell: str, table: Table) -> Any:
        if target.name == "expected" and self._reads_numbers and table.decimal_comma:
            if _THOUSANDS_OR_DECIMAL.fullmatch(cell.strip()):
                raise ValueError(f"the comma in {cell} may mark decimals or thousands; write it like 1234 or 1.234")
        return cell_value(target.name, cell, commas_are_text=table.is_separated(target.column))

    def _value(self, target: Target, value: Any, table: Table | None) -> Any:
        """None where the case does not have the field."""
        _, name, part, separator, verbatim = target
        if value is None or verbatim:
            return value
        if isinstance(value, str):
            if not value.strip() if table else not value and name not in ("input", "expected"):
                return None
            if part == "labels" and type(value) is str:
                value = value.strip()  # a stray space would escape `where`
            if separator:
                value = list_value(value, separator)
            elif table:
                value = self._from_cell(target, value, table)
        if convert := self._conversions.get(name):
            value = convert(value)
        return value if value or name not in _EMPTY_MEANS_ABSENT else None

    def _fill(
        self, parts: dict[str, dict[str, Any]], row: Mapping[str, Any], origin: Origin, table: Table | None
    ) -> None:
        for target in self.columns.targets(tuple(row), origin):
            column, name, part, _, _ = target
            try:
                value = self._value(target, row[column], table)
            except ValueError as error:
                raise DefinitionError(f"{column}: {error}", fix="Correct this case.") from error
            if value is None:
                continue
            if name in parts[part]:
                raise DefinitionError(f"'{column}' gives '{name}' a second time", fix="Keep one of them.")
            parts[part][name] = value
            # OpenAI evals list the answers that would each do.
            if name == "expected" and len(as_list(value)) > 1 and squashed(column) == "ideal":
                parts["key"]["expected_match"] = "any"

    def split(self, row: dict[str, Any], find: FindFiles = no_files) -> CaseParts:
        """`find` reads the files that a promptfoo test names."""
        parts: dict[str, dict[str, Any]] = {"id": {}, "stimulus": {}, "key": {}, "labels": {}}
        table = row.table if isinstance(row, TableRow) else None
        if is_promptfoo(row):
            from evreg.project.promptfoo import read_test

            for origin, fields in read_test(row, find).items():
                self._fill(parts, fields, origin, table if origin == "vars" else None)
        else:
            self._fill(parts, row, "header" if table else "key", table)
        stimulus, key, labels = parts["stimulus"], parts["key"], parts["labels"]
        if not stimulus:
            raise DefinitionError(
                f"this case has no input (its fields: {', '.join(row)})",
                fix="Fill in `input`, or name its column in the suite: fields: {input: COLUMN}",
            )
        if labels.pop("gate", False) and labels.setdefault("group", "safety") != "safety":
            raise DefinitionError("`gate: true` contradicts `group`", fix="Keep one of the two.")
        for name in self.columns.sliced:
            if name not in labels and (value := stimulus.get(name, key.get(name))) is not None:
                labels[name] = value
        labels.setdefault("group", self.suite.group)
        labels.setdefault("input_length", _length(stimulus))
        return CaseParts(parts["id"].get("id", ""), stimulus, key, labels)
