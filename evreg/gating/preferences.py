"""Floors on the win rate that `evreg prefer` records."""

from typing import TYPE_CHECKING, Any

from evreg.gating import judges
from evreg.gating.context import Evaluation, SuiteContext
from evreg.gating.requirements import Requirement
from evreg.models.metrics import EPSILON
from evreg.models.policy import PreferenceRule
from evreg.models.suite import Judged
from evreg.models.verdict import Reason

if TYPE_CHECKING:
    from evreg.models.judging import Preference


def _reason(
    context: SuiteContext, requirement: Requirement, found: "Preference | None", defined: list[Judged]
) -> Reason | None:
    rule, subject = requirement.rule, requirement.subject
    assert isinstance(rule, PreferenceRule)
    prefer, owners = context.need("prefer", rubric=rule.rubric), context.owners(requirement)
    if found is None:
        message = f"no {requirement.metric} is recorded"
        return context.reason("missing_preference", subject, message, owners=owners, need=prefer)
    short_by = max(0.0, rule.min - found.win_rate)
    more: dict[str, Any] = {"owners": owners, "severity": short_by}
    policies, labels = list(context.scope.policies.values()), {judge.labels_hash for judge in defined}
    status = judges.status(context.gate, found.judge, found.served_models, policies, labels)
    could_hold = short_by <= (found.errors + found.uncertain) / found.n + EPSILON
    if status.problem and (could_hold or not status.has_qualified):
        need = context.need("calibrate", rubric=status.rubric, afresh=status.is_due)
        message = f"the judge of {rule.rubric} may not gate: {status.problem}"
        return context.reason("uncalibrated_judge", subject, message, need=need, **more)
    if short_by <= EPSILON:
        return None
    told = f"the {requirement.metric} is {found.win_rate:.4g} and fails {rule.limit}"
    if could_hold:
        again = prefer if found.errors > context.timeline().health * found.n + EPSILON else None
        return context.reason("uncertain", subject, f"{told}, unless unscored pairs are wins", need=again, **more)
    return context.reason("gate_failed", subject, told, **more)


def evaluate_preference(context: SuiteContext, requirement: Requirement) -> Evaluation:
    rule, gate, look = requirement.rule, context.gate, context.look
    assert isinstance(rule, PreferenceRule)
    if not look.baseline.records or context.suite.candidate.system == context.suite.baseline.system:
        return Evaluation()  # there are no two answers to choose between
    defined = list(filter(None, (side.preference_judges.get(rule.rubric) for side in (gate.candidate, gate.baseline))))
    # As with a card's run: the first healthy one by the committed rubric and judge. Failing that, the latest.
    recorded = [item for item in context.suite.preferences if defined and item.judge.hash == defined[0].hash]
    counted = {record.id for record in look.candidate.records}  # as CI's run is, and not a laptop's beside it
    recorded = [item for item in recorded if item.candidate_run in counted] or recorded
    healthy = [item for item in recorded if item.errors <= context.timeline().health * item.n + EPSILON]
    found = next(iter(healthy or reversed(recorded)), None)
    reasons = list(filter(None, [_reason(context, requirement, found, defined)]))
    calibrations = gate.calibrations.get(found.judge.hash, ()) if found else ()
    figures = {"candidate": found.win_rate, "interval": found.interval, "n": found.n} if found else {}
    agreement = judges.agreement(calibrations[-1] if calibrations else None)
    return Evaluation(context.row(requirement, reasons, agreement=agreement, **figures), reasons)
