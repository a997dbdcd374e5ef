"""Errors: first asked again, then put to the baseline, to tell a broken change from an outage (law 6)."""

from collections.abc import Collection, Mapping, Sequence
from itertools import filterfalse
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


def _telling_cases(errors: Collection[str], before: Mapping[str, Sequence[Result]], checks: Sequence[str]) -> list[str]:
    """Those on which an error of the baseline would show an outage: best of all, the errored ones that it answered."""
    answered = [case for case, results in before.items() if not all(has_error(r.sample, checks) for r in results)]
    return [case for case in answered if case in errors] or [case for case in errors if before.get(case)] or answered


def _diagnosis(context: SuiteContext, errors: Mapping[str, Result], checks: Sequence[str]) -> tuple[str, Need]:
    """Whether the errors are `new`, an `outage`, the change's `own` or `unexplained`, and what to try next."""
    records, baseline = [result.record for result in errors.values()], context.suite.baseline
    if new := [record for record in records if record.run.purpose != "retry"]:
        return "new", context.need("retry", run=new[0].id)
    last, theirs = max(records, key=in_ledger_order), context.look.baseline.results

    def is_later(result: Result) -> bool:
        return result.record.run.purpose != "rescore" and in_ledger_order(result.record) > in_ledger_order(last)

    before = {case: list(filterfalse(is_later, results)) for case, results in theirs.items()}
    cases, again = _telling_cases(errors, before, checks) or [*theirs], context.need("retry", run=last.id)
    if asked := [result for case in cases for result in theirs[case] if is_later(result)]:
        return "outage" if any(has_error(result.sample, checks) for result in asked) else "own", again
    if baseline.imported or not cases:
        return "own", again
    if not baseline.can_run:
        return "unexplained", again
    probed = tuple((case, 1) for case in cases[:_ASKED_OF_BASELINE])
    return "own", context.need("sample", BASELINE, repeats=probed, checks=checks, follow_up=True, run=last.id)


def _kinds(errors: Mapping[str, Result]) -> str:
    return some(sorted({result.sample.error or "in a check" for result in errors.values()}))


def _reason(
    context: SuiteContext, errors: Mapping[str, Result], kind: str, need: Need, subject: str, what: str, **more: Any
) -> Reason:
    named, baseline = f"errors ({_kinds(errors)})", context.suite.baseline.name
    code, words = {
        "new": ("errors", f"only through {named}"),
        "outage": ("errors", f"through {named} that {baseline} has too, so this is an outage"),
        "unexplained": (
            "errors",
            f"through {named} that persisted, and {baseline} cannot be run to rule out an outage",
        ),
        "own": ("errors_persist", f"through {named} that persisted after a retry"),
    }[kind]
    case, result = next(iter(errors.items()))
    return context.reason(code, subject, f"{what}, {words}", need=need, run=result.record.id, case=case, **more)


def through_errors(
    context: SuiteContext, errors: Mapping[str, Result], checks: Sequence[str], subject: str, what: str, **more: Any
) -> Reason:
    """The reason for a requirement that would hold but for these errors."""
    return _reason(context, errors, *_diagnosis(context, errors, checks), subject, what, **more)


def evaluate_error_rate(context: SuiteContext, requirement: Requirement) -> Evaluation:
    pool, limit = context.look.candidate, max_error_rate(list(context.scope.policies.values()))
    (checks, edited), size = context.edits_for(requirement), len(requirement.cases)
    errors = pool.errors((case for case in requirement.cases if case not in edited), checks)
    if (rate := pool.error_count(errors, checks) / size) <= limit + EPSILON:
        return Evaluation()
    what = f"{len(errors):,} of {size:,} cases errored ({rate:.1%}), above the max_error_rate of {limit:.1%}"
    kind, need = _diagnosis(context, errors, checks)
    reason = _reason(context, errors, kind, need, "errors", what, severity=rate)
    if kind in ("new", "own"):
        reason = reason.but(code="error_rate", level="block", message=f"{context.label}: {what} ({_kinds(errors)})")
    return Evaluation(reasons=[reason])
