"""The few lines of a verdict that matter, for a terminal and for a pull-request comment alike."""

from collections.abc import Sequence

from evreg.describe import count
from evreg.models.metrics import AMOUNTS
from evreg.models.suite import suite_label
from evreg.models.verdict import ERROR_CODES, CaseChange, GateResult, Reason, SuiteResult, rank

MOST_CAUSES = 2
_MOST_CASES = 5
_ALIKE = {"gate_failed": "regression", **dict.fromkeys(ERROR_CODES, "errors")}


def heading(result: GateResult) -> str:
    return result.verdict.upper() + (" (overridden)" if result.overridden else "")


def causes(result: GateResult) -> list[list[Reason]]:
    """The standing reasons, worst first. Those that tell of one cause, as several rules may, stay together."""
    groups: dict[tuple[object, ...], list[Reason]] = {}
    for reason in result.reasons:
        # Sampling ends at a worse stop, so what it left open is no cause.
        if not reason.cleared_by and (reason.code != "unconfirmed" or reason.level == result.verdict):
            code = _ALIKE.get(reason.code, reason.code)
            whose = reason.need and reason.need.side if reason.code == "missing_run" else None
            groups.setdefault((code, whose), []).append(reason)
    # A safety case says most, and a fall with its counts says more than a missed floor.
    first = ("safety_failed", "error_rate", "regression")
    ordered = [sorted(group, key=lambda item: (-rank(item.level), item.code not in first)) for group in groups.values()]
    return sorted(ordered, key=lambda group: (-rank(group[0].level), group[0].code != first[0]))


def cause_line(group: Sequence[Reason]) -> str:
    return group[0].message + (f" (and {len(group) - 1:,} more like it)" if len(group) > 1 else "")


def case_list(changes: Sequence[CaseChange], most: int | None = _MOST_CASES) -> str:
    by_case: dict[str, list[str]] = {}
    for change in changes:
        by_case.setdefault(change.id, []).append(change.metric)
    shown = [f"{case} ({', '.join(checks)})" for case, checks in list(by_case.items())[:most]]
    return ", ".join(shown) + (f" and {len(by_case) - len(shown):,} more" if len(shown) < len(by_case) else "")


def worst_cases(result: GateResult) -> str:
    """Of the first suite that stops the change. A case that scored lower does not explain a cost or a latency."""
    if (failing := {rule.metric for rule in result.rules if rule.verdict == result.verdict}) and failing <= {*AMOUNTS}:
        return ""
    stopping = [reason.suite for group in causes(result) for reason in group if reason.level != "refused"]
    suites = {suite_label(suite.suite, suite.holdout): suite for suite in result.suites if suite.regressed}
    return next((f"{case_list(suites[label].regressed)}" for label in stopping if label in suites), "")


def approval_lines(result: GateResult) -> list[str]:
    return [
        f"{'Override' if item.override else 'Approval'} by {item.signer}: {item.reason}"
        + ("" if item.counts else f" (does not count: {item.why_not})")
        for item in result.approvals
    ]


def _samples(suite: SuiteResult) -> int:
    """Two sides that share a run share its samples."""
    calls = suite.samples.values()
    return max(calls, default=0) if suite.candidate_run == suite.baseline_run else sum(calls)


def spending(result: GateResult) -> str:
    sampled = sum(map(_samples, result.suites))
    spent = "cost unknown" if result.spent is None else f"${result.spent:,.{2 if result.spent >= 0.1 else 4}f} spent"
    calls = result.calls
    said = f"{count(calls.made, 'call')} made, {calls.reused:,} reused, {spent if calls.made else 'nothing spent'}."
    return said + (f" The verdict rests on {count(sampled, 'extra sample')}." if sampled else "")
