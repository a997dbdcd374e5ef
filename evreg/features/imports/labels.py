"""The labels of imported cases. One that rules a case is honoured or refused, and never dropped in silence."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from evreg.errors import DefinitionError
from evreg.features.imports.exports import Export, ExportedCase
from evreg.models.suite import GROUPS
from evreg.project.cases import converted
from evreg.project.columns import RULING_LABELS, field_named

_KEPT = ("category", "tags", *RULING_LABELS)
# Ordinary words, by which another tool's data may mean something else -> the values that we give them.
_SHARED_NAMES = {"group": GROUPS, "gate": ("true", "false", "yes")}


def _written(case: ExportedCase) -> Iterator[tuple[str, Any]]:
    """As in a case file, a promptfoo variable may rule its case."""
    for fields, wanted in ((case.metadata, _KEPT), (case.stimulus, RULING_LABELS)):
        for key, value in fields.items():
            name = field_named(key) or key
            if name in wanted and value not in (None, "") and (name, value) != ("known_failure", False):
                yield name, value


def _resembles_ours(name: str, value: Any) -> bool:
    with suppress(ValueError):
        converted(name, value)
        return True
    text = str(value).strip().lower()
    return "safety" in text or bool(get_close_matches(text, _SHARED_NAMES[name], cutoff=0.75))


class LabelReader:
    def __init__(self, export: Export, slices: Sequence[str], ignored: Collection[str]) -> None:
        self._file, self._slices, self._ignored = str(export.files[0]), slices, {*ignored}
        self.notes: list[str] = []
        written = [item for case in export.cases for item in _written(case)]
        for shared in _SHARED_NAMES:
            values = [value for name, value in written if name == shared and name not in ignored]
            if values and not any(_resembles_ours(shared, value) for value in values):
                self._ignored.add(shared)
                self.notes.append(f"`{shared}` has none of evreg's values (it has {values[0]!r:.40}), so it is ignored")

    def _refusal(self, case_id: str, name: str, problem: str) -> DefinitionError:
        fix = f"Correct it. If this `{name}` is not meant for evreg, add --ignore {name}."
        return DefinitionError(f"case {case_id}: {name}: {problem}", where=self._file, fix=fix)

    def of(self, case_id: str, case: ExportedCase) -> dict[str, Any]:
        labels: dict[str, Any] = {}
        for name, written in _written(case):
            try:
                if name not in self._ignored and labels.setdefault(name, value := converted(name, written)) != value:
                    raise ValueError("it is given twice, with different values")
            except ValueError as error:
                if name in RULING_LABELS:
                    raise self._refusal(case_id, name, str(error)) from error
        if labels.pop("gate", False) and labels.setdefault("group", "safety") != "safety":
            raise self._refusal(case_id, "gate", f"true contradicts `group: {labels['group']}`")
        if not labels.get("holdout"):
            labels.pop("holdout", None)
        sliced = {name: case.metadata.get(name, case.stimulus.get(name)) for name in self._slices if name not in _KEPT}
        return {"group": "core"} | {name: value for name, value in sliced.items() if value is not None} | labels
