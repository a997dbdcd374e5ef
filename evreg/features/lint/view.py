"""Lint's findings, worst first, each at a place that an editor can open."""

from collections import Counter
from itertools import groupby

from evreg.describe import count
from evreg.features.lint.result import LintResult
from evreg.render.escape import printable
from evreg.render.text import styled

_MOST_OF_A_KIND = 10
_STYLES = {"error": "block", "problem": "block", "warning": "review"}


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
