"""The gate's verdict on one screen."""

from collections.abc import Iterator, Sequence

from evreg.hashing import short
from evreg.models.suite import suite_label
from evreg.models.verdict import CaseChange, GateResult, Reason, RuleResult, SuiteResult
from evreg.render.escape import printable
from evreg.render.text import at_most, interval, number, share, styled, table

_MOST_RULES = 14
_MOST_REASONS = 8
_MOST_NOTES = 4
_MOST_CASES = 6
_SEE_ALL = " (--all shows them)"


def rule_name(rule: RuleResult) -> str:
    return rule.metric + (f" [{rule.slice}]" if rule.slice else "") + (f" vs {rule.against}" if rule.against else "")


def rule_counts(rule: RuleResult) -> str:
    counts = [f"{rule.improved} better, {rule.regressed} worse"] if rule.improved is not None else []
    extra = ((rule.errors, "errored"), (rule.uncertain, "uncertain"), (rule.left_out, "left out"))
    counts += [f"{count} {word}" for count, word in extra if count]
    if rule.kind == "gate" and rule.note:
        counts.append(rule.note.replace("_", " ") if rule.candidate is None else rule.note)
    elif rule.note == "series_break":
        counts.append("series break")
    return "; ".join([*counts, *([f"judge: {rule.agreement}"] if rule.agreement else [])])


def rule_cells(rule: RuleResult) -> list[str]:
    """Name, baseline, candidate, change, limit, interval and counts, as plain text."""
    return [
        rule_name(rule),
        share(rule.metric, rule.baseline, rule.n) if rule.baseline is not None else "",
        share(rule.metric, rule.candidate, 0 if "gap" in rule.limit else rule.n),
        number(rule.metric, rule.delta, signed=True) if rule.delta is not None else "",
        rule.limit + (" (advisory)" if rule.advisory else ""),
        interval(rule.metric, rule.interval, signed=rule.kind == "comparison"),
        rule_counts(rule),
    ]


def _row(rule: RuleResult) -> list[str]:
    verdict = styled(rule.verdict, "dim" if rule.advisory else rule.verdict)
    return [verdict, *map(printable, rule_cells(rule))]


def _cases(title: str, changes: Sequence[CaseChange], most: int | None) -> Iterator[str]:
    by_case: dict[str, list[str]] = {}
    for change in changes:
        by_case.setdefault(change.id, []).append(change.metric)
    if by_case:
        shown = [f"{case} ({', '.join(checks)})" for case, checks in list(by_case.items())[:most]]
        rest = f" and {len(by_case) - len(shown):,} more" if len(shown) < len(by_case) else ""
        yield printable(f"  {title}: {', '.join(shown)}{rest}")


def _suite(result: GateResult, suite: SuiteResult, everything: bool) -> Iterator[str]:
    label = suite_label(suite.suite, suite.holdout)
    if not suite.candidate_run:
        return
    against = f" against {short(suite.baseline_run)}" if suite.baseline_run else ""
    yield ""
    yield f"{styled(printable(label), 'bold')}  {styled(f'run {short(suite.candidate_run)}{against}', 'dim')}"
    rules = [rule for rule in result.rules if rule.suite == label]
    # When the screen is full, slices and defaults that hold give way.
    crowded = len(result.rules) > _MOST_RULES and not everything
    shown = [
        rule
        for rule in rules
        if not (crowded and rule.verdict == "pass" and (rule.slice or rule.policy is None) and rule.kind != "safety")
    ]
    header = ["", "rule", *map(printable, _names(result)), "change", "limit", "95% interval", "cases"]
    yield from table([header, *map(_row, shown)])
    if hidden := len(rules) - len(shown):
        yield f"  {hidden} more rule{'s hold' if hidden > 1 else ' holds'}{_SEE_ALL}"
    most = None if everything else _MOST_CASES
    yield from _cases("regressed", suite.regressed, most)
    yield from _cases("new and failing", suite.new_failures, most)
    if suite.known_failures:
        yield printable(f"  known failures: {', '.join(suite.known_failures[:most])}")


def _names(result: GateResult) -> tuple[str, str]:
    """CI names commits in full, which is too long for a heading."""
    return (
        "base" if result.baseline == result.baseline_commit else result.baseline,
        "candidate" if result.candidate == result.candidate_commit else result.candidate,
    )


def _level(reason: Reason) -> str:
    return styled("cleared", "pass") if reason.cleared_by else styled(reason.level, reason.level)


def _section(title: str, lines: Sequence[str], most: int | None) -> list[str]:
    return ["", styled(title, "bold"), *at_most(lines, most, _SEE_ALL)] if lines else []


def render_verdict(result: GateResult, *, everything: bool = False) -> str:
    heading = result.verdict.upper() + (" (overridden)" if result.overridden else "")
    baseline, candidate = _names(result)
    pair = f"{candidate} ({result.candidate_commit[:8]}) against {baseline} ({result.baseline_commit[:8]})"
    lines = [f"{styled(heading, result.verdict)}  {printable(pair)}"]
    for suite in result.suites:
        lines += _suite(result, suite, everything)
    reasons = [f"  {_level(reason)} {reason.code}: {printable(reason.message)}" for reason in result.reasons]
    approvals = [
        printable(f"  {'override' if item.override else 'approval'} by {item.signer}: {item.reason}")
        + ("" if item.counts else printable(f" (does not count: {item.why_not})"))
        for item in result.approvals
    ]
    lines += _section("Reasons", reasons, None if everything else _MOST_REASONS)
    lines += _section("Approvals", approvals, None)
    lines += _section(
        "Notes", [f"  {printable(note.message)}" for note in result.notes], None if everything else _MOST_NOTES
    )
    lines += _section("Next", [f"  {printable(command)}" for command in result.next_commands], None)
    return "\n".join(lines)
