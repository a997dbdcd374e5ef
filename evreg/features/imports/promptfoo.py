"""promptfoo's JSON and JSONL output."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from evreg.features.imports.exports import Answer, Export, ExportedCase, RawScore, Scorer, behaviour, output_of
from evreg.features.imports.foreign_json import Amount, Count, ForeignModel, validated
from evreg.features.imports.grader_files import GraderFiles
from evreg.hashing import canonical, digest, short
from evreg.models.base import as_list

TOOL = "promptfoo"
WHOLE_TEST = "success"  # the metric of tests that do not pass or fail assertion by assertion
_ERROR = 2  # `failureReason`; `error` alone is also set on ordinary failures
_MODEL_GRADED = re.compile(
    r"(not-)?(llm-rubric|g-eval|factuality|similar.*|(model-graded|context|agent|search|conversation)-.*"
    r"|answer-relevance|classifier|moderation|pi|select-best|trajectory:goal-success|assert-set|promptfoo:.*)"
)
_COMMIT_TAGS = ("commit", "git_commit", "gitCommit", "git.sha", "git_sha", "sha")

Assertion = dict[str, Any]


class _Grade(ForeignModel):
    passed: bool = Field(alias="pass")
    reason: Any = ""
    metadata: dict[str, Any] = {}
    components: list["_Grade"] = Field([], alias="componentResults")
    assertion: Assertion = {}


class _Usage(ForeignModel):
    prompt: Count | None = None
    completion: Count | None = None


class _Response(ForeignModel):
    output: Any = None
    error: Any = None
    cached: bool = False
    cost: Amount | None = None  # the row's own `cost` is 0 where it is unknown
    usage: _Usage = Field(default_factory=_Usage, alias="tokenUsage")


class _Test(ForeignModel):
    description: str | int | None = None
    vars: dict[str, Any] = {}
    assertions: list[Assertion] = Field([], alias="assert")
    options: dict[str, Any] = {}
    metadata: dict[str, Any] = {}
    threshold: float | None = None
    scoring_function: Any = Field(None, alias="assertScoringFunction")


class _Named(ForeignModel):
    id: str = ""
    label: str = ""


class _Row(ForeignModel):
    success: bool
    test: _Test = Field(alias="testCase")
    provider: _Named
    prompt: _Named = Field(default_factory=_Named)
    prompt_id: str = Field("", alias="promptId")
    column: int = Field(0, alias="promptIdx")
    test_index: int = Field(0, alias="testIdx")
    repeat_group: str = Field("", alias="repeatGroupId")
    failure: int | None = Field(None, alias="failureReason")
    error: Any = None
    response: _Response = Field(default_factory=_Response)
    grade: _Grade | None = Field(None, alias="gradingResult")
    named_scores: dict[str, Any] = Field({}, alias="namedScores")
    latency_ms: Amount | None = Field(None, alias="latencyMs")


class _Config(ForeignModel):
    providers: Any = None
    default_test: _Test | str | None = Field(None, alias="defaultTest")
    tags: dict[str, Any] = {}
    metadata: dict[str, Any] = {}


class _Stats(ForeignModel):
    duration_ms: Amount = Field(default=0, alias="durationMs")


class _Results(ForeignModel):
    results: list[Any] = []
    stats: _Stats = Field(default_factory=_Stats)


class _File(ForeignModel):
    results: _Results = Field(default_factory=_Results)
    config: _Config | None = None
    metadata: dict[str, Any] = {}


def _kind(assertion: Assertion) -> str:
    return str(assertion.get("type") or "assertion")


def _defaults(config: _Config | None, rows: Sequence[_Row]) -> list[Assertion]:
    """The assertions of `defaultTest`. JSONL has no configuration, but every test there begins with them."""
    if config and not isinstance(config.default_test, str):
        return config.default_test.assertions if config.default_test else []
    shared = []
    for alike in zip(*(row.test.assertions for row in rows), strict=False):
        if any(assertion != alike[0] for assertion in alike):
            break
        shared.append(alike[0])
    return shared


def _own_grades(grade: _Grade | None) -> Iterator[_Grade]:
    """promptfoo lists the parts of a set or of a scripted result again, right after their parent."""
    components, index = grade.components if grade else [], 0
    while index < len(components):
        yield components[index]
        index += 1 + len(components[index].components)


def _mark(grades: Sequence[_Grade]) -> RawScore:
    failed = [grade for grade in grades if not grade.passed]
    message = "; ".join(str(grade.reason) for grade in failed)
    broken = failed and all(grade.metadata.get("graderError") for grade in failed)
    return RawScore(None if broken else not failed, message)


def _is_judged_whole(test: _Test) -> bool:
    return not test.assertions or test.threshold is not None or test.scoring_function is not None


def _marks(row: _Row) -> dict[str, RawScore]:
    reason = str(row.grade.reason if row.grade else row.error or "")
    if _is_judged_whole(row.test):
        return {WHOLE_TEST: RawScore(row.success, "" if row.success else reason)}
    grades = defaultdict(list)
    for grade in _own_grades(row.grade):
        grades[_kind(grade.assertion) if grade.assertion else "assert-set"].append(grade)
    marks = {kind: _mark(found) for kind, found in grades.items()}
    if not row.success and all(mark.value for mark in marks.values()):
        return dict.fromkeys(marks, RawScore(None, f"promptfoo failed this test though no assertion did: {reason}"))
    return marks


def _answer(row: _Row) -> Answer:
    response = row.response
    ungraded = not row.success and row.grade is None
    if row.failure == _ERROR or response.error or ungraded:
        return Answer({}, error=str(row.error or response.error or "promptfoo reported an error"))
    marks = {_named(name, row.test): RawScore(score) for name, score in row.named_scores.items()} | _marks(row)
    if response.cached:  # its time, tokens and cost are those of a look-up
        return Answer(marks, output_of(response.output, None, None))
    output = output_of(response.output, response.usage.prompt, response.usage.completion, cost=response.cost)
    return Answer(marks, output, latency_ms=row.latency_ms)


def _named(metric: str, test: _Test) -> str:
    return f"{metric}_score" if metric == WHOLE_TEST or metric in map(_kind, test.assertions) else metric


def _metric_names(assertion: Assertion, test: _Test) -> Iterator[str]:
    for part in (assertion, *as_list(assertion.get("assert"))):
        if isinstance(part, dict) and isinstance(part.get("metric"), str):
            name = re.sub(r"\{\{\s*(\w+)\s*\}\}", lambda match: str(test.vars.get(match[1], "")), part["metric"])
            yield _named(name, test)


class _Column:
    """One provider with one prompt."""

    def __init__(self, defaults: Sequence[Assertion], files: GraderFiles) -> None:
        self.defaults, self.files = defaults, files
        self.cases: dict[str | bytes, ExportedCase] = {}
        self.parts: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        self.primary: set[str] = set()

    def _settings(self, assertion: Assertion) -> Any:
        scored = {name: value for name, value in assertion.items() if name not in ("metric", "provider")}
        return self.files.pinned(scored)

    def _note_instrument(self, metric: str, assertion: Assertion, test: _Test) -> None:
        parts = self.parts[metric]
        if assertion in self.defaults:
            parts["grader prompt" if _MODEL_GRADED.fullmatch(_kind(assertion)) else "settings"].add(
                digest(self._settings(assertion))
            )
        if _MODEL_GRADED.fullmatch(_kind(assertion)):
            grader = assertion.get("provider") or test.options.get("provider")
            parts["grader model"].add(digest(self.files.pinned(behaviour(grader))))
            if grading := {name: test.options[name] for name in ("rubricPrompt", "factuality") if name in test.options}:
                parts["grader prompt"].add(digest(self.files.pinned(grading)))

    def _case(self, test: _Test) -> ExportedCase:
        """What all tests share is part of an instrument. What one test alone asserts is its answer key."""
        whole = _is_judged_whole(test)
        metrics = {WHOLE_TEST} if whole else set(map(_kind, test.assertions))
        self.primary |= metrics
        for assertion in test.assertions:
            named = list(_metric_names(assertion, test))
            metrics.update(named)
            for metric in (WHOLE_TEST if whole else _kind(assertion), *named):
                self._note_instrument(metric, assertion, test)
        own = [self._settings(assertion) for assertion in test.assertions if assertion not in self.defaults]
        key = {
            "assert": sorted(own, key=canonical) or None,
            "threshold": test.threshold,
            "scoring_function": self.files.pinned(test.scoring_function),
            "transform": self.files.pinned(test.options.get("transform")),
        }
        # promptfoo adds variables of its own while it runs.
        variables = {name: value for name, value in test.vars.items() if not re.match("_|sessionId$", name)}
        name = test.metadata.get("id", test.description)
        key = {part: value for part, value in key.items() if value is not None}
        return ExportedCase(None if name is None else str(name), variables, key, test.metadata, metrics=metrics)

    def add(self, row: _Row) -> None:
        test = row.test
        # `testIdx` changes with each repeat.
        identity = row.repeat_group or canonical([test.description, test.vars, test.assertions, test.threshold])
        if identity not in self.cases:
            self.cases[identity] = self._case(test)
        self.cases[identity].answers.append(_answer(row))

    def scorers(self) -> dict[str, Scorer]:
        names = {name for case in self.cases.values() for answer in case.answers for name in answer.marks}
        return {
            name: Scorer({part: sorted(found) for part, found in self.parts[name].items()}, name not in self.primary)
            for name in sorted(names | self.primary | self.parts.keys())
        }


def _provider_settings(config: _Config | None, provider: _Named) -> dict[str, Any]:
    for entry in as_list(config.providers if config else None):
        if isinstance(entry, dict) and "id" not in entry and isinstance(entry.get(provider.id), dict):
            entry = entry[provider.id] | {"id": provider.id}
        if isinstance(entry, dict) and (entry.get("label") or entry.get("id")) == (provider.label or provider.id):
            return dict(behaviour(entry["config"])) if isinstance(entry.get("config"), dict) else {}
    return {}


def _exports(file: _File, entries: Iterable[tuple[Any, str]], path: Path, files: GraderFiles) -> Iterator[Export]:
    rows = sorted((validated(_Row, *entry) for entry in entries), key=lambda row: (row.column, row.test_index))
    defaults = _defaults(file.config, rows)
    providers: dict[str, dict[int, list[_Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        providers[row.provider.label or row.provider.id][row.column].append(row)
    tags = file.config.metadata | file.config.tags if file.config else {}
    for provider, columns in providers.items():
        for number, own_rows in enumerate(columns.values(), start=1):
            column, first = _Column(defaults, files), own_rows[0]
            for row in own_rows:
                column.add(row)
            cached = sum(row.response.cached for row in own_rows)
            yield Export(
                TOOL,
                [path],
                list(column.cases.values()),
                column.scorers(),
                tool_version=str(file.metadata.get("promptfooVersion", "")),
                choices={"provider": (provider, first.provider.id), "prompt": (str(number), first.prompt.label)},
                model=first.provider.id,
                params=_provider_settings(file.config, first.provider) | {"prompt": short(first.prompt_id)},
                commit=next((str(tags[name]) for name in _COMMIT_TAGS if tags.get(name)), None),
                duration_s=file.results.stats.duration_ms / 1000,
                notes=[f"{cached} answers came from promptfoo's cache, so their latency and cost are unknown"]
                * bool(cached),
            )


def is_row(value: Any) -> bool:
    return isinstance(value, dict) and "testCase" in value and "success" in value


def from_document(document: Any, path: Path, files: GraderFiles) -> Iterator[Export]:
    file = validated(_File, document, str(path))
    entries = ((row, f"{path}, result {number}") for number, row in enumerate(file.results.results, start=1))
    return _exports(file, entries, path, files)


def from_rows(entries: Iterable[tuple[Any, str]], path: Path, files: GraderFiles) -> Iterator[Export]:
    return _exports(_File(), entries, path, files)
