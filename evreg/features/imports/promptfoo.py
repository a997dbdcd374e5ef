"""promptfoo's JSON and JSONL output."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from evreg.features.imports.exports import Answer, Export, ExportedCase, RawScore, Scorer, behaviour, output_of
from evreg.features.imports.foreign_json import Amount, CamelCaseModel, Count, Entries, at, known, validated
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


class _Grade(CamelCaseModel):
    passed: bool = at("pass", ...)
    reason: Any = ""
    metadata: dict[str, Any] = {}
    component_results: list["_Grade"] = []
    assertion: Assertion = {}


class _Test(CamelCaseModel):
    description: str | int | None = None
    vars: dict[str, Any] = {}
    assertions: list[Assertion] = at("assert", [])
    options: dict[str, Any] = {}
    metadata: dict[str, Any] = {}
    threshold: float | None = None
    assert_scoring_function: Any = None


class _Provider(CamelCaseModel):
    id: str = ""
    label: str = ""


class _Row(CamelCaseModel):
    success: bool
    test: _Test = at("testCase", ...)
    provider: _Provider
    prompt_label: str | None = at("prompt.label")
    prompt_id: str = ""
    prompt_idx: int = 0
    test_idx: int = 0
    repeat_group_id: str = ""
    failure_reason: int | None = None
    error: Any = None
    grade: _Grade | None = at("gradingResult")
    named_scores: dict[str, Any] = {}
    latency_ms: Amount | None = None
    output: Any = at("response.output")
    call_error: Any = at("response.error")
    cached: bool | None = at("response.cached")
    cost: Amount | None = at("response.cost")  # the row's own `cost` is 0 where it is unknown
    tokens_in: Count | None = at("response.tokenUsage.prompt")
    tokens_out: Count | None = at("response.tokenUsage.completion")


class _Config(CamelCaseModel):
    providers: Any = None
    default_test: _Test | str | None = None
    tags: dict[str, Any] = {}
    metadata: dict[str, Any] = {}


class _File(CamelCaseModel):
    config: _Config | None = None
    version: Any = at("metadata.promptfooVersion")
    duration_ms: Amount | None = at("results.stats.durationMs")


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
    components, index = grade.component_results if grade else [], 0
    while index < len(components):
        yield components[index]
        index += 1 + len(components[index].component_results)


def _mark(grades: Sequence[_Grade]) -> RawScore:
    failed = [grade for grade in grades if not grade.passed]
    message = "; ".join(str(grade.reason) for grade in failed)
    broken = failed and all(grade.metadata.get("graderError") for grade in failed)
    return RawScore(None if broken else not failed, message)


def _is_judged_whole(test: _Test) -> bool:
    return not test.assertions or test.threshold is not None or test.assert_scoring_function is not None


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
    ungraded = not row.success and row.grade is None
    if row.failure_reason == _ERROR or row.call_error or ungraded:
        return Answer({}, error=str(row.error or row.call_error or "promptfoo reported an error"))
    marks = {_named(name, row.test): RawScore(score) for name, score in row.named_scores.items()} | _marks(row)
    if row.cached:  # its time, tokens and cost are those of a look-up
        return Answer(marks, output_of(row.output))
    return Answer(marks, output_of(row.output, row.tokens_in, row.tokens_out, cost=row.cost), latency_ms=row.latency_ms)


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
        parts, by_model = self.parts[metric], _MODEL_GRADED.fullmatch(_kind(assertion))
        if assertion in self.defaults:
            parts["grader prompt" if by_model else "settings"].add(digest(self._settings(assertion)))
        if by_model:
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
        scripts = known(scoring_function=test.assert_scoring_function, transform=test.options.get("transform"))
        key = known(threshold=test.threshold) | self.files.pinned(scripts)
        key |= {"assert": sorted(own, key=canonical)} if own else {}
        # promptfoo adds variables of its own while it runs.
        variables = {name: value for name, value in test.vars.items() if not re.match("_|sessionId$", name)}
        name = test.metadata.get("id", test.description)
        return ExportedCase(None if name is None else str(name), variables, key, test.metadata, metrics=metrics)

    def add(self, row: _Row) -> None:
        test = row.test
        # `testIdx` changes with each repeat.
        identity = row.repeat_group_id or canonical([test.description, test.vars, test.assertions, test.threshold])
        if identity not in self.cases:
            self.cases[identity] = self._case(test)
        self.cases[identity].answers.append(_answer(row))

    def scorers(self) -> dict[str, Scorer]:
        names = {name for case in self.cases.values() for answer in case.answers for name in answer.marks}
        return {
            name: Scorer({part: sorted(found) for part, found in self.parts[name].items()}, name not in self.primary)
            for name in sorted(names | self.primary | self.parts.keys())
        }


def _provider_settings(config: _Config | None, provider: _Provider) -> dict[str, Any]:
    for entry in as_list(config.providers if config else None):
        if isinstance(entry, dict) and "id" not in entry and isinstance(entry.get(provider.id), dict):
            entry = entry[provider.id] | {"id": provider.id}
        if isinstance(entry, dict) and (entry.get("label") or entry.get("id")) == (provider.label or provider.id):
            return dict(behaviour(entry["config"])) if isinstance(entry.get("config"), dict) else {}
    return {}


def is_row(value: Any) -> bool:
    return isinstance(value, dict) and "testCase" in value and "success" in value


def from_rows(entries: Entries, path: Path, files: GraderFiles, document: Any = None) -> Iterator[Export]:
    """`document` is the whole of a JSON file. JSONL has only rows."""
    file = validated(_File, document or {}, str(path))
    rows = sorted((validated(_Row, *entry) for entry in entries), key=lambda row: (row.prompt_idx, row.test_idx))
    defaults = _defaults(file.config, rows)
    providers: dict[str, dict[int, list[_Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        providers[row.provider.label or row.provider.id][row.prompt_idx].append(row)
    tags = file.config.metadata | file.config.tags if file.config else {}
    for provider, columns in providers.items():
        for number, own_rows in enumerate(columns.values(), start=1):
            column, first = _Column(defaults, files), own_rows[0]
            for row in own_rows:
                column.add(row)
            cached = sum(bool(row.cached) for row in own_rows)
            note = f"{cached} answers came from promptfoo's cache, so their latency and cost are unknown"
            yield Export(
                TOOL,
                [path],
                list(column.cases.values()),
                column.scorers(),
                tool_version=str(file.version or ""),
                choices={"provider": (provider, first.provider.id), "prompt": (str(number), first.prompt_label or "")},
                model=first.provider.id,
                params=_provider_settings(file.config, first.provider) | {"prompt": short(first.prompt_id)},
                commit=next((str(tags[name]) for name in _COMMIT_TAGS if tags.get(name)), None),
                duration_s=(file.duration_ms or 0) / 1000,
                notes=[note] if cached else [],
            )
