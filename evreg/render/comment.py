"""The gate's verdict as a pull-request comment or a job summary. It names cases, and quotes no output."""

from collections.abc import Iterator, Sequence

from evreg.hashing import short
from evreg.models.suite import suite_label
from evreg.models.verdict import CaseChange, GateResult, SuiteResult
from evreg.render.changes import changes_as_markdown
from evreg.render.escape import markdown_text, printable
from evreg.render.verdict import rule_cells

MARKER = "<!-- evreg gate -->"  # how a pipeline finds its own comment again
COMMENT_BYTES = 65_000  # GitHub takes 65,536 characters
SUMMARY_BYTES = 1_000_000  # and 1 MiB of summary from each step
UNDECIDED = f"{MARKER}\n## evreg: ERROR\n\nThe gate could not reach a verdict. The job's log says why.\n"
_LONGEST_TEXT = 1000
_MOST_CASES = 50

Section = tuple[list[str], list[str]]  # lines that always stand, and lines that may be cut


def _text(value: str) -> str:
    return markdown_text(value if len(value) <= _LONGEST_TEXT else f"{value[:_LONGEST_TEXT]}…")


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _rules(result: GateResult) -> Section:
    header = ["", "suite", "rule", "baseline", "candidate", "change", "limit", "95% interval", "cases"]
    rows = [
        _row([rule.verdict if holds else f"**{rule.verdict}**", *map(_text, (rule.suite, *rule_cells(rule)))])
        for rule in sorted(result.rules, key=lambda rule: rule.verdict == "pass")
        for holds in [rule.verdict == "pass" or rule.advisory]
    ]
    return ["### Rules", "", _row(header), _row(["---"] * len(header))], rows


def _cases(suite: SuiteResult, changes: Sequence[CaseChange]) -> Iterator[str]:
    label = _text(suite_label(suite.suite, suite.holdout))
    for change in changes[:_MOST_CASES]:
        before = "" if change.baseline is None else f"{change.baseline:.3g} → "
        yield f"- {label}: {_text(change.id)} ({_text(change.metric)} {before}{change.candidate:.3g})"
    if len(changes) > _MOST_CASES:
        yield f"- {label}: and {len(changes) - _MOST_CASES:,} more"


def _sections(result: GateResult) -> list[Section]:
    reasons = [
        f"- **{'cleared' if reason.cleared_by else reason.level}** `{reason.code}`: {_text(reason.message)}"
        for reason in result.reasons
    ]
    approvals = [
        f"- {'**override**' if item.override else 'approval'} by {_text(item.signer)}: {_text(item.reason)}"
        + ("" if item.counts else f" (does not count: {_text(item.why_not)})")
        for item in result.approvals
    ]
    runs = [
        f"- {_text(suite_label(suite.suite, suite.holdout))}: `{short(suite.candidate_run)}`"
        + (f" against `{short(suite.baseline_run)}`" if suite.baseline_run else "")
        for suite in result.suites
        if suite.candidate_run
    ]
    listed = {
        "Reasons": reasons,
        "Approvals": approvals,
        # An indented block has no fence that a name could close.
        "Next": [f"    {printable(command[:_LONGEST_TEXT])}" for command in result.next_commands],
        "Regressed cases": [line for suite in result.suites for line in _cases(suite, suite.regressed)],
        "New cases that fail": [line for suite in result.suites for line in _cases(suite, suite.new_failures)],
        "Changes": list(changes_as_markdown(result.changes)),
        "Notes": [f"- {_text(note.message)}" for note in result.notes],
        "Runs": runs,
    }
    sections = [([f"### {title}", ""], lines) for title, lines in listed.items()]
    return [section for section in (*sections[:3], _rules(result), *sections[3:]) if section[1]]


def _joined(heading: str, sections: Sequence[Section], most: int) -> str:
    parts = [heading]
    for fixed, lines in sections:
        rest = ["", f"… and {len(lines) - most:,} more; `evreg gate --all` shows them."] if len(lines) > most else []
        parts.append("\n".join([*fixed, *lines[:most], *rest]))
    return "\n\n".join(parts) + "\n"


def render_comment(result: GateResult, limit: int = COMMENT_BYTES) -> str:
    """To fit `limit` bytes, the longest sections are cut first, and only between lines."""
    verdict = result.verdict.upper() + (" (overridden)" if result.overridden else "")
    pair = f"`{short(result.candidate_commit)}` against `{short(result.baseline_commit)}`"
    heading, sections = f"{MARKER}\n## evreg: {verdict}\n\n{pair}", _sections(result)
    most = max((len(lines) for _, lines in sections), default=0)
    while len((text := _joined(heading, sections, most)).encode()) > limit and most:
        most = most * 3 // 4
    return text
