"""Per-case scores from any runner, one JSON object for each repeat of a case."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, Field

from evreg.definitions.columns import KNOWN
from evreg.errors import DefinitionError
from evreg.hashing import canonical, digest
from evreg.importers.exports import Answer, Export, ExportedCase, Mark, Scorer, output_of
from evreg.importers.reading import Amount, Count, Foreign, shaped
from evreg.models.base import Text

TOOL = "JSONL"
_VERDICTS = ("score", "pass", "passed", "success", "correct")
_SPELT = re.compile(r"true|false|pass|fail|[01]|0?\.\d+|1\.0+", re.IGNORECASE)


class _Usage(Foreign):
    input_tokens: Count | None = None
    output_tokens: Count | None = None


class _Row(Foreign):
    id: Text | None = Field(None, validation_alias=AliasChoices("id", "case_id"))
    input: Any = None
    expected: Any = None
    output: Any = Field(None, validation_alias=AliasChoices("output", "text"))
    scores: dict[str, Any] | None = None
    graders: dict[str, Any] = {}
    error: Any = None
    latency_ms: Amount | None = None
    cost: Amount | None = None
    usage: _Usage = Field(default_factory=_Usage)
    model: Text = ""
    commit: Text | None = None


_NOT_SCORES = {*KNOWN, *_Row.model_fields, "case_id", "text", "repeat", "epoch", "tokens", "index", "seed", "timestamp"}


def _score_columns(rows: Iterable[dict[str, Any]]) -> set[str]:
    """For rows without `scores`. One row's score makes a column, so that "n/a" in another is an error and no gap."""
    return {
        name
        for written in rows
        for name, value in written.items()
        if name in _VERDICTS or isinstance(value, int | float) or (isinstance(value, str) and _SPELT.fullmatch(value))
    } - _NOT_SCORES


def _marks(row: _Row, written: dict[str, Any], columns: set[str]) -> dict[str, Mark]:
    scores = {name: written[name] for name in columns & written.keys()} if row.scores is None else row.scores
    return {
        name: Mark(value.get("score"), str(value.get("reason", ""))) if isinstance(value, dict) else Mark(value)
        for name, value in scores.items()
    }


def _answer(row: _Row, marks: dict[str, Mark], where: str) -> Answer:
    if row.error:
        return Answer(marks, error=str(row.error))
    if not marks:
        fix = 'Write each row like {"id": "a", "scores": {"correct": 1}}, or give it an `error`.'
        raise DefinitionError("this row has no score", where=where, fix=fix)
    output = output_of(row.output, row.usage.input_tokens, row.usage.output_tokens, cost=row.cost)
    return Answer(marks, output, latency_ms=row.latency_ms)


def _export(rows: list[tuple[_Row, dict[str, Any], str]], model: str, path: Path) -> Export:
    cases: dict[str | bytes, ExportedCase] = {}
    graders: dict[str, set[str]] = defaultdict(set)
    columns = _score_columns(written for _, written, _ in rows)
    for row, written, where in rows:
        if not row.id and row.input is None:
            raise DefinitionError("this row has neither `id` nor `input`", where=where, fix="Give each case an id.")
        case = cases.setdefault(row.id or canonical(row.input), ExportedCase(row.id, {}, {}, written))
        for part, name, value in ((case.stimulus, "input", row.input), (case.key, "expected", row.expected)):
            if value is not None and part.setdefault(name, value) != value:
                what = f"an earlier row of this case has another `{name}`"
                raise DefinitionError(what, where=where, fix="Rows with one id are repeats; give each case its own.")
        case.answers.append(_answer(row, _marks(row, written, columns), where))
        for name, grader in row.graders.items():
            graders[name].add(digest(grader))
    names = {name for case in cases.values() for answer in case.answers for name in answer.marks}
    for case in cases.values():
        if not any(answer.marks for answer in case.answers):
            case.metrics = names  # nothing says which would have applied, so it fails them all
    commits = sorted({row.commit for row, _, _ in rows if row.commit})
    if len(commits) > 1:
        what = f"its rows name different commits: {commits[0]} and {commits[1]}"
        raise DefinitionError(what, where=str(path), fix="Keep the rows of one commit.")
    scorers = {name: Scorer({"grader": sorted(graders[name])}) for name in sorted(names)}
    choices: dict[str, tuple[str, ...]] = {"provider": (model,)} if model else {}
    return Export(
        TOOL, [path], list(cases.values()), scorers, choices=choices, model=model, commit=next(iter(commits), None)
    )


def from_rows(entries: Iterable[tuple[Any, str]], path: Path) -> Iterator[Export]:
    rows = [(shaped(_Row, written, where), written, where) for written, where in entries]
    models = sorted({row.model for row, _, _ in rows} - {""})
    if len(models) < 2:
        yield _export(rows, "".join(models), path)
        return
    if unnamed := next((where for row, _, where in rows if not row.model), None):
        raise DefinitionError("this row has no `model`, and the file has several", where=unnamed, fix="Name it.")
    yield from (_export([entry for entry in rows if entry[0].model == model], model, path) for model in models)
