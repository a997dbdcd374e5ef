"""Whether a judge has earned the right to gate."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from evreg.models.facts import Facts
from evreg.models.judging import Calibration
from evreg.models.metrics import EPSILON
from evreg.models.policy import CalibrationBar, Policy
from evreg.models.suite import Judged


def shortfalls(calibration: Calibration, bar: CalibrationBar, now: datetime) -> list[str]:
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
        found.append(f"it passes {calibration.false_pass:.1%} of bad outputs, over {bar.max_false_pass:.0%}")
    if now - datetime.fromisoformat(calibration.created) > timedelta(days=bar.max_age_days):
        found.append(f"its calibration is more than {bar.max_age_days:g} days old")
    return found


def agreement(calibration: Calibration | None) -> str:
    if calibration is None:
        return "not calibrated"
    kappa = "undefined" if calibration.kappa is None else f"{calibration.kappa:.2f}"
    return f"kappa {kappa}, accuracy {calibration.accuracy:.1%} on {calibration.n} labels"


@dataclass(frozen=True)
class Standing:
    agreement: str
    problem: str | None
    command: str


def standing(
    facts: Facts, judge: Judged, served: Sequence[str], policies: Sequence[Policy], labels: Collection[str | None]
) -> Standing:
    """`labels` are the hashes of either side's labels; a calibration on any others says nothing."""
    calibrations = facts.calibrations.get(judge.hash, ())
    newest = calibrations[-1] if calibrations else None
    if newest is None:
        problems = ["it has no calibration"]
    elif newest.labels_hash not in labels:
        problems = ["its newest calibration used other labels"]
    elif served and newest.served_models and not set(served) <= set(newest.served_models):
        problems = [f"it was calibrated as {'+'.join(newest.served_models)} but served as {'+'.join(served)}"]
    else:
        bars = [policy.calibration for policy in policies] or [CalibrationBar()]
        problems = list(dict.fromkeys(problem for bar in bars for problem in shortfalls(newest, bar, facts.now)))
    rubric = judge.rubric.removeprefix(f"{facts.candidate.root}/")
    return Standing(agreement(newest), "; ".join(problems) or None, f"evreg calibrate {rubric}")
