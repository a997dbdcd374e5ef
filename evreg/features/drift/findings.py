"""Drift is the gate with other sides: the same requirements, and its own test of whether a metric has moved."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from evreg.describe import figure
from evreg.gating.context import Evaluation, SuiteContext
from evreg.gating.decision import contexts_of, evaluate
from evreg.gating.inputs import GateInput, SideRuns, SuiteInput
from evreg.gating.needs import with_way_forward
from evreg.gating.reasons import APPROVE
from evreg.gating.requirements import Requirement
from evreg.models.base import Result
from evreg.models.facts import Measured
from evreg.models.metrics import LATENCY
from evreg.models.policy import Comparison, Gate
from evreg.models.verdict import CANDIDATE, EXIT_CODES, Movement, Reason, RuleResult, Verdict, rank, worst
from evreg.stats import sequential

# Short of significance, yet too unlikely to wave through. Nobody is waiting to confirm a scheduled job,
# so a breach with weaker evidence than this passes, and later runs add to that evidence.
SUSPECT = 0.1
_PAIRED = "Paired by case: the newest run against earlier runs of the same inputs."
_UNPAIRED = (
    "This comparison is unpaired: the traffic and the suite hold different requests, so a difference may come "
    "from what users ask as well as from the system."
)


class DriftedSuite(Result):
    suite: str
    holdout: bool = False
    baseline_run: str | None = None
    candidate_run: str | None = None
    candidate_created: str | None = None
    runs: list[str] = []  # every run that was compared, oldest first
    metrics: dict[str, Movement] = {}
    regressed: list[str] = []
    not_scored: dict[str, str] = {}  # check -> why traffic could not be put to it


class DriftResult(Result):
    verdict: Verdict
    mode: Literal["rerun", "traffic"]
    paired: bool
    method: str
    revision: str
    commit: str
    records: int | None = None
    reasons: list[Reason]
    notes: list[Reason] = []
    rules: list[RuleResult] = []
    suites: list[DriftedSuite] = []
    next_commands: list[str] = []

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]


Examination = tuple[DriftedSuite, list[Evaluation]]  # what was found in one suite


def context_for(gate: GateInput, suite: SuiteInput, run: Measured) -> SuiteContext:
    """The gate's requirements, with this one run as the candidate."""
    candidate, nothing = replace(suite.candidate, records=[run]), SideRuns(suite.baseline.name, system="none")
    alone = replace(suite, candidate=candidate, baseline=nothing, earlier=())
    gate = replace(gate, suites=[alone if other is suite else other for other in gate.suites])
    return next(context for context in contexts_of(gate, gate.candidate, CANDIDATE) if context.suite is alone)


def allowed(requirement: Requirement, baseline: float) -> float:
    """How far the metric may move. Under a floor or a ceiling, that is as far as the limit."""
    rule = requirement.rule
    if isinstance(rule, Comparison):
        return rule.allowed(baseline)
    assert isinstance(rule, Gate)
    return max(0.0, (((rule.max if requirement.worse > 0 else rule.min) or 0.0) - baseline) * requirement.worse)


def is_breached(requirement: Requirement, baseline: float, candidate: float) -> bool:
    return sequential.beyond((candidate - baseline) * requirement.worse, allowed(requirement, baseline))


@dataclass(frozen=True)
class Shift:
    """The evidence that one requirement's metric has moved."""

    movement: Movement
    breached: bool = False
    told: str = ""
    certain: str = ""  # why a breach cannot be noise
    quiet: str = ""  # why it is unlike noise
    if_unsure: str | None = None  # the command that brings more evidence
    if_drifted: str | None = None


