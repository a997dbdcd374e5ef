"""What the gate returns."""

from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from evreg.models.base import Result
from evreg.models.changes import Change
from evreg.models.estimate import Estimate
from evreg.models.records import CallCounts

Verdict = Literal["pass", "review", "refused", "block"]
BEST_TO_WORST: tuple[Verdict, ...] = ("pass", "review", "refused", "block")
EXIT_CODES: dict[Verdict, int] = {"pass": 0, "block": 1, "review": 3, "refused": 4}


def rank(verdict: str) -> int:
    return BEST_TO_WORST.index(verdict)  # type: ignore[arg-type,unused-ignore]


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return BEST_TO_WORST[max(map(rank, verdicts), default=0)]


NeedKind = Literal["run", "retry", "rescore", "sample", "join", "prefer", "calibrate", "merge", "approve"]
CANDIDATE, BASELINE = "candidate", "baseline"
ERROR_CODES = ("errors", "errors_persist", "error_rate")


class Need(Result):
    """What would move an undecided result forward. A machine can meet every kind but `merge` and `approve`."""

    kind: NeedKind
    side: str = CANDIDATE  # whose system: CANDIDATE, BASELINE or the name of an anchor
    suite: str = ""
    holdout: bool = False
    suite_from: str = CANDIDATE  # whose cases and checks
    run: str | None = None  # the one to retry or re-score
    rubric: str = ""
    environment: str | None = None
    afresh: bool = False  # no stored verdict may be reused
    # A sample without `repeats` is planned together with the suite's other open questions.
    repeats: tuple[tuple[str, int], ...] = Field(default=(), exclude=True)
    checks: tuple[str, ...] = ()
    follow_up: bool = False


class Reason(Result):
    """Why a change stops or, at level `pass`, a note. An approval binds code, subject, level and severity."""

    code: str
    message: str
    level: Verdict
    subject: str = ""
    severity: float = 0
    suite: str | None = None
    metric: str | None = None  # of the rule that it is about
    owners: tuple[str, ...] = ()
    run: str | None = None  # where to see the failure
    case: str | None = None
    need: Need | None = None
    command: str | None = None
    cleared_by: str | None = None


class Movement(Result):
    """A metric on both sides, over paired cases. `delta` is candidate minus baseline."""

    baseline: float | None = None
    candidate: float | None = None
    delta: float | None = None
    n: int = 0
    improved: int | None = None
    regressed: int | None = None
    interval: tuple[float, float] | None = None
    p_worse: float | None = None
    errors: int = 0
    uncertain: int = 0
    left_out: int = 0
    agreement: str | None = None


class RuleResult(Movement):
    suite: str
    policy: str | None  # None: a rule that holds without any policy
    kind: Literal["gate", "comparison", "safety", "preference"]
    metric: str
    slice: str = ""
    limit: str
    against: str = ""
    advisory: bool = False
    verdict: Verdict
    p_adjusted: float | None = None
    ruled_out: float | None = None  # after sampling: a change for the worse beyond this is ruled out
    note: str = ""

    def movement(self) -> Movement:
        return Movement(**self.model_dump(include=set(Movement.model_fields)))


class CaseChange(Result):
    id: str
    metric: str
    baseline: float | None
    candidate: float
    group: str = "core"


class SuiteResult(Result):
    suite: str
    holdout: bool = False
    candidate_run: str | None = None
    baseline_run: str | None = None
    metrics: dict[str, Movement] = {}
    slices: dict[str, dict[str, Movement]] = {}
    regressed: list[CaseChange] = []
    new_failures: list[CaseChange] = []
    known_failures: list[str] = []
    samples: dict[str, int] = {}  # the extra answers that were asked of each side


class ApprovalResult(Result):
    id: str
    signer: str
    reason: str
    override: bool
    counts: bool
    why_not: str = ""


class GateResult(Result):
    verdict: Verdict
    candidate: str
    baseline: str
    candidate_commit: str
    baseline_commit: str
    reasons: list[Reason]
    notes: list[Reason] = []
    rules: list[RuleResult] = []
    suites: list[SuiteResult] = []
    changes: list[Change] = []
    approvals: list[ApprovalResult] = []
    overridden: bool = False
    next_step: str | None = None  # the one command to run
    next_commands: list[str] = []  # the single commands that do the same
    calls: CallCounts = Field(default_factory=CallCounts)
    spent: float | None = 0.0  # dollars; None if a call's price is unknown
    plan: Estimate | None = None  # what a dry run would call
    record: str | None = None  # the id of the recorded verdict

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]
