"""What `lint` returns."""

from collections.abc import Iterable
from typing import Literal

from evreg.errors import EvregError
from evreg.models.base import Result

Level = Literal["error", "problem", "warning"]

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
            "unchecked",
        ),
        "warning",
    ),
}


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


def invalid(error: EvregError, where: str) -> Finding:
    return finding("invalid", error.where or where, error.what, error.fix)


class LintResult(Result):
    exit_code: int
    suites: int
    cases: int
    policies: int
    findings: list[Finding]