def _breach(context: SuiteContext, requirement: Requirement, shift: Shift, p: float, at_worst: Verdict) -> Reason:
    rule, moved = requirement.rule, shift.movement
    assert isinstance(rule, Gate | Comparison) and moved.baseline is not None and moved.candidate is not None
    suspect = (p <= SUSPECT or shift.quiet) and not rule.by and rule.metric not in LATENCY
    level: Verdict = rule.on_noise or ("review" if suspect else "pass")
    if shift.certain or p <= sequential.ALPHA:
        code, level, why, command = "drift", "block", f" ({shift.certain or f'p = {p:.2g}'})", shift.if_drifted
    elif level == "pass":
        code, why, command = "noise", f", which noise can explain (p = {p:.2g})", None
    else:
        code, command = "unconfirmed", shift.if_unsure
        why = f"; it could be noise (p = {p:.2g})" + (f", but {shift.quiet}" if shift.quiet else "")
    message = (
        f"{requirement.name} {'rose' if requirement.worse > 0 else 'fell'} from {figure(moved.baseline)} to "
        f"{figure(moved.candidate)} {shift.told}, against {rule.limit}{why}"
    )
    level = min(level, at_worst, key=rank)
    return context.reason(code, requirement.subject, message, level, owners=requirement.owners, command=command)


def _evaluate_shift(context: SuiteContext, requirement: Requirement, shift: Shift) -> Evaluation:
    p = min(1.0, (1.0 if shift.movement.p_worse is None else shift.movement.p_worse) * context.family)
    doubts = context.uncalibrated(requirement.checks)
    reasons = [_breach(context, requirement, shift, p, "review" if doubts else "block")] if shift.breached else []
    reasons += (context.reason("uncalibrated_judge", c, why, need=need) for c, (why, need) in doubts.items())
    figures = shift.movement.model_dump(exclude={"agreement"})
    figures.update(kind="comparison", p_adjusted=p, note=reasons[0].code if reasons else "")
    return Evaluation(context.row(requirement, reasons, **figures), reasons)


def evaluate_limits(
    context: SuiteContext, test: Callable[[Requirement], Shift | Reason | None]
) -> Iterator[Evaluation]:
    """Every comparison, floor and ceiling. `test` gives a reason where the metric cannot be compared."""

    def evaluator(context: SuiteContext, requirement: Requirement) -> Evaluation:
        if isinstance(found := test(requirement), Shift):
            return _evaluate_shift(context, requirement, found)
        return Evaluation(reasons=[found] if found else [])

    limits = (item for item in context.requirements if item.kind in ("comparison", "gate") and item.cases)
    for requirement in {item.key: item for item in limits if not (item.anchor or item.groups)}.values():
        yield evaluate(context, requirement, evaluator)


def _with_metrics(suite: DriftedSuite, evaluations: Sequence[Evaluation]) -> DriftedSuite:
    """Of several rules on one metric, one that is breached gives its figures."""
    rows = [row for item in evaluations if (row := item.row) and row.kind == "comparison" and not row.slice]
    return suite.but(metrics={row.metric: row.movement() for row in sorted(rows, key=lambda row: bool(row.note))})


def decide(gate: GateInput, examinations: Sequence[Examination], records: int | None = None) -> DriftResult:
    """`records` is the size of the traffic, if that is what was examined."""
    evaluations = [evaluation for _, found in examinations for evaluation in found]
    rows = [evaluation.row for evaluation in evaluations if evaluation.row]
    found = [reason for evaluation in evaluations for reason in evaluation.reasons]
    # An approval is of a change, and here nothing has changed.
    found = [reason.but(need=None) if reason.need == APPROVE else with_way_forward(gate, reason) for reason in found]
    if not any(row.kind == "comparison" for row in rows) and all(reason.level == "pass" for reason in found):
        found.append(Reason(code="nothing_compared", level="refused", message="no check could be compared"))
    found = sorted({reason.message: reason for reason in found}.values(), key=lambda reason: -rank(reason.level))
    reasons = [reason for reason in found if reason.level != "pass"]
    return DriftResult(
        verdict=worst(reason.level for reason in reasons),
        reasons=reasons,
        notes=[reason for reason in found if reason.level == "pass"],
        rules=rows,
        suites=[_with_metrics(*examination) for examination in examinations],
        next_commands=list(dict.fromkeys(reason.command for reason in reasons if reason.command))[:3],
        revision=gate.candidate_name,
        commit=gate.candidate_commit,
        mode="rerun" if records is None else "traffic",
        paired=records is None,
        method=_PAIRED if records is None else _UNPAIRED,
        records=records,
    )
