"""Errors: first asked again, then put to the baseline, to tell a broken change from an outage (law 6)."""

from collections.abc import Mapping, Sequence
from typing import Any

from evreg.describe import some
from evreg.gating.attribution import in_ledger_order
from evreg.gating.context import Evaluation, SuiteContext
from evreg.gating.readings import Result
from evreg.gating.requirements import Requirement, max_error_rate
from evreg.models.metrics import EPSILON
from evreg.models.verdict import BASELINE, Need, Reason
from evreg.stats.columns import has_error

_ASKED_OF_BASELINE = 3


def _diagnosis(context: SuiteContext, errors: Mapping[str, Result], checks: Sequence[str]) -> tuple[str, Need]:
    """Whether the errors are `new`, an `outage` or the change's `own`, and what to try next."""
    records = [result.record for result in errors.values()]
    if new := [record for record in records if record.run.purpose != "retry"]:
        return "new", context.need("retry", run=new[0].id)
    last, theirs = max(records, key=in_ledger_order), context.look.baseline.results
    since = (result for case in errors for result in theirs.get(case, ()) if result.record.run.purpose != "rescore")
    asked = [result for result in since if in_ledger_order(result.record) > in_ledger_order(last)]
    probed = tuple((case, 1) for case in errors if case in theirs)[:_ASKED_OF_BASELINE]
    if probed and not asked and context.suite.baseline.can_run:
        return "own", context.need("sample", BASELINE, repeats=probed, checks=checks, follow_up=True, run=last.id)
    is_outage = any(has_error(result.sample, checks) for result in asked)
    return "outage" if is_outage else "own", context.need("retry", run=last.id)


def _kinds(errors: Mapping[str, Result]) -> str:
    return some(sorted({result.sample.error or "in a check" for result in errors.values()}))


def through_errors(
    context: SuiteContext, errors: Mapping[str, Result], checks: Sequence[str], subject: str, what: str, **more: Any
) -> Reason:
    """The reason for a requirement that would hold but for these errors."""
    kind, need = _diagnosis(context, errors, checks)
    named = f"errors ({_kinds(errors)})"
    code, words = {
        "new": ("errors", f"only through {named}"),
        "outage": ("errors", f"through {named} that {context.suite.baseline.name} has too, so this is an outage"),
        "own": ("errors_persist", f"through {named} that persisted after a retry"),
    }[kind]
    case, result = next(iter(errors.items()))
    return context.reason(code, subject, f"{what}, {words}", need=need, run=result.record.id, case=case, **more)


def evaluate_error_rate(context: SuiteContext, requirement: Requirement) -> Evaluation:
    pool, limit = context.look.candidate, max_error_rate(list(context.scope.policies.values()))
    (checks, edited), size = context.edits_for(requirement), len(requirement.cases)
    errors = pool.errors((case for case in requirement.cases if case not in edited), checks)
    if (rate := pool.error_count(errors, checks) / size) <= limit + EPSILON:
        return Evaluation()
    what = f"{len(errors):,} of {size:,} cases errored ({rate:.1%}), above the max_error_rate of {limit:.1%}"
    reason = through_errors(context, errors, checks, "errors", what, severity=rate)
    if _diagnosis(context, errors, checks)[0] != "outage":
        reason = reason.but(code="error_rate", level="block", message=f"{context.label}: {what} ({_kinds(errors)})")
    return Evaluation(reasons=[reason])
