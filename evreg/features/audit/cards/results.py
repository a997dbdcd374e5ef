"""What `card` and `trace` return."""

from typing import Literal

from evreg.models.base import Result
from evreg.models.trail import RunTrail


class Uncited(Result):
    line: int
    number: str
    context: str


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
    error_rate: float
    value: float | None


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
    at: str = "HEAD"
    edits: list[str] = []
    expired: list[str] = []
    notes: list[str] = []


class Cards(Result):
    cards: list[Card]

    @property
    def exit_code(self) -> int:
        statuses = {card.status for card in self.cards}
        return 1 if "edited" in statuses else 3 if "expired" in statuses else 0
