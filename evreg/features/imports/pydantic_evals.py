"""A pydantic-evals report, as `EvaluationReportAdapter.dump_json` writes it."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from evreg.features.imports.exports import Answer, Export, ExportedCase, RawScore, Scorer, named_by, output_of
from evreg.features.imports.foreign_json import Amount, Count, ForeignModel, at, known, validated
from evreg.hashing import canonical

TOOL = "pydantic-evals"
_NAMED_BY_POSITION = re.compile(r"Case \d+")


class _Outcome(ForeignModel):
    """An evaluator's result, or its failure."""

    name: str
    value: Any = None
    reason: str = ""
    error_message: str = ""
    source: Any = None
    evaluator_version: str = ""

    @property
    def evaluator(self) -> str:
        return canonical([self.source, self.evaluator_version]).decode()


class _Case(ForeignModel):
    name: str
    source_case_name: str = ""  # with repeats, `name` is numbered
    inputs: Any = None
    metadata: Any = None
    expected_output: Any = None
    output: Any = None
    error_message: str | None = None
    tokens_in: Count | None = at("metrics.input_tokens")
    tokens_out: Count | None = at("metrics.output_tokens")
    cost: Amount | None = at("metrics.cost")
    assertions: dict[str, _Outcome] = {}
    scores: dict[str, _Outcome] = {}
    labels: dict[str, _Outcome] = {}
    evaluator_failures: list[_Outcome] = []
    task_duration: Amount | None = None  # in seconds

    @property
    def evaluators(self) -> set[str]:
        outcomes = (*self.assertions.values(), *self.scores.values(), *self.evaluator_failures)
        return {outcome.evaluator for outcome in outcomes}


class _Report(ForeignModel):
    cases: list[_Case]
    failures: list[_Case]
    experiment_metadata: dict[str, Any] = {}


def _answer(case: _Case, metrics_of: dict[str, set[str]]) -> Answer:
    if case.error_message is not None:
        return Answer({}, error=case.error_message)
    marks = {name: RawScore(outcome.value, outcome.reason) for name, outcome in (case.scores | case.assertions).items()}
    for failure in case.evaluator_failures:
        marks |= dict.fromkeys(metrics_of[failure.evaluator], RawScore(None, failure.error_message))
    output = output_of(case.output, case.tokens_in, case.tokens_out, cost=case.cost)
    return Answer(marks, output, latency_ms=case.task_duration and case.task_duration * 1000)


def from_document(document: Any, path: Path) -> Export:
    report = validated(_Report, document, str(path))
    metrics_of: dict[str, set[str]] = defaultdict(set)
    for name, outcome in (item for row in report.cases for item in (row.scores | row.assertions).items()):
        metrics_of[outcome.evaluator].add(name)
    for failure in (failure for row in report.cases for failure in row.evaluator_failures):
        metrics_of.setdefault(failure.evaluator, {failure.name})
    # The evaluators of every case are instruments. Those of only some cases are part of their answer keys.
    shared = set(metrics_of).intersection(*(row.evaluators for row in report.cases))
    shared_metrics = {name for evaluator in shared for name in metrics_of[evaluator]}
    cases: dict[str, ExportedCase] = {}
    for row in (*report.cases, *report.failures):
        name = row.source_case_name or row.name
        case = ExportedCase(
            None if _NAMED_BY_POSITION.fullmatch(name) else name,
            {"input": row.inputs},
            known(expected=row.expected_output, evaluators=sorted(row.evaluators - shared) or None),
            row.metadata if isinstance(row.metadata, dict) else {},
            metrics=shared_metrics,
        )
        cases.setdefault(name, case).answers.append(_answer(row, metrics_of))
    numeric = {name for row in report.cases for name in row.scores}
    has_assertions = any(row.assertions for row in report.cases)
    scorers = {
        name: Scorer(
            {"settings": sorted(evaluator for evaluator in shared if name in metrics_of[evaluator])},
            secondary=has_assertions and name in numeric,
            inferred=name in numeric,  # nothing says whether higher is better
        )
        for name in sorted(set().union(*metrics_of.values()))
    }
    labels = sorted({name for row in report.cases for name in row.labels})
    notes = [f"'{name}' is a label and not a score, so it is left out" for name in labels]
    return Export(TOOL, [path], list(cases.values()), scorers, notes=notes, **named_by(report.experiment_metadata))
