"""People's answers to a rubric, which a judge is measured against."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from evreg.errors import DefinitionError
from evreg.hashing import digest, digest_settings
from evreg.models.base import as_text
from evreg.models.rubric import UNCERTAIN, Answer, Rubric

BACKGROUND = ("input", "context", "expected", "retrieved", "trace", "messages")
_SPELLINGS = {
    "verdict": dict.fromkeys(("true", "yes", "y", "1", "passed"), "pass")
    | dict.fromkeys(("false", "no", "n", "0", "failed"), "fail"),
    "pairwise": {"1": "A", "2": "B", "0": "tie"},
    "scale": {},
}
_COLUMNS = {"prompt": "input", "verdict": "label", "score": "label"}


class Label(NamedTuple):
    """`answer` is None where people were unsure or evenly split; such a row does not test the judge."""

    id: str
    data: Mapping[str, Any]
    answer: Answer | None
    reviewers: Mapping[str, Answer]
    category: str | None


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def read_answer(written: Any, rubric: Rubric, where: str) -> Answer:
    word = str(as_text(written)).strip().casefold()
    answer = rubric.answer(_SPELLINGS[rubric.kind].get(word, word))
    if answer is None:
        allowed = f"a number from {rubric.scale.min} to {rubric.scale.max}" if rubric.scale else None
        raise DefinitionError(
            f"'{word[:40]}' is not a label for this rubric",
            where=where,
            fix=f"Write {allowed or ' or '.join(rubric.verdicts)}.",
        )
    return answer


def consensus(answers: Iterable[Answer], rubric: Rubric) -> Answer | None:
    """The most common verdict, or the lower median of scores."""
    decided = [answer for answer in answers if answer != UNCERTAIN]
    if rubric.scale and decided:
        return sorted(decided, key=float)[(len(decided) - 1) // 2]
    leaders = Counter(decided).most_common(2)
    return leaders[0][0] if leaders and (len(leaders) == 1 or leaders[0][1] > leaders[1][1]) else None


def plain_columns(row: Mapping[str, Any]) -> dict[str, Any]:
    """Headers as a spreadsheet's users type them."""
    named = {"_".join(str(name).lower().split()): value for name, value in row.items()}
    return {_COLUMNS[name]: value for name, value in named.items() if name in _COLUMNS} | named


def _shown(value: Any) -> Any:
    return as_text(value["text"] if isinstance(value, dict) and "text" in value else value)


def _label(row: Mapping[str, Any], where: str, rubric: Rubric) -> Label:
    if missing := [name for name in rubric.judged if row.get(name) is None]:
        raise DefinitionError(
            f"this row has no `{missing[0]}` (its fields: {', '.join(row)})", where=where, fix="Add it."
        )
    data = {name: as_text(row[name]) for name in BACKGROUND if not is_blank(row.get(name))}
    data |= {name: _shown(row[name]) for name in rubric.judged}
    given = row.get("labels") or {}
    if not isinstance(given, dict):
        raise DefinitionError("`labels` must name each reviewer", where=where, fix='Write {"name": "pass", ...}.')
    reviewers = {name: read_answer(item, rubric, where) for name, item in given.items() if not is_blank(item)}
    if is_blank(row.get("label")) and not reviewers:
        raise DefinitionError("this row has no `label`", where=where, fix="Label it, or remove it.")
    answers = reviewers.values() if is_blank(row.get("label")) else [read_answer(row["label"], rubric, where)]
    name = digest(data)[:12] if is_blank(row.get("id")) else str(as_text(row["id"])).strip()
    category = None if is_blank(row.get("category")) else str(as_text(row["category"]))
    return Label(name, data, consensus(answers, rubric), reviewers, category)


def read_labels(rows: Iterable[tuple[Mapping[str, Any], str]], rubric: Rubric) -> list[Label]:
    places: dict[str, str] = {}
    labels = []
    for row, where in rows:
        label = _label(plain_columns(row), where, rubric)
        if label.id in places:
            raise DefinitionError(
                f"the id '{label.id}' is also used at {places[label.id]}",
                where=where,
                fix="Keep one row, and list several people's verdicts under `labels`.",
            )
        places[label.id] = where
        labels.append(label)
    return labels


def labels_hash(labels: Iterable[Label]) -> str | None:
    """Of what tests the judge: order, ids, categories and notes change nothing."""
    rows = sorted(digest_settings([label.data, label.answer]) for label in labels if label.answer is not None)
    return digest(rows) if rows else None
