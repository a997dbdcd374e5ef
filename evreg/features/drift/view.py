"""The verdict on drift."""

from collections.abc import Iterator

from evreg.features.drift.result import DriftedSuite, DriftResult
from evreg.hashing import short
from evreg.models.suite import suite_label
from evreg.render.escape import printable
from evreg.render.text import at_most, interval, number, styled, table
from evreg.render.verdict import rule_counts, rule_name

_MOST = 8


def _compared(result: DriftResult, suite: DriftedSuite) -> str:
    first = short(suite.baseline_run or "")
    if not suite.candidate_run:
        return f"{result.records or 0:,} records against run {first}"
    when = (suite.candidate_created or "")[:16].replace("T", " ")
    others = f" and {len(suite.runs) - 2} more" if len(suite.runs) > 2 else ""
    return f"run {short(suite.candidate_run)} of {when} UTC against {first}{others}"


def _suite(result: DriftResult, suite: DriftedSuite, most: int | None) -> Iterator[str]:
    label = suite_label(suite.suite, suite.holdout)
    yield from ("", f"{styled(printable(label), 'bold')}  {styled(printable(_compared(result, suite)), 'dim')}")
    rules = [rule for rule in result.rules if rule.suite == label]
    crowded = most is not None and len(rules) > 2 * most
    shown = [rule for rule in rules if not (crowded and rule.slice and rule.verdict == "pass")]
    sides = ("earlier", "newest") if result.paired else ("suite", "traffic")
    rows = [
        [
            styled(rule.verdict, "dim" if rule.advisory else rule.verdict),
            printable(rule_name(rule)),
            "" if rule.baseline is None else number(rule.metric, rule.baseline),
            number(rule.metric, rule.candidate),
            "" if rule.delta is None else number(rule.metric, rule.delta, signed=True),
            rule.limit + (" (advisory)" if rule.advisory else ""),
            interval(rule.metric, rule.interval, signed=True),
            f"{rule.n:,}",
            printable(rule_counts(rule)),
        ]
        for rule in shown
    ]
    yield from table([["", "rule", *sides, "change", "limit", "95% interval", "n", "cases"], *rows])
    if len(shown) < len(rules):
        yield f"  {len(rules) - len(shown)} more slices hold (--all shows them)"
    if listed := suite.regressed[:most]:
        rest = f" and {len(suite.regressed) - len(listed):,} more" if len(listed) < len(suite.regressed) else ""
        yield printable(f"  worse than in the first run: {', '.join(listed)}{rest}")
    yield from (printable(f"  not scored: {check} ({why})") for check, why in suite.not_scored.items())


def render_drift(result: DriftResult, *, everything: bool = False) -> str:
    most = None if everything else _MOST
    subject = f"{'re-runs of' if result.paired else 'live traffic against'} {result.revision} ({result.commit[:8]})"
    lines = [f"{styled(result.verdict.upper(), result.verdict)}  {printable(subject)}", result.method]
    lines += (line for suite in result.suites if suite.baseline_run for line in _suite(result, suite, most))
    sections = {
        "Reasons": [
            f"  {styled(item.level, item.level)} {item.code}: {printable(item.message)}" for item in result.reasons
        ],
        "Notes": [f"  {printable(note.message)}" for note in result.notes],
        "Next": [f"  {printable(command)}" for command in result.next_commands],
    }
    for title, section in sections.items():
        lines += ["", styled(title, "bold"), *at_most(section, most, " (--all shows them)")] if section else []
    return "\n".join(lines)
