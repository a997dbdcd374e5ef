"""The labels of imported cases. One that rules a case is honoured or refused, and never dropped in silence."""

from collections import defaultdict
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


def foreign_labels(export: Export, ignored: Collection[str]) -> dict[str, str]:
    """The labels that are evidently the tool's own, each with a note that says so."""
    values = defaultdict(list)
    for name, value in (item for case in export.cases for item in _written(case)):
        if name in _SHARED_NAMES and name not in ignored:
            values[name].append(value)
    return {
        name: f"`{name}` has none of evreg's values (it has {values[name][0]!r:.40}), so it is ignored"
        for name in _SHARED_NAMES
        if values[name] and not any(_resembles_ours(name, value) for value in values[name])
    }


def labels_of(
    export: Export, case_id: str, case: ExportedCase, slices: Sequence[str], ignored: Collection[str]
) -> dict[str, Any]:
    def refusal(name: str, problem: object) -> DefinitionError:
        fix = f"Correct it. If this `{name}` is not meant for evreg, add --ignore {name}."
        return export.error(f"case {case_id}: {name}: {problem}", fix)

    labels: dict[str, Any] = {}
    for name, written in _written(case):
        try:
            if name not in ignored and labels.setdefault(name, value := converted(name, written)) != value:
                raise ValueError("it is given twice, with different values")
        except ValueError as error:
            if name in RULING_LABELS:
                raise refusal(name, error) from error
    if labels.pop("gate", False) and labels.setdefault("group", "safety") != "safety":
        raise refusal("gate", f"true contradicts `group: {labels['group']}`")
    if not labels.get("holdout"):
        labels.pop("holdout", None)
    sliced = {name: case.metadata.get(name, case.stimulus.get(name)) for name in slices if name not in _KEPT}
    return {"group": "core"} | {name: value for name, value in sliced.items() if value is not None} | labels
