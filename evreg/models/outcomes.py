"""What came of one call and its checks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from typing import Any, Literal, NotRequired, Self

from typing_extensions import TypedDict

MESSAGE_LIMIT = 400


class Unscored(StrEnum):
    """An outcome without a score. It stays in the denominator and counts as 0."""

    ERROR = "error"
    UNCERTAIN = "uncertain"
    SKIPPED = "skipped"


Score = float | Unscored
ClassPair = tuple[str, str]  # the class that a case expects, and the one that the answer gave
NO_CLASS = "(none)"


@dataclass(frozen=True, slots=True)
class Outcome:
    """One check's word on one output. The message and details go to evidence, never to the ledger."""

    score: Score
    message: str = ""
    details: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, passed: bool, why_not: str) -> "Outcome":
        return PASSED if passed else cls(0.0, why_not)

    @classmethod
    def error(cls, message: str) -> Self:
        return cls(Unscored.ERROR, message)


PASSED = Outcome(1.0)


@dataclass(slots=True)  # a frozen one takes four times as long to make
class Sample:
    """One repeat of one case, as the ledger holds it. Samples may share their `scores`, so never change one."""

    scores: dict[str, Score]
    error: str | None = None
    latency_ms: float | None = None
    cost: float | None = None
    tokens: int | None = None
    # The run id and repeat of the original sample, where this one reuses its output or all of its model replies.
    replays: tuple[str, int] | None = None
    classes: Mapping[str, ClassPair] = field(default_factory=dict)  # by `label` check

    @property
    def errored(self) -> bool:
        return self.error is not None or Unscored.ERROR in self.scores.values()


Results = Mapping[str, tuple[Sample, ...]]


class Failure(TypedDict):
    kind: str
    message: str


class Attempt(TypedDict):
    latency_ms: float
    error: NotRequired[Failure]
    # Of a failed attempt that may have been paid for. The cost is None where the amount is unknown.
    cost: NotRequired[float | None]
    usage: NotRequired[dict[str, Any]]


class CheckEvidence(TypedDict):
    """`details` may carry `cost` and `model` (as served), which the run adds up for its judges.

    A `label` check puts its `class_pair` there, and that alone is copied to the ledger.
    """

    score: Score
    message: NotRequired[str]
    details: NotRequired[dict[str, Any]]


class RecordedCall(TypedDict):
    """One call to a model, by the system or to a judge. Its request is never stored."""

    role: Literal["system", "judge"]
    asked: str  # a hash of the model's address and name
    served: NotRequired[str]
    embeds: NotRequired[bool]
    usage: NotRequired[dict[str, int]]
    cost: NotRequired[float]
    start_ms: NotRequired[float]
    ms: NotRequired[float]
    # Only a call whose reply may be reused has these three.
    key: NotRequired[str]
    reply: NotRequired[str]  # encrypted
    made: NotRequired[str]  # the time of the real call
    reused: NotRequired[bool]
    source: NotRequired[str]  # the run that it was copied from, unless that is this run
    resumes: NotRequired[str]  # the sample for which an interrupted command made it; never stored


def paid_share(calls: Sequence[RecordedCall]) -> float:
    """How much of these calls' cost was spent, rather than saved by reuse."""
    weights = [call["cost"] for call in calls] if all(call.get("cost") for call in calls) else [1.0] * len(calls)
    return sum(weight for weight, call in zip(weights, calls, strict=True) if not call.get("reused")) / sum(weights)


class Evidence(TypedDict):
    """One repeat of one case, in full."""

    id: str
    repeat: int
    case: dict[str, Any]
    output: dict[str, Any] | None
    error: Failure | None
    latency_ms: float | None
    attempts: list[Attempt]
    checks: dict[str, CheckEvidence]
    calls: NotRequired[list[RecordedCall]]
    context_id: NotRequired[str]  # a hash of the files that the case's `context_ref` names
    replays: NotRequired[tuple[str, int]]  # as in `Sample`
    answered: NotRequired[str]  # when a reused output was really produced
    ungraded: NotRequired[bool]  # finished, though no check graded it


def total(amounts: Iterable[float | None]) -> float | None:
    """A sum with an unknown part is unknown."""
    listed = list(amounts)
    return None if not listed or None in listed else sum(amount or 0.0 for amount in listed)


@lru_cache(maxsize=4096)
def _shared_scores(scores: tuple[tuple[str, Score], ...]) -> dict[str, Score]:
    """Most samples of a large suite have one of a few sets of scores, and each set is summarised once."""
    return {name: Unscored(score) if isinstance(score, str) else score for name, score in scores}


def sample_of(evidence: Evidence) -> Sample:
    scores, classes = [], {}
    for name, check in evidence["checks"].items():
        scores.append((name, check["score"]))
        if "details" in check and (pair := check["details"].get("class_pair")):
            classes[name] = tuple(pair)
    error = evidence["error"]["kind"] if evidence["error"] else None
    sample = Sample(_shared_scores(tuple(scores)), error, evidence["latency_ms"], classes=classes)
    if output := evidence["output"]:
        sample.cost, usage = output.get("cost"), output.get("usage")
        if usage and None not in (counts := [usage.get("input_tokens"), usage.get("output_tokens")]):
            sample.tokens = sum(counts)
    else:
        sample.cost = total(attempt["cost"] for attempt in evidence["attempts"] if "cost" in attempt)
    if origin := evidence.get("replays"):
        sample.replays = origin[0], origin[1]
    return sample


def one_line(text: str, limit: int = MESSAGE_LIMIT) -> str:
    line = text[: limit * 4].strip()
    if "  " in line or not line.isprintable():
        line = " ".join(line.split())
    return line if len(line) <= limit else line[: limit - 1] + "…"
