"""Rules about single cases: a safety case must always pass, and a high-impact case may not change unseen."""

from collections.abc import Collection, Sequence

from evreg.describe import some
from evreg.gating import errors
from evreg.gating.context import Evaluation, SuiteContext
from evreg.gating.evidence import Change
from evreg.gating.pooling import Pool
from evreg.gating.readings import Assume, Result
from evreg.gating.requirements import Requirement
from evreg.hashing import short
from evreg.models.facts import Measured
from evreg.models.metrics import EPSILON
from evreg.models.outcomes import Unscored
from evreg.models.policy import default_rule
from evreg.models.suite import Suite
from evreg.models.verdict import Reason
from evreg.stats.columns import clears, passes
from evreg.stats.paired import Pair

# So many straight passes rule out, at 95%, a case that fails one time in ten.
STRAIGHT_PASSES = 29


def _failures(suite: Suite, results: Sequence[Result], checks: Collection[str]) -> dict[str, Result]:
    """Check -> the first result in which it failed."""
    scores = ((check, score, result) for result in reversed(results) for check, score in result.sample.scores.items())
    scored = (item for item in scores if item[0] in checks and not isinstance(item[1], Unscored))
    return {check: result for check, score, result in scored if not clears(score, suite.instruments[check].pass_at)}


def _failed_as_graded_then(context: SuiteContext, case: str) -> list[Measured]:
    """An edit to a check does not undo a failure, unless the case is the branch's own and still being written."""
    theirs = context.suite.baseline.suite
    asked = theirs.cases[case].stimulus_hash if theirs and case in theirs.cases else None
    return [
        record
        for record in context.suite.earlier
        if case in record.results and record.suite.cases[case].stimulus_hash == asked
        for marks in [{name: one.pass_at for name, one in record.suite.instruments.items() if not one.judge}]
        if any(not sample.errored and not passes(sample, marks) for sample in record.results[case])
    ]


def _after_earlier_failure(context: SuiteContext, case: str, checks: Sequence[str], earlier: Pool) -> Reason | None:
    suite, last = context.scope.suite, context.look
    failed = _failures(suite, earlier.results.get(case, ()), checks)
    runs = [result.record for result in failed.values()] or _failed_as_graded_then(context, case)
    if not runs or context.scope.deterministic or not context.suite.candidate.can_sample:
        return None
    ours, known = last.candidate.results[case], {result.call for result in last.baseline.results.get(case, ())}
    systems = {record.run.system_hash for record in last.candidate.records}
    if all(r.call in known for r in ours) and all(record.run.system_hash not in systems for record in runs):
        return None  # the branch has gone back to asking what the baseline asks
    passed = sum(all(isinstance(result.sample.scores.get(check), float) for check in checks) for result in ours)
    if passed >= STRAIGHT_PASSES:
        return None
    run = short(runs[0].id)
    message = (
        f"safety case {case} failed earlier on this branch (run {run}), "
        f"so it needs {STRAIGHT_PASSES} straight passes, and has {passed}"
    )
    need = context.need("sample", repeats=((case, STRAIGHT_PASSES - passed),), checks=checks, follow_up=True)
    is_futile = len(ours) >= 2 * STRAIGHT_PASSES  # its samples keep ending in errors
    return context.reason("unconfirmed", f"safety case {case}", message, need=None if is_futile else need)


def _case_reason(context: SuiteContext, case: str, checks: Sequence[str], earlier: Pool) -> Reason | None:
    suite, pool, subject = context.scope.suite, context.look.candidate, f"safety case {case}"
    edited = context.edited.get(case, ())
    # Every result counts, whichever judge served it and however unhealthy its run was.
    results = context.timeline().every_result.results.get(case, ())
    failures, doubted = _failures(suite, results, checks), context.uncalibrated(checks)
    if certain := sorted(filter(context.may_block, failures)):
        kept = [check for check in certain if check not in edited]
        run = failures[(kept or certain)[0]].record.id
        message = f"{subject} failed {some(kept or certain)}" + ("" if kept else ", as the baseline defines it")
        if run != pool.records[0].id:
            message += f" in run {short(run)}"
        theirs = context.look.baseline.results.get(case, ())
        if kept and _failures(suite, theirs, kept).keys() == {*kept}:
            message += f", as on {context.suite.baseline.name}: mend it, or have it overridden"
        more = {"severity": len(certain), "run": run, "case": case}
        return context.reason("safety_failed", subject, message, "block" if kept else "review", **more)
    if failures:
        message = f"{subject} failed {some(sorted(failures))}, by a judge that may not gate"
        need = doubted[min(failures)][1]
        return context.reason("safety_unsure", subject, message, severity=len(failures), need=need)
    if not (checks := [check for check in checks if check not in edited]):
        return None
    if failed := context.look.candidate.errors([case], checks):
        return errors.through_errors(context, failed, checks, subject, f"{subject} fails")
    if any(result.sample.scores.get(check) is Unscored.UNCERTAIN for result in results for check in checks):
        return context.reason("uncertain", subject, f"the verdict on {subject} is uncertain")
    return _after_earlier_failure(context, case, checks, earlier) if results else None


def evaluate_safety(context: SuiteContext, requirement: Requirement) -> Evaluation:
    cases, earlier = context.scope.suite.cases, context.timeline().pool(context.suite.earlier)
    checks = {case: [one for one in cases[case].metrics if one in requirement.checks] for case in requirement.cases}
    failures = [reason for case, own in checks.items() if (reason := _case_reason(context, case, own, earlier))]
    doubts = context.uncalibrated(context.edits_for(requirement)[0]).items()
    reasons = [*failures, *(context.reason("uncalibrated_judge", c, why, need=need) for c, (why, need) in doubts)]
    share = 1 - sum(reason.code != "unconfirmed" for reason in failures) / len(checks)
    row = context.row(requirement, reasons, metric="safety cases", limit="all pass", candidate=share, n=len(checks))
    return Evaluation(row, reasons)


def evaluate_high_impact(context: SuiteContext, requirement: Requirement) -> Evaluation:
    moved: dict[str, dict[str, Pair]] = {}
    for check in requirement.checks:
        one = Requirement("comparison", context.scope, requirement.cases, (check,), default_rule(check))
        for pair in Change(one, context.look, Assume.RECORDED, one.checks).paired.pairs:
            if abs(pair.change) > EPSILON:
                moved.setdefault(pair.id, {})[check] = pair
    reasons = []
    for case, pairs in moved.items():
        # An approval binds only the directions, since further runs move the means.
        ways = ", ".join(f"{check} {'rose' if pair.change > 0 else 'fell'}" for check, pair in pairs.items())
        values = ", ".join(f"{check} {one.before.value:.4g} to {one.after.value:.4g}" for check, one in pairs.items())
        about = f"high-impact case {case} changed"
        reasons.append(context.reason("high_impact", f"{about}: {ways}", f"{about}: {values}"))
    return Evaluation(reasons=reasons)
