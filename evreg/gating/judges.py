"""Whether a judge has earned the right to gate."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, NamedTuple

from evreg.gating.inputs import GateInput
from evreg.models.metrics import EPSILON
from evreg.models.policy import CalibrationBar, Policy
from evreg.models.suite import Judged

if TYPE_CHECKING:
    from evreg.models.judging import Calibration


def shortfalls(calibration: "Calibration", bar: CalibrationBar, now: datetime) -> list[str]:
    """Why a calibration does not meet the bar; empty if it does."""
    found = [
        f"only {count} labels of class {name}, and {bar.min_labels} are needed"
        for name, count in calibration.label_counts.items()
        if count < bar.min_labels
    ]
    if calibration.kappa is None or calibration.kappa < bar.min_kappa - EPSILON:
        kappa = "undefined" if calibration.kappa is None else f"{calibration.kappa:.2f}"
        found.append(f"kappa is {kappa}, and {bar.min_kappa:g} is needed")
    if calibration.false_pass is not None and calibration.false_pass > bar.max_false_pass + EPSILON:
        passes = "passes, or gives no verdict on," if calibration.errors else "passes"
        found.append(f"it {passes} {calibration.false_pass:.1%} of bad outputs, over {bar.max_false_pass:.0%}")
    if now - datetime.fromisoformat(calibration.created) > timedelta(days=bar.max_age_days):
        found.append(f"its calibration is more than {bar.max_age_days:g} days old")
    return found


def shortfalls_under(policies: Sequence[Policy], calibration: "Calibration", now: datetime) -> list[str]:
    bars = [policy.calibration for policy in policies] or [CalibrationBar()]
    return list(dict.fromkeys(problem for bar in bars for problem in shortfalls(calibration, bar, now)))


def agreement(calibration: "Calibration | None") -> str:
    if calibration is None:
        return "not calibrated"
    kappa = "undefined" if calibration.kappa is None else f"{calibration.kappa:.2f}"
    return f"kappa {kappa}, accuracy {calibration.accuracy:.1%} on {calibration.n} labels"


class CalibrationStatus(NamedTuple):
    agreement: str
    problem: str | None
    rubric: str  # its file within the project, if it has one
    is_due: bool  # whether calibrating now would be a first try, and not another roll of the dice
    has_qualified: bool  # on its own labels. Its blocks then stand, whatever other labels say


def status(
    gate: GateInput, judge: Judged, served: Collection[str], policies: Sequence[Policy], labels: Collection[str | None]
) -> CalibrationStatus:
    """`labels` are the hashes of either side's labels. Any others can disqualify a judge, but never qualify one."""
    calibrations = gate.calibrations.get(judge.hash, ())
    own = next((item for item in reversed(calibrations) if item.labels_hash in labels), None)
    shown, is_due, has_qualified = own, any(labels), False
    if own is None:
        problems = ["it was calibrated only on other labels" if calibrations else "it has no calibration"]
    elif served and own.served_models and not set(served) <= set(own.served_models):
        problems = [f"it was calibrated as {'+'.join(own.served_models)} but served as {'+'.join(served)}"]
    elif problems := shortfalls_under(policies, own, gate.now):
        has_only_expired = not shortfalls_under(policies, own, datetime.fromisoformat(own.created))
        is_due = has_only_expired or own.labels_hash != judge.labels_hash
    else:
        has_qualified = True
        if later := shortfalls_under(policies, calibrations[-1], gate.now):
            shown, is_due = calibrations[-1], False
            problems = [f"in a later calibration on other labels, {'; '.join(later)}"]
    if problems and not judge.rubric:
        problems.append("to calibrate it, move its rubric from the check into a file")
    rubric = judge.rubric.removeprefix(f"{gate.candidate.root}/")
    return CalibrationStatus(agreement(shown), "; ".join(problems) or None, rubric, is_due, has_qualified)
