"""The gate's verdict as a pull-request comment or a job summary. It names cases, and quotes no output."""

from collections.abc import Iterator, Sequence

from evreg.hashing import short
from evreg.models.suite import suite_label
from evreg.models.verdict import CaseChange, GateResult, SuiteResult
from evreg.render.changes import changes_as_markdown
from evreg.render.escape import markdown_text, printable
from evreg.render.verdict import rule_cells
from evreg.render.verdict_summary import MOST_CAUSES, approval_lines, cause_line, causes, heading, spending, worst_cases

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
    runs = [
        f"- {_text(suite_label(suite.suite, suite.holdout))}: `{short(suite.candidate_run)}`"
        + (f" against `{short(suite.baseline_run)}`" if suite.baseline_run else "")
        for suite in result.suites
        if suite.candidate_run
    ]
    listed = {
        "All reasons": reasons if len(reasons) > 1 else [],
        "Regressed cases": [line for suite in result.suites for line in _cases(suite, suite.regressed)],
        "New cases that fail": [line for suite in result.suites for line in _cases(suite, suite.new_failures)],
        "Changes": list(changes_as_markdown(result.changes)),
        "Notes": [f"- {_text(note.message)}" for note in result.notes],
        "Runs": runs,
    }
    sections = [([f"### {title}", ""], lines) for title, lines in listed.items()]
    return [section for section in (_rules(result), *sections) if section[1]]


def _joined(summary: str, sections: Sequence[Section], most: int) -> str:
    parts = [summary]
    for fixed, lines in sections:
        rest = ["", f"… and {len(lines) - most:,} more; `evreg gate --all` shows them."] if len(lines) > most else []
        parts.append("\n".join([*fixed, *lines[:most], *rest]))
    return "\n\n".join(parts) + "\n"


def _summary(result: GateResult) -> Iterator[str]:
    yield f"{MARKER}\n## evreg: {heading(result)}"
    groups = causes(result)
    lines = [f"**{group[0].level}** `{group[0].code}`: {_text(cause_line(group))}" for group in groups[:MOST_CAUSES]]
    lines += (
        [f"and also: {', '.join(dict.fromkeys(group[0].code for group in groups[MOST_CAUSES:]))}"]
        if groups[MOST_CAUSES:]
        else []
    )
    lines += [f"Worst cases: {_text(cases)}"] if (cases := worst_cases(result)) else []
    yield "\n".join(f"- {line}" for line in (*lines, *map(_text, approval_lines(result)[-5:])))
    if result.next_step:
        # An indented block has no fence that a name could close.
        yield f"Next:\n\n    {printable(result.next_step[:_LONGEST_TEXT])}"
    yield f"`{short(result.candidate_commit)}` against `{short(result.baseline_commit)}`. {_text(spending(result))}"


def render_comment(result: GateResult, limit: int = COMMENT_BYTES) -> str:
    """To fit `limit` bytes, the longest sections are cut first, and only between lines."""
    summary, sections = "\n\n".join(filter(None, _summary(result))), _sections(result)
    most = max((len(lines) for _, lines in sections), default=0)
    while len((text := _joined(summary, sections, most)).encode()) > limit and most:
        most = most * 3 // 4
    return text
