"""The reason codes, and the verdict that each gives. Approvals and users' scripts name them, so they stay."""

from typing import Any

from evreg.models.verdict import Need, Reason, Verdict

_CODES: dict[Verdict, str] = {
    "block": "regression gate_failed safety_failed error_rate errors_persist rule_unmatched drift",
    "refused": """missing_run unusable_run missing_anchor ambiguous_run missing_preference series_break too_few_pairs
        errors behind""",
    "review": """unconfirmed loosening fewer_repeats yardstick_changed review_when model_changed high_impact uncertain
        uncalibrated_judge safety_unsure unhealthy_baseline unknown_values environment_differs baseline_disputed
        invalid_baseline""",
}
LEVELS = {code: level for level, codes in _CODES.items() for code in codes.split()}
APPROVE = Need(kind="approve")


def reason(code: str, subject: str, message: str, level: Verdict | None = None, **more: Any) -> Reason:
    """A code that is not listed is a note. A stop that names no need of its own is for a person."""
    level = level or LEVELS.get(code, "pass")
    need = more.pop("need", None) or (APPROVE if level in ("review", "refused") else None)
    return Reason(code=code, level=level, subject=subject, message=message, need=need, **more)
