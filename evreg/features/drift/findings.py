"""Drift is the gate with other sides: the same requirements, and its own test of whether a metric has moved."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from evreg.describe import figure
from evreg.features.drift.result import DriftedSuite, DriftResult
from evreg.gating.context import Evaluation, SuiteContext
from evreg.gating.decision import evaluate
from evreg.gating.inputs import GateInput
from evreg.gating.needs import with_way_forward
from evreg.gating.requirements import Requirement
from evreg.models.metrics import LATENCY
from evreg.models.policy import Comparison, Gate
from evreg.models.verdict import Movement, Reason, Verdict, rank, worst
from evreg.stats import sequential

# Short of significance, yet too unlikely to wave through. Nobody is waiting to confirm a scheduled job,
# so a breach with weaker evidence than this passes, and later runs add to that evidence.
SUSPECT = 0.1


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


def evaluate_shift(context: SuiteContext, requirement: Requirement, shift: Shift) -> Evaluation:
    p = min(1.0, (1.0 if shift.movement.p_worse is None else shift.movement.p_worse) * context.family)
    doubts = context.uncalibrated(requirement.checks)
    reasons = [_breach(context, requirement, shift, p, "review" if doubts else "block")] if shift.breached else []
    reasons += (context.reason("uncalibrated_judge", c, why, need=need) for c, (why, need) in doubts.items())
    figures = shift.movement.model_dump(exclude={"agreement"})
    row = context.row(
        requirement, reasons, **figures, kind="comparison", p_adjusted=p, note=reasons[0].code if reasons else ""
    )
    return Evaluation(row, reasons)


@dataclass
class Examination:
    """What was found in one suite."""

    suite: DriftedSuite
    evaluations: list[Evaluation] = field(default_factory=list)


def evaluate_limits(
    context: SuiteContext, test: Callable[[Requirement], Shift | Reason | None]
) -> Iterator[Evaluation]:
    """Every comparison, floor and ceiling. `test` gives a reason where the metric cannot be compared."""

    def evaluator(context: SuiteContext, requirement: Requirement) -> Evaluation:
        found = test(requirement)
        return (
            evaluate_shift(context, requirement, found)
            if isinstance(found, Shift)
            else Evaluation(reasons=[found] if found else [])
        )

    limits = (item for item in context.requirements if item.kind in ("comparison", "gate") and item.cases)
    for requirement in {item.key: item for item in limits if not (item.anchor or item.groups)}.values():
        yield evaluate(context, requirement, evaluator)


def whole_suite_movements(evaluations: Sequence[Evaluation]) -> dict[str, Movement]:
    rows = sorted(
        (item.row for item in evaluations if item.row and item.row.kind == "comparison"), key=lambda row: bool(row.note)
    )
    return {row.metric: row.movement() for row in rows if not row.slice}


def decide(gate: GateInput, examinations: Sequence[Examination], **about: Any) -> DriftResult:
    evaluations = [evaluation for examination in examinations for evaluation in examination.evaluations]
    rows = [evaluation.row for evaluation in evaluations if evaluation.row]
    found = [with_way_forward(gate, reason) for evaluation in evaluations for reason in evaluation.reasons]
    if not any(row.kind == "comparison" for row in rows) and all(reason.level == "pass" for reason in found):
        found.append(Reason(code="nothing_compared", level="refused", message="no check could be compared"))
    found = sorted({reason.message: reason for reason in found}.values(), key=lambda reason: -rank(reason.level))
    reasons = [reason for reason in found if reason.level != "pass"]
    # An approval is of a change, and here nothing has changed.
    commands = (reason.command for reason in reasons if not (reason.need and reason.need.kind == "approve"))
    return DriftResult(
        verdict=worst(reason.level for reason in reasons),
        reasons=reasons,
        notes=[reason for reason in found if reason.level == "pass"],
        rules=rows,
        suites=[examination.suite for examination in examinations],
        next_commands=list(dict.fromkeys(filter(None, commands)))[:3],
        revision=gate.candidate_name,
        commit=gate.candidate_commit,
        **about,
    )
