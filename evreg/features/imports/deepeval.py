"""DeepEval's test run, as it saves it in JSON."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from evreg.features.imports.exports import Answer, Export, ExportedCase, RawScore, Scorer, named_by, output_of
from evreg.features.imports.foreign_json import Amount, CamelCaseModel, Count, validated
from evreg.hashing import canonical

TOOL = "deepeval"
_NAMED_BY_POSITION = re.compile(r".*(test_case|golden)_?\d+\]?")
_CRITERIA = re.compile(r"Criteria:\n(.*?)(?=\s*\n(Score|Reason): |\Z)", re.DOTALL)


class _Metric(CamelCaseModel):
    name: str
    success: bool | None = None
    score: float | None = None
    threshold: float | None = None
    strict_mode: bool = False
    reason: str = ""
    error: str = ""
    evaluation_model: str = ""
    verbose_logs: str = ""

    @property
    def our_name(self) -> str:
        return re.sub(r"\W+", "_", self.name.lower()).strip("_")

    @property
    def shows_lower_is_better(self) -> bool:
        """Before version 4, toxicity, bias and hallucination passed below their threshold."""
        if self.error or self.success is None or self.score is None or self.threshold in (None, self.score):
            return False
        return self.success == (self.score < (self.threshold or 0))

    @property
    def settings(self) -> dict[str, Any]:
        return {"threshold": [self.threshold, self.strict_mode], "grader model": self.evaluation_model}

    @property
    def criteria(self) -> str:
        """Only G-Eval's log shows them. Where criteria are given, a model writes the steps anew on each run."""
        written = found[1] if (found := _CRITERIA.match(self.verbose_logs)) else ""
        if not written.startswith("None"):
            written = re.sub(r"Evaluation Steps:\n.*?(?=\nRubric:|\Z)", "", written, flags=re.DOTALL)
        return written


class _Span(CamelCaseModel):
    """One step of a traced app, which may have metrics of its own."""

    name: str = ""
    parent_uuid: str = ""
    error: str = ""
    metrics_data: list[_Metric] = []


class _Trace(CamelCaseModel):
    base_spans: list[_Span] = []
    agent_spans: list[_Span] = []
    llm_spans: list[_Span] = []
    retriever_spans: list[_Span] = []
    tool_spans: list[_Span] = []


class _Case(CamelCaseModel):
    name: str = ""
    success: bool | None = None
    input: str | None = None
    turns: list[dict[str, Any]] = []
    scenario: str | None = None
    context: Any = None
    actual_output: str | None = None
    expected_output: str | None = None
    expected_outcome: str | None = None
    expected_tools: Any = None
    token_cost: Amount | None = None
    input_token_count: Count | None = None
    output_token_count: Count | None = None
    completion_time: Amount | None = None  # in seconds
    tags: list[str] = []
    metadata: dict[str, Any] = {}
    additional_metadata: dict[str, Any] = {}
    metrics_data: list[_Metric] = []
    trace: _Trace | None = None

    @property
    def spans(self) -> list[_Span]:
        return [span for _, spans in self.trace or () for span in spans]

    @cached_property
    def metrics(self) -> list[_Metric]:
        """A span's are named after it."""
        traced = ((f"{span.name} {metric.name}", metric) for span in self.spans for metric in span.metrics_data)
        return [*self.metrics_data, *(metric.model_copy(update={"name": name}) for name, metric in traced)]

    def said_by(self, role: str) -> list[Any]:
        return [turn.get("content") for turn in self.turns if turn.get("role") == role]


class _TestRun(CamelCaseModel):
    test_cases: list[_Case] = []
    conversational_test_cases: list[_Case] = []
    hyperparameters: dict[str, Any] = {}
    run_duration: Amount = 0
    evaluation_cost: Amount | None = None


def _filled(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in (None, [], {})}


def _answer(case: _Case, inverted: set[str]) -> Answer:
    marks: dict[str, RawScore] = {}
    # Of two metrics with one name, a failure is read last, and stays.
    for metric in sorted(case.metrics, key=lambda metric: (not metric.success, not metric.error)):
        name, message, score = metric.our_name, metric.error or metric.reason, None if metric.error else metric.score
        if metric.success is not None or metric.error:  # without a threshold, there is only a score
            marks[name] = RawScore(None if metric.error else metric.success, message)
        marks[f"{name}_score"] = RawScore(1 - score if score is not None and name in inverted else score, message)
    # DeepEval passes an app that crashed before any of its metrics ran.
    if crash := next((span.error for span in case.spans if span.error and not span.parent_uuid), None):
        return Answer(marks, error=crash)
    if case.success is False and not any(metric.error or metric.success is False for metric in case.metrics):
        return Answer(marks, error="DeepEval failed this case though no metric did")
    text = case.actual_output if case.input is not None else "\n\n".join(map(str, case.said_by("assistant")))
    output = output_of(text, case.input_token_count, case.output_token_count, cost=case.token_cost)
    return Answer(marks, output, latency_ms=case.completion_time and case.completion_time * 1000)


def _scorers(name: str, metrics: Sequence[_Metric], shared: bool, inverted: bool) -> dict[str, Scorer]:
    parts = (metrics[0].settings if shared else {}) | {"grader prompt": sorted({m.criteria for m in metrics} - {""})}
    scored = Scorer({**parts, "threshold": None, "direction": inverted}, secondary=True)
    passes = {name: Scorer(parts)} if any(metric.success is not None for metric in metrics) else {}
    return passes | {f"{name}_score": scored}


def from_document(document: Any, path: Path) -> Export:
    run = validated(_TestRun, document, str(path))
    rows = [*run.test_cases, *run.conversational_test_cases]
    metrics = defaultdict(list)
    for metric in (metric for row in rows for metric in row.metrics):
        metrics[metric.our_name].append(metric)
    inverted = {name for name, uses in metrics.items() if any(use.shows_lower_is_better for use in uses)}
    # A threshold that differs from case to case is part of each case's answer key.
    shared = {name for name, uses in metrics.items() if all(use.settings == uses[0].settings for use in uses)}
    cases: dict[bytes, ExportedCase] = {}
    for row in rows:
        name = None if _NAMED_BY_POSITION.fullmatch(row.name) else row.name
        stimulus = _filled(input=row.input, turns=row.said_by("user"), scenario=row.scenario, context=row.context)
        own = [[metric.name, metric.settings] for metric in row.metrics if metric.our_name not in shared]
        expected = row.expected_output or row.expected_outcome
        key = _filled(expected=expected, expected_tools=row.expected_tools, metrics=sorted(own, key=canonical))
        case = ExportedCase(name, stimulus, key, _filled(tags=row.tags) | row.additional_metadata | row.metadata)
        cases.setdefault(canonical([name, stimulus, key]), case).answers.append(_answer(row, inverted))
    scorers: dict[str, Scorer] = {}
    for name, uses in metrics.items():
        scorers |= _scorers(name, uses, name in shared, name in inverted)
    notes = [f"{name}_score is 1 minus DeepEval's score, so that higher is better" for name in sorted(inverted)]
    facts = named_by(run.hyperparameters)
    facts.update(duration_s=run.run_duration, judge_cost=run.evaluation_cost)
    return Export(TOOL, [path], list(cases.values()), scorers, notes=notes, **facts)
