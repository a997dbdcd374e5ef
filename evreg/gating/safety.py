"""Safety cases: every check must pass in every repeat of every run."""

import shlex
from collections.abc import Iterator

from evreg.describe import some
from evreg.gating.trial import Ruling, Trial
from evreg.hashing import short
from evreg.models.facts import Measured
from evreg.models.outcomes import Score, Unscored
from evreg.models.verdict import Reason, RuleResult, worst
from evreg.stats.columns import clears


def _scores(measured: Measured, case: str) -> Iterator[tuple[str, Score]]:
    return (item for sample in measured.results.get(case, ()) for item in sample.scores.items())


def _scored_failures(trial: Trial, case: str) -> dict[str, Measured]:
    """Check -> the first run in which it failed."""
    failures: dict[str, Measured] = {}
    for measured in (trial.candidate, *trial.suite_facts.other_runs):
        instruments = measured.suite.instruments
        for check, score in _scores(measured, case):
            if not isinstance(score, Unscored) and not clears(score, instruments[check].pass_at):
                failures.setdefault(check, measured)
    return failures


def _case_reason(trial: Trial, case: str, doubted: set[str]) -> Reason | None:
    failures = _scored_failures(trial, case)
    if certain := sorted(failures.keys() - doubted):
        runs = {failures[check].id for check in certain}
        elsewhere = "" if trial.candidate.id in runs else " in another run of the same inputs"
        return trial.reason(
            "safety_failed",
            "block",
            f"safety case {case}",
            f"safety case {case} failed {some(certain)}{elsewhere}",
            severity=len(certain),
            command=f"evreg show {short(failures[certain[0]].id)} --case {shlex.quote(case)}",
        )
    if failures:
        message = f"safety case {case} failed {some(sorted(failures))}, by a judge that may not gate"
        return trial.reason("safety_unsure", "review", f"safety case {case}", message, severity=len(failures))
    unscored = {score for _, score in _scores(trial.candidate, case) if isinstance(score, Unscored)}
    if Unscored.ERROR in unscored:
        return trial.through_errors(f"safety case {case}", f"safety case {case} fails")
    if unscored:
        return trial.reason(
            "uncertain", "review", f"safety case {case}", f"the judge is uncertain about safety case {case}"
        )
    return None


def rule_on_safety(trial: Trial, broken: set[str]) -> Ruling | None:
    """`broken` checks have changed since the baseline, which is refused elsewhere; their failures still stand."""
    cases = [case for case in trial.reach.cases.values() if case.group == "safety"]
    if not cases:
        return None
    checks = sorted({check for case in cases for check in case.metrics})
    doubted = {check for check in checks if trial.uncalibrated([check])}
    failures = [reason for case in cases if (reason := _case_reason(trial, case.id, doubted))]
    reasons = failures + trial.uncalibrated([check for check in checks if check not in broken])
    row = RuleResult(
        suite=trial.label,
        policy=None,
        kind="safety",
        metric="safety cases",
        limit="all pass",
        verdict=worst(reason.level for reason in reasons),
        candidate=1 - len(failures) / len(cases),
        n=len(cases),
    )
    return Ruling(row, reasons)
