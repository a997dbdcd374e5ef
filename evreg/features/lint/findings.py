"""What `lint` finds, and how it is printed: worst first, each at a place that an editor can open."""

from collections import Counter
from collections.abc import Iterable
from itertools import groupby
from typing import Literal

from evreg.describe import count
from evreg.errors import DefinitionError, EvregError
from evreg.models.base import Result
from evreg.render.escape import printable
from evreg.render.text import styled

Level = Literal["error", "problem", "warning", "note"]

# Worst first. An error is an invalid definition, and a problem makes the gate wrong or leaks something.
LEVELS: dict[str, Level] = {
    "invalid": "error",
    "rule_unmatched": "problem",
    "stray_definition": "problem",
    "holdout_leak": "problem",
    "personal_data": "problem",
    **dict.fromkeys(
        (
            *("no_owner", "owner_cannot_sign", "duplicate_case", "near_duplicate", "no_source", "review_overdue"),
            *("stale_labels", "no_labels", "known_failure_expired", "holdout_unused", "risk_uncovered"),
            *("label_spelling", "unchecked"),
        ),
        "warning",
    ),
    "flaky": "note",
}
_MOST_OF_A_KIND = 10
_STYLES = {"error": "block", "problem": "block", "warning": "review", "note": "dim"}


class Finding(Result):
    """It names cases and places, and never quotes them."""

    level: Level
    code: str
    where: str
    message: str
    fix: str
    cases: list[str] = []


def finding(code: str, where: str, message: str, fix: str, cases: Iterable[str] = ()) -> Finding:
    return Finding(level=LEVELS[code], code=code, where=where, message=message, fix=fix, cases=list(cases))


def invalid(error: EvregError, where: str) -> list[Finding]:
    each = error.each() if isinstance(error, DefinitionError) else [error]
    return [finding("invalid", mistake.where or where, mistake.what, mistake.fix) for mistake in each]


class LintResult(Result):
    exit_code: int
    suites: int
    cases: int
    policies: int
    findings: list[Finding]


def render_lint(result: LintResult, *, everything: bool = False) -> str:
    lines = []
    for code, group in groupby(result.findings, key=lambda found: found.code):
        findings = list(group)
        shown = findings if everything or code == "invalid" else findings[:_MOST_OF_A_KIND]
        for found, following in zip(shown, [*shown[1:], None], strict=True):
            lines.append(
                f"{printable(found.where)}: {styled(found.level, _STYLES[found.level])} {code}: "
                f"{printable(found.message)}"
            )
            if found.fix and (following is None or following.fix != found.fix):
                lines.append(styled(f"  {printable(found.fix)}", "dim"))
        if len(shown) < len(findings):
            lines.append(f"  … and {len(findings) - len(shown):,} more of {code} (--all shows them)")
    tally = ", ".join(count(n, level) for level, n in Counter(found.level for found in result.findings).items())
    policies = f"{result.policies} {'policy' if result.policies == 1 else 'policies'}"
    summary = (
        f"{tally or 'Nothing found'} in {count(result.suites, 'suite')}, {count(result.cases, 'case')} and {policies}"
    )
    return "\n".join([*lines, *([""] if lines else []), summary])
