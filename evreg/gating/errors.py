"""Errors: first asked again, then put to the baseline, to tell a broken change from an outage."""

from collections.abc import Iterable, Sequence
from typing import Any

from evreg.gating.context import Evaluation, SuiteContext
from evreg.gating.pooling import Result
from evreg.gating.readings import Assume, read
from evreg.gating.requirements import Requirement, max_error_rate
from evreg.gating.timeline import in_ledger_order
from evreg.models.metrics import EPSILON
from evreg.models.verdict import BASELINE, Reason
from evreg.stats.columns import has_error
from evreg.stats.summary import value_of

_ASKED_OF_BASELINE = 3


def errored(context: SuiteContext, cases: Iterable[str], checks: Sequence[str]) -> dict[str, Result]:
    counted = context.timeline().last.candidate.counted(checks)
    return {case: result for case in cases for result in counted.get(case, ()) if has_error(result.sample, checks)}


def through_errors(
    context: SuiteContext, errors: dict[str, Result], checks: Sequence[str], subject: str, what: str, **more: Any
) -> Reason:
    """The reason for a requirement that would hold but for these errors."""
    last = max((result.record for result in errors.values()), key=in_ledger_order)
    retry = context.need("retry", run=last.id)
    if first := next((result.record for result in errors.values() if result.record.run.purpose != "retry"), None):
        need = context.need("retry", run=first.id)
        return context.reason("errors", "refused", subject, f"{what}, only through errors", need=need, **more)
    theirs = context.timeline().last.baseline.results
    asked = [
        result
        for case in errors
        for result in theirs.get(case, ())
        if in_ledger_order(result.record) > in_ledger_order(last) and result.record.run.purpose != "rescore"
    ]
    if any(has_error(result.sample, checks) for result in asked):
        message = f"{what}, through errors that {context.suite.baseline.name} has too: this is an outage"
        return context.reason("errors", "refused", subject, message, need=retry, **more)
    probed = tuple((case, 1) for case in errors if case in theirs)[:_ASKED_OF_BASELINE]
    if probed and not asked and context.suite.baseline.can_sample:
        retry = context.need("sample", BASELINE, repeats=probed, checks=checks, follow_up=True, run=last.id)
    message = f"{what}, through errors that persisted after a retry"
    return context.reason("errors_persist", "block", subject, message, need=retry, **more)


def evaluate_error_rate(context: SuiteContext, requirement: Requirement) -> Evaluation:
    limit = max_error_rate(list(context.scope.policies.values()))
    checks, edited = context.edits_for(requirement)
    errors = errored(context, (case for case in requirement.cases if case not in edited), checks)
    if not errors:
        return Evaluation()
    counted = context.timeline().last.candidate.counted(checks)
    cells = read("error_rate", {case: counted[case] for case in errors}, dict.fromkeys(checks, 1.0), Assume.RECORDED)
    rate = (value_of("error_rate", cells.values()) or 0.0) * len(cells) / len(requirement.cases)
    if rate <= limit + EPSILON:
        return Evaluation()
    share = f"{len(errors):,} of {len(requirement.cases):,} cases errored ({rate:.1%})"
    what = f"{share}, above the max_error_rate of {limit:.1%}"
    reason = through_errors(context, errors, checks, "errors", what, severity=rate)
    if "outage" not in reason.message:
        reason = context.reason("error_rate", "block", "errors", what, severity=rate, need=reason.need)
    return Evaluation(reasons=[reason])
