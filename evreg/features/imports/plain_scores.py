"""Per-case scores from any runner, one JSON object for each repeat of a case."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, Field

from evreg.errors import DefinitionError
from evreg.features.imports.exports import Answer, Export, ExportedCase, RawScore, Scorer, output_of
from evreg.features.imports.foreign_json import Amount, Count, Entries, ForeignModel, at, validated
from evreg.hashing import canonical, digest
from evreg.models.base import Text, as_text
from evreg.project.columns import RULING_LABELS, field_named

TOOL = "JSONL"
_VERDICTS = ("score", "pass", "passed", "success", "correct")
_SCORE_NAME = re.compile(rf"(.*_)?({'|'.join(_VERDICTS)}|accuracy|match|f1|precision|recall|reward|rating)")
# How an answer was asked for, and what it took.
_SETTING_OR_MEASUREMENT = re.compile(
    r"(max|min|num|n)_.+|top_[a-z]+|(.*_)?(id|index|seed|repeat|epoch|attempts?|retries|version|temperature|penalty"
    r"|threshold|weight|tokens|count|length|timestamp|time|duration|latency|ms|seconds|cost|usd)"
)
_SWITCH = re.compile(r"(is_)?(stream(ed|ing)?|cached?|cache_hit)")
_CRASHED = re.compile(r"error(ed)?|exception|crash(ed)?|time[d_ -]*out", re.IGNORECASE)
_TRUTH = re.compile(r"true|false|pass|fail", re.IGNORECASE)
_SPELT = re.compile(r"true|false|pass|fail|[01]|0?\.\d+|1\.0+", re.IGNORECASE)


class _Row(ForeignModel):
    id: Text | None = Field(None, validation_alias=AliasChoices("id", "case_id"))
    input: Any = None
    expected: Any = None
    output: Any = Field(None, validation_alias=AliasChoices("output", "text"))
    scores: dict[str, Any] | None = None
    graders: dict[str, Any] = {}
    error: Any = Field(None, validation_alias=AliasChoices("error", "Error", "error_message", "exception"))
    status: Any = None
    latency_ms: Amount | None = None
    cost: Amount | None = None
    tokens_in: Count | None = at("usage.input_tokens")
    tokens_out: Count | None = at("usage.output_tokens")
    model: Text = ""
    commit: Text | None = None


_NO_SCORES = {*_Row.model_fields, "text", "usage"} - {"tokens_in", "tokens_out", "status"}


@lru_cache(maxsize=1024)
def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\s.-]+", "_", name).lower()


def _score_columns(rows: Iterable[dict[str, Any]]) -> dict[str, bool]:
    """For rows without `scores`: each field that may be one -> whether its name or values make that plain.

    One row's score makes a column, so that "n/a" in another is an error and no gap.
    """
    found: dict[str, bool] = {}
    for name, value in (item for written in rows for item in written.items()):
        is_verdict = _words(name).removeprefix("is_") in _VERDICTS
        if is_verdict or isinstance(value, int | float) or (isinstance(value, str) and _SPELT.fullmatch(value)):
            found[name] = found.get(name, False) or bool(_TRUTH.fullmatch(str(value)))
    return {
        name: is_truth or bool(_SCORE_NAME.fullmatch(_words(name)))
        for name, is_truth in found.items()
        if not (field_named(name) or name in _NO_SCORES)
        and not (_SWITCH if is_truth else _SETTING_OR_MEASUREMENT).fullmatch(_words(name))
    }


def _described(known: Mapping[str, Any], written: dict[str, Any], where: str) -> dict[str, Any]:
    """Any row of a case may carry its labels, at the top or under `metadata`."""
    fields, nested = dict(known), written.get("metadata")
    for name, value in (*written.items(), *(nested.items() if isinstance(nested, dict) else ())):
        if value is not None and fields.setdefault(name, value) != value and field_named(name) in RULING_LABELS:
            fix = "Rows with one id are repeats; give them the same labels."
            raise DefinitionError(f"this case already has another `{name}`", where=where, fix=fix)
    return fields


def _mark(value: Any) -> RawScore:
    if not isinstance(value, dict):
        return RawScore(value)
    failure = value.get("error")
    return RawScore(None if failure else value.get("score"), str(failure or value.get("reason", "")))


def _answer(row: _Row, scores: Mapping[str, Any], where: str) -> Answer:
    marks = {name: _mark(value) for name, value in scores.items()}
    if row.error or _CRASHED.fullmatch(str(row.status)):
        return Answer(marks, error=str(row.error or row.status))
    if not marks:
        fix = 'Write each row like {"id": "a", "scores": {"correct": 1}}, or give it an `error`.'
        raise DefinitionError("this row has no score", where=where, fix=fix)
    output = output_of(row.output, row.tokens_in, row.tokens_out, cost=row.cost)
    return Answer(marks, output, latency_ms=row.latency_ms)


def _export(entries: list[tuple[Any, str]], model: str, path: Path) -> Export:
    cases: dict[str | bytes, ExportedCase] = {}
    graders: dict[str, set[str]] = defaultdict(set)
    commits: set[str] = set()
    declared: set[str] = set()
    columns = _score_columns(written for written, _ in entries if written.get("scores") is None)
    for written, where in entries:
        row = validated(_Row, written, where)
        if not row.id and row.input is None:
            raise DefinitionError("this row has neither `id` nor `input`", where=where, fix="Give each case an id.")
        case = cases.setdefault(row.id or canonical(row.input), ExportedCase(row.id, {}, {}, {}))
        case.metadata = _described(case.metadata, written, where)
        for part, name, value in ((case.stimulus, "input", row.input), (case.key, "expected", row.expected)):
            if value is not None and part.setdefault(name, value) != value:
                what = f"an earlier row of this case has another `{name}`"
                raise DefinitionError(what, where=where, fix="Rows with one id are repeats; give each case its own.")
        scores = {name: written[name] for name in columns if name in written} if row.scores is None else row.scores
        case.answers.append(_answer(row, scores, where))
        for name, grader in row.graders.items():
            graders[name].add(digest(grader))
        declared.update(row.scores or ())
        commits.update([row.commit] if row.commit else ())
    names = {name for case in cases.values() for answer in case.answers for name in answer.marks}
    if len(commits) > 1:
        what = f"its rows name different commits: {' and '.join(sorted(commits)[:2])}"
        raise DefinitionError(what, where=str(path), fix="Keep the rows of one commit.")
    inferred = columns.keys() - declared
    doubtful = {name for name in inferred if not columns[name]} if any(columns.values()) else set()
    scorers = {
        name: Scorer({"grader": sorted(graders[name])}, inferred=name in inferred, doubtful=name in doubtful)
        for name in sorted(names)
    }
    choices: dict[str, tuple[str, ...]] = {"provider": (model,)} if model else {}
    commit = commits.pop() if commits else None
    return Export(TOOL, [path], list(cases.values()), scorers, choices=choices, model=model, commit=commit)


def from_rows(entries: Entries, path: Path) -> list[Export]:
    rows, by_model = list(entries), defaultdict(list)
    for written, where in rows:
        # The rest of a row is validated when it is used, so that only one is held in that form.
        model = as_text(written.get("model", "")) if isinstance(written, dict) else None
        by_model[model if isinstance(model, str) else validated(_Row, written, where).model].append((written, where))
    unnamed = by_model.pop("", None)
    if len(by_model) < 2:
        return [_export(rows, "".join(by_model), path)]
    if unnamed:
        raise DefinitionError("this row has no `model`, and the file has several", where=unnamed[0][1], fix="Name it.")
    return [_export(by_model[model], model, path) for model in sorted(by_model)]
