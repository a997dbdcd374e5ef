"""Cited numbers, and what `card` and `trace` return."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self
from urllib.parse import quote, unquote

from evreg.errors import UsageError
from evreg.models.base import Result, StoredModel
from evreg.models.judging import Calibration
from evreg.models.records import Metric, ModelIdentity, Run, SeenReason, Stored
from evreg.models.suite import Where

_ID = r"[0-9a-f]{6,64}"
_CITATION = re.compile(rf"(?:evreg:)?({_ID})/([^/+]+)((?:/[^/+=]+=[^/+]*)*)((?:\+{_ID})*)")


def _quoted(text: str) -> str:
    # A final full stop would be taken for the sentence's.
    return re.sub(r"\.$", "%2E", quote(text, safe="@", errors="surrogatepass"))


@dataclass(frozen=True)
class Citation:
    """`evreg:RUN/METRIC`, then `/FIELD=VALUE` for a slice and `+CALIBRATION` for each judge's agreement."""

    run: str
    metric: str
    where: Where = field(default_factory=dict)
    calibrations: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _CITATION.fullmatch(text)):
            raise UsageError(f"'{text}' is not a citation", fix="One looks like evreg:3f9a1c2b4d5e/correct.")
        steps = (step.split("=", 1) for step in match[3].split("/")[1:])
        where = {unquote(name): tuple(map(unquote, values.split(","))) for name, values in steps}
        return cls(match[1], unquote(match[2]), where, tuple(match[4].split("+")[1:]))

    def __str__(self) -> str:
        steps = (f"/{_quoted(name)}={','.join(map(_quoted, values))}" for name, values in sorted(self.where.items()))
        return "+".join([f"evreg:{self.run}/{_quoted(self.metric)}{''.join(steps)}", *self.calibrations])


@dataclass(frozen=True)
class Figure:
    """What a citation stands for, worked out from the case results."""

    citation: Citation
    run: Run
    metric: Metric
    cases: Mapping[str, float | None]
    judges: Mapping[str, Stored[Calibration] | None]  # for each judged check behind the metric


@dataclass(frozen=True)
class Stated:
    """What a card says at one citation. `prose` is a citation that someone placed by hand."""

    citation: str
    line: int | None = None
    form: Literal["link", "row", "metadata", "prose"] = "prose"
    parts: Mapping[str, Any] = field(default_factory=dict)


class Uncited(Result):
    line: int
    number: str
    context: str


class Source(StoredModel):
    """One thing that a template asked for, and the run that answered."""

    suite: str
    at: str
    holdout: bool = False
    run: str
    calibrations: dict[str, str] = {}  # by check


class Sources(StoredModel):
    """A card's last line, from which `card --check` renders it again."""

    suites: list[str] | None = None  # None unless the template loops over them
    runs: list[Source] = []


class JudgeTrail(Result):
    check: str
    model: str
    instrument: str
    rubric: str
    rubric_version: str
    rubric_hash: str
    calibration: str | None
    agreement: str
    newer_calibration: str | None = None


class OtherRun(Result):
    id: str
    purpose: str
    environment: str
    created: str
    value: float | None


class Signature(Result):
    signed: bool
    signers: tuple[str, ...]  # the names that allowed_signers gives the key


class VerdictTrail(Signature):
    id: str
    verdict: str
    overridden: bool
    stage: str
    only: tuple[str, ...]
    baseline: str
    created: str
    reasons: tuple[SeenReason, ...]


class ApprovalTrail(Signature):
    id: str
    author: str
    on_behalf_of: str | None
    override: bool
    reason: str
    created: str


class RunTrail(Signature):
    """Where a run came from, and what has been said of it since."""

    id: str
    suite: str
    suite_version: str
    holdout: bool
    commit: str
    suite_hash: str
    model_hash: str
    inputs_hash: str
    model: ModelIdentity
    served_models: tuple[str, ...]
    imported_from: str | None
    author: str
    created: str
    environment: str
    ci_url: str | None
    definitions: dict[str, str]  # path -> text, for its policies, rubrics and judge prompts
    verdicts: list[VerdictTrail]
    approvals: list[ApprovalTrail]


class TracedRun(RunTrail):
    commit_note: str
    current: bool  # whether HEAD has its inputs
    evidence: Literal["checked", "damaged", "unavailable", "held_out", "purged", "none"]
    evidence_note: str


class TracedClaim(Result):
    citation: str
    line: int | None = None
    run: str | None = None
    commit: str | None = None
    suite: str | None = None
    suite_hash: str | None = None
    model_hash: str | None = None
    metric: str | None = None
    slice: str = ""
    value: float | None = None
    n: int | None = None
    interval: tuple[float, float] | None = None
    verified: bool = False
    problems: list[str] = []
    notes: list[str] = []
    judges: list[JudgeTrail] = []
    other_runs: list[OtherRun] = []
    short_of_best: int = 0  # how many cases kept the number from its best value
    cases: dict[str, float | None] = {}  # worst first


class Trace(Result):
    subject: str
    verified: bool
    claims: list[TracedClaim]
    runs: list[TracedRun] = []
    problems: list[str] = []  # those of the card as a whole
    uncited: list[Uncited] = []


class Card(Result):
    template: str
    path: str
    status: Literal["written", "current", "edited", "expired"]
    claims: int
    edits: list[str] = []
    expired: list[str] = []
    notes: list[str] = []


class Cards(Result):
    cards: list[Card]

    @property
    def exit_code(self) -> int:
        statuses = {card.status for card in self.cards}
        return 1 if "edited" in statuses else 3 if "expired" in statuses else 0
