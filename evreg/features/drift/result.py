"""What `drift` returns."""

from typing import Literal

from evreg.models.base import Result
from evreg.models.verdict import EXIT_CODES, Movement, Reason, RuleResult, Verdict


class DriftedSuite(Result):
    suite: str
    holdout: bool = False
    baseline_run: str | None = None
    candidate_run: str | None = None
    candidate_created: str | None = None
    runs: list[str] = []  # every run that was compared, oldest first
    metrics: dict[str, Movement] = {}
    regressed: list[str] = []
    not_scored: dict[str, str] = {}  # check -> why traffic could not be put to it


class DriftResult(Result):
    verdict: Verdict
    mode: Literal["rerun", "traffic"]
    paired: bool
    method: str
    revision: str
    commit: str
    records: int | None = None
    reasons: list[Reason]
    notes: list[Reason] = []
    rules: list[RuleResult] = []
    suites: list[DriftedSuite] = []
    next_commands: list[str] = []

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]
