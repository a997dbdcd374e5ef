"""One row into a case's three parts: stimulus, answer key and labels."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from difflib import get_close_matches
from typing import Any

from evreg.definitions.suite_file import SuiteFile
from evreg.errors import DefinitionError, suggest
from evreg.hashing import canonical, digest
from evreg.models.base import SpeltNumber, as_list, as_text
from evreg.models.suite import GROUPS

STIMULUS = ("input", "context", "context_ref", "turns", "tools")
ANSWER_KEY = (
    "expected",
    "must_contain",
    "must_not_contain",
    "expected_refusal",
    "relevant",
    "expected_tools",
    "checks",
)
LABELS = (
    *("category", "tags", "group", "gate", "holdout", "high_impact", "source", "reason"),
    *("labeler", "reviewed", "rubric_version", "known_failure"),
)
ALIASES = {"prompt": "input", "risk_tags": "tags", "origin": "source"}
KNOWN = ("id", *STIMULUS, *ANSWER_KEY, *LABELS, *ALIASES)
_ORDINARY_WORDS = {"reviewer", "season"}  # close to a known field, yet rarely a slip
_TRUTHS = {"true": True, "yes": True, "y": True, "1": True, "false": False, "no": False, "n": False, "0": False}
LENGTHS = ((200, "short"), (2000, "medium"))
HASH_LENGTH = 32


@dataclass(frozen=True, slots=True)
class CaseParts:
    id: str | None
    stimulus: dict[str, Any]
    key: dict[str, Any]
    labels: dict[str, Any]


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
    "checks": as_list,
    "group": _group,
    "known_failure": _known_failure,
    "tags": lambda value: sorted(set(_texts(value))),
    **dict.fromkeys(("must_contain", "must_not_contain"), _texts),
    **dict.fromkeys(("expected_refusal", "gate", "holdout", "high_impact"), _truth),
}
_EMPTY_MEANS_ABSENT = {"id", "must_contain", "must_not_contain", "checks", "tags", "holdout", "high_impact"}


def part_hash(part: dict[str, Any]) -> str:
    """Numbers count as their text, since a spreadsheet cannot tell 18 from "18"."""
    spelt = {
        name: [as_text(item) for item in value] if isinstance(value, list) else as_text(value)
        for name, value in part.items()
    }
    return digest(spelt)[:HASH_LENGTH]


def _length(stimulus: dict[str, Any]) -> str:
    text = stimulus.get("input", stimulus.get("turns", ""))
    size = len(text if isinstance(text, str) else canonical(text))
    return next((name for limit, name in LENGTHS if size < limit), "long")


class CaseReader:
    """Splits rows as one suite declares."""

    def __init__(self, suite: SuiteFile) -> None:
        self.suite = suite
        self.stimulus = {*STIMULUS, *suite.vars}
        self.key = {*ANSWER_KEY, *suite.answer_key}
        self.sliced = {*suite.slices, *as_list(suite.cluster)}
        self.declared = {*KNOWN, *suite.vars, *suite.answer_key, *suite.labels, *self.sliced}
        self.seen: set[str] = set()
        self._names: dict[str, list[str]] = {}
        for name, column in suite.fields.items():
            if name not in self.declared:
                raise DefinitionError(f"fields: '{name}' is not a field of a case", fix=suggest(name, self.declared))
            self._names.setdefault(column, []).append(ALIASES.get(name, name))
        if leaked := self.stimulus & self.key:
            raise DefinitionError(
                f"'{min(leaked)}' would be both sent to the system and part of the answer key",
                fix="Take it out of `vars` or `answer_key`.",
            )

    def _names_of(self, column: str) -> list[str]:
        if column not in self._names:
            if column not in self.declared:
                self._refuse_near_miss(column)
            name = ALIASES.get(column, column)
            # A column loses its name to the one that `fields` maps there.
            self._names[column] = [f"unmapped_{name}" if name in self.suite.fields else name]
        return self._names[column]

    def _refuse_near_miss(self, column: str) -> None:
        plain = re.sub(r"[\s-]+", "_", column.strip().lower())
        shuffled = [name for name in KNOWN if sorted(name) == sorted(plain) and name[0] == plain[0]]
        near = shuffled or get_close_matches(plain, KNOWN, n=1, cutoff=0.85)
        if near and plain not in _ORDINARY_WORDS and near[0] not in self.suite.fields:
            raise DefinitionError(
                f"unknown field '{column}'",
                fix=f"Did you mean '{near[0]}'? If it is a label of your own, list it under `labels` in the suite.",
            )

    def _fields(self, row: dict[str, Any]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for column, value in row.items():
            self.seen.add(column)
            for name in self._names_of(column):
                if value is None or (value == "" and name not in ("input", "expected")):
                    continue
                if name in fields:
                    raise DefinitionError(f"'{column}' gives '{name}' a second time", fix="Keep one of the two.")
                try:
                    fields[name] = _CONVERSIONS[name](value) if name in _CONVERSIONS else value
                except ValueError as error:
                    raise DefinitionError(f"{column}: {error}", fix="Correct this case.") from error
                if name in _EMPTY_MEANS_ABSENT and not fields[name]:
                    del fields[name]
        return fields

    def split(self, row: dict[str, Any]) -> CaseParts:
        fields = self._fields(row)
        if fields.pop("gate", False) and fields.setdefault("group", "safety") != "safety":
            raise DefinitionError("`gate: true` contradicts `group`", fix="Keep one of the two.")
        parts = CaseParts(fields.pop("id", None), {}, {}, {"group": self.suite.group})
        for name, value in fields.items():
            part = parts.stimulus if name in self.stimulus else parts.key if name in self.key else parts.labels
            part[name] = value
            if name in self.sliced:
                parts.labels[name] = value
        if not parts.stimulus:
            raise DefinitionError(
                f"this case has no input (its fields: {', '.join(row)})",
                fix="Add `input`, or name its column in the suite: fields: {input: COLUMN}",
            )
        parts.labels.setdefault("input_length", _length(parts.stimulus))
        return parts

    def refuse_unseen_columns(self) -> None:
        """A mistyped column would silently drop a field from every case."""
        known_names = {name for column in self.seen for name in self._names[column]}
        for column in self.suite.fields.values():
            if column not in self.seen:
                raise DefinitionError(f"no case has the column '{column}'", fix=suggest(column, self.seen))
        for name in (*self.suite.vars, *self.suite.answer_key, *as_list(self.suite.cluster)):
            if name not in known_names:
                raise DefinitionError(f"no case has the field '{name}'", fix=suggest(name, known_names))
