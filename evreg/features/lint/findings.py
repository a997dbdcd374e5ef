"""What `lint` finds, and how it is printed: worst first, each at a place that an editor can open."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Literal

from evreg.describe import count
from evreg.errors import DefinitionError, EvregError
from evreg.models.base import Result
from evreg.render.text import styled

Level = Literal["error", "problem", "warning", "note"]

# Worst first. An error is an invalid definition, and a problem makes the gate wrong or leaks something.
LEVELS: dict[str, Level] = {
    "invalid": "error",
    **dict.fromkeys(("rule_unmatched", "stray_definition", "holdout_leak", "personal_data"), "problem"),
    **dict.fromkeys(("no_owner", "owner_cannot_sign", "duplicate_case", "near_duplicate", "no_source"), "warning"),
    **dict.fromkeys(("review_overdue", "stale_labels", "no_labels", "known_failure_expired"), "warning"),
    **dict.fromkeys(("holdout_unused", "risk_uncovered", "label_spelling", "unchecked"), "warning"),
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


def view(result: LintResult, everything: bool) -> Iterator[str]:
    for code, group in groupby(result.findings, key=lambda found: found.code):
        findings = list(group)
        shown = findings if everything or code == "invalid" else findings[:_MOST_OF_A_KIND]
        for fix, alike in groupby(shown, key=lambda found: found.fix):
            for found in alike:
                yield f"{found.where}: {styled(found.level, _STYLES[found.level])} {code}: {found.message}"
            if fix:
                yield styled(f"  {fix}", "dim")
        if len(shown) < len(findings):
            yield f"  … and {len(findings) - len(shown):,} more of {code} (--all shows them)"
    if result.findings:
        yield ""
    tally = ", ".join(count(n, level) for level, n in Counter(found.level for found in result.findings).items())
    policies = f"{result.policies} {'policy' if result.policies == 1 else 'policies'}"
    yield f"{tally or 'Nothing found'} in {count(result.suites, 'suite')}, {count(result.cases, 'case')} and {policies}"
