"""The gate's verdict on one screen."""

from collections.abc import Iterator

from evreg.describe import count, some
from evreg.hashing import short
from evreg.models.suite import suite_label
from evreg.models.verdict import GateResult, Reason, RuleResult, SuiteResult
from evreg.render.escape import printable
from evreg.render.text import at_most, interval, number, share, styled, table
from evreg.render.verdict_summary import (
    MOST_CAUSES,
    approval_lines,
    case_list,
    cause_line,
    causes,
    heading,
    spending,
    worst_cases,
)

_MOST_RULES = 8
_MOST_NOTES = 2


def rule_name(rule: RuleResult) -> str:
    return rule.metric + (f" [{rule.slice}]" if rule.slice else "") + (f" vs {rule.against}" if rule.against else "")


def rule_counts(rule: RuleResult) -> str:
    counts = [f"{rule.improved} better, {rule.regressed} worse"] if rule.improved is not None else []
    extra = ((rule.errors, "errored"), (rule.uncertain, "uncertain"), (rule.left_out, "left out"))
    counts += [f"{cases} {word}" for cases, word in extra if cases]
    if rule.ruled_out is not None and rule.verdict == "pass" and rule.kind == "comparison":
        counts.append(f"samples rule out worse than {max(0.0, rule.ruled_out):.2g}")
    if rule.kind == "gate" and rule.note:
        counts.append(rule.note.replace("_", " ") if rule.candidate is None else rule.note)
    elif note := {"series_break": "series break", "unconfirmed": "not settled"}.get(rule.note):
        counts.append(note)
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


def _suite(result: GateResult, suite: SuiteResult, everything: bool) -> Iterator[str]:
    label = suite_label(suite.suite, suite.holdout)
    if not suite.candidate_run:
        return
    against = f" against {short(suite.baseline_run)}" if suite.baseline_run else ""
    yield ""
    yield f"{styled(printable(label), 'bold')}  {styled(f'run {short(suite.candidate_run)}{against}', 'dim')}"
    rules = [rule for rule in result.rules if rule.suite == label]
    # When the screen is full, the rules that hold give way.
    ordered = sorted(rules, key=lambda rule: (rule.verdict == "pass" or rule.advisory, bool(rule.slice)))
    room = None if everything else max(2, _MOST_RULES // len(result.suites))
    shown = [rule for rule in rules if any(rule is kept for kept in ordered[:room])] if room else rules
    header = ["", "rule", *map(printable, _names(result)), "change", "limit", "95% interval", "cases"]
    yield from table([header, *map(_row, shown)])
    if hidden := len(rules) - len(shown):
        yield styled(f"  and {count(hidden, 'more rule')}", "dim")
    listed = {
        "regressed": case_list(suite.regressed, None) if everything else "",
        "new and failing": case_list(suite.new_failures, None) if everything else case_list(suite.new_failures),
        "known failures": some(suite.known_failures, len(suite.known_failures) if everything else 5),
    }
    yield from (printable(f"  {title}: {cases}") for title, cases in listed.items() if cases)


def _names(result: GateResult) -> tuple[str, str]:
    """CI names commits in full, which is too long for a heading."""
    return (
        "base" if result.baseline == result.baseline_commit else result.baseline,
        "candidate" if result.candidate == result.candidate_commit else result.candidate,
    )


def _reason(reason: Reason, message: str) -> str:
    level = styled("cleared", "pass") if reason.cleared_by else styled(reason.level, reason.level)
    return f"  {level} {reason.code}: {printable(message)}"


def _summary(result: GateResult, everything: bool) -> Iterator[str]:
    groups = causes(result)
    if everything:
        yield from (_reason(reason, reason.message) for reason in result.reasons)
    else:
        yield from (_reason(group[0], cause_line(group)) for group in groups[:MOST_CAUSES])
        if rest := [group[0].code for group in groups[MOST_CAUSES:]]:
            yield f"  and also: {', '.join(dict.fromkeys(rest))}"
    if cases := worst_cases(result):
        yield printable(f"  Worst cases: {cases}")
    yield from (printable(f"  {line}") for line in approval_lines(result))
    if result.next_step:
        yield f"{styled('Next:', 'bold')} {printable(result.next_step)}"
    others = [command for command in result.next_commands if command != result.next_step]
    if others and result.next_step not in result.next_commands:
        yield styled(printable(f"  or by hand: {'; '.join(others[: None if everything else 2])}"), "dim")
    elif everything:
        yield from (printable(f"  {command}") for command in others)


def render_verdict(result: GateResult, *, everything: bool = False) -> str:
    baseline, candidate = _names(result)
    held = "empty" if any(note.code == "first_release" for note in result.notes) else result.baseline_commit[:8]
    pair = f"{candidate} ({result.candidate_commit[:8]}) against {baseline} ({held})"
    opening = "Dry run. Before any of the calls below, the gate says: " if result.plan else ""
    lines = [f"{opening}{styled(heading(result), result.verdict)}  {printable(pair)}", *_summary(result, everything)]
    for suite in result.suites:
        lines += _suite(result, suite, everything)
    notes = [printable(f"Note: {note.message}") for note in result.notes]
    lines += ["", *at_most(notes, None if everything else _MOST_NOTES)]
    if result.plan:
        from evreg.render.estimate import render_estimate

        return "\n".join([*lines, render_estimate(result.plan)])
    hint = "" if everything else " --all shows every reason, rule and case."
    return "\n".join([*lines, styled(spending(result) + hint, "dim")])
