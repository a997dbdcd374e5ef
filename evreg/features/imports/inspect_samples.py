"""One sample of an Inspect log: its case, its answer, and what its graders used."""

from collections import defaultdict
from typing import Any

from pydantic import AliasPath, Field

from evreg.features.imports.exports import Answer, ExportedCase, output_of
from evreg.features.imports.foreign_json import Amount, Count, ForeignModel, map_texts
from evreg.models.base import as_list
from evreg.models.outcomes import total
from evreg.project.columns import ALIASES, LABELS


class _Usage(ForeignModel):
    output_tokens: Count = 0
    total_tokens: Count = 0
    total_cost: Amount | None = None


class _Output(ForeignModel):
    model: str | None = None
    completion: str | None = None
    content: Any = Field(default=None, validation_alias=AliasPath("choices", 0, "message", "content"))
    usage: _Usage | None = None
    time: Amount | None = None


class _Event(ForeignModel):
    event: str = ""
    type: Any = None
    name: Any = None
    model: Any = None
    cache: Any = None
    working_time: Amount | None = None
    output: _Output | Any = Field(None, union_mode="left_to_right")
    sample: Any = None


class Score(ForeignModel):
    value: Any = None
    explanation: str = ""


class _Error(ForeignModel):
    message: str = "Inspect reported an error"


class Sample(ForeignModel):
    id: int | str
    epoch: int = 1
    input: str | list[dict[str, Any]]
    target: Any = ""
    choices: list[Any] | None = None
    metadata: dict[str, Any] = {}
    messages: list[Any] = []
    output: _Output = Field(default_factory=_Output)
    scores: dict[str, Score] = {}
    error: _Error | None = None
    invalidation: Any = None
    events: list[_Event] = []
    model_usage: dict[str, _Usage] = {}
    attachments: dict[str, Any] = {}

    def resolved(self, value: Any) -> Any:
        """Inspect moves long texts and images aside."""
        attached = {f"attachment://{name}": content for name, content in self.attachments.items()}
        return map_texts(lambda text: attached.get(text, text), value)


def case_of(sample: Sample) -> ExportedCase:
    # Solvers may write to a sample's metadata. Its first event has it as the data set gave it.
    given = next((event.sample for event in sample.events if event.event == "sample_init"), None)
    metadata = given.get("metadata") or {} if isinstance(given, dict) else sample.metadata
    metadata = sample.resolved(metadata) if isinstance(metadata, dict) else {}
    prompt: Any = sample.input
    if isinstance(prompt, list):  # messages get a fresh id in every run
        prompt = [
            {name: value for name, value in message.items() if name not in ("id", "source")} for message in prompt
        ]
    stimulus = {"input": sample.resolved(prompt)} | ({"choices": sample.choices} if sample.choices else {})
    # A scorer may read any metadata, so all but our own labels count as the answer key.
    unlabelled = {name: value for name, value in metadata.items() if ALIASES.get(name, name) not in LABELS}
    key = {"expected": sample.target} | ({"metadata": unlabelled} if unlabelled else {})
    return ExportedCase(str(sample.id), stimulus, key, metadata)


class Calls:
    """A sample's calls and their usage, divided at the point where scoring begins."""

    def __init__(self, sample: Sample, model: str) -> None:
        self.solving: list[_Event] = []
        self.grading: dict[str, list[_Event]] = defaultdict(list)  # by scorer
        scorer = None
        for event in sample.events:
            if event.event in ("span_begin", "step") and event.type == "scorer":
                scorer = str(event.name)
            elif scorer is None and event.event in ("model", "tool"):
                self.solving.append(event)
            elif scorer is not None and event.event == "model":
                self.grading[scorer].append(event)
        grading = [event for events in self.grading.values() for event in events]
        solvers = {model, *(str(event.model) for event in self.solving)}
        # Totals are by model, which won't do where one model both answers and grades.
        if any(str(event.model) in solvers for event in grading):
            self.system_usage, self.grader_usage = _usages(self.solving), _usages(grading)
        else:
            self.system_usage = [usage for name, usage in sample.model_usage.items() if name in solvers]
            self.grader_usage = [usage for name, usage in sample.model_usage.items() if name not in solvers]


def _usages(events: list[_Event]) -> list[_Usage]:
    outputs = (event.output for event in events if event.event == "model")
    return [output.usage or _Usage() for output in outputs if isinstance(output, _Output)]


def _thinking(content: Any) -> str | None:
    parts = (part for part in as_list(content) if isinstance(part, dict) and not part.get("redacted"))
    return "\n".join(part["reasoning"] for part in parts if isinstance(part.get("reasoning"), str)) or None


def answer_of(sample: Sample, calls: Calls) -> Answer:
    """Without its marks, whose names depend on the whole log."""
    if sample.error or sample.invalidation:
        return Answer({}, error=sample.error.message if sample.error else "the sample was invalidated")
    usages = calls.system_usage
    tokens, written = sum(usage.total_tokens for usage in usages), sum(usage.output_tokens for usage in usages)
    output = output_of(
        sample.resolved(sample.output.completion or sample.output.content),
        tokens - written if tokens >= max(written, 1) else None,
        written,
        cost=total(usage.total_cost for usage in usages),
        model=sample.output.model,
        thinking=_thinking(sample.resolved(sample.output.content)),
        messages=sample.resolved(sample.messages) if len(calls.solving) > 1 else None,
    )
    times = [None if event.cache == "read" else event.working_time for event in calls.solving] or [sample.output.time]
    return Answer({}, output, latency_ms=None if None in times else sum(time or 0 for time in times) * 1000)
