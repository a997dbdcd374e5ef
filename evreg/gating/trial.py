"""One suite before the gate: what all of its rules share."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from evreg.gating import judges
from evreg.gating.pairing import Pairing
from evreg.gating.readings import Readings
from evreg.gating.rules import Bound, Reach, bound_rules, policies_over
from evreg.gating.series import with_renames
from evreg.models.facts import Facts, Measured, SuiteFacts
from evreg.models.verdict import Reason, RuleResult, Verdict


@dataclass(frozen=True)
class Ruling:
    """What came of one rule on one slice: a row of the table, and any reason to stop."""

    row: RuleResult
    reasons: list[Reason] = field(default_factory=list)


class Trial:
    def __init__(self, facts: Facts, suite_facts: SuiteFacts, candidate: Measured) -> None:
        self.facts, self.suite_facts, self.candidate = facts, suite_facts, candidate
        self.suite = candidate.suite
        self.label = self.suite.label
        self.policies = policies_over(facts, self.suite.name)
        self.rules = bound_rules(facts, self.suite, suite_facts.baseline_suite)
        self.reach = Reach(self.suite, suite_facts.baseline_suite, facts.now.date())
        self.owners = facts.authority.owners_of(self.suite.name)
        self.readings = Readings(candidate, [name for name in self.suite.instruments if name not in self.on_probation])

    @cached_property
    def on_probation(self) -> set[str]:
        """Judges that only advisory rules name, and that have yet to qualify. They stay out of `pass_rate`."""
        binding = {bound.rule.metric for bound in self.rules if not bound.rule.advisory}
        judged = {
            name
            for name, instrument in self.suite.instruments.items()
            if instrument.judge
            and name not in binding
            and not judges.ever_qualified(self.facts, instrument.judge, self.suite.name)
        }
        return judged if judged < self.suite.instruments.keys() else set()

    @cached_property
    def readings_like_baseline(self) -> Readings:
        original = self.suite_facts.baseline and self.suite_facts.baseline.original
        return Readings(
            self.candidate, self.readings.marks, original.results if isinstance(original, Measured) else None
        )

    def pairing(self, candidate: Measured, baseline: Measured) -> Pairing:
        return Pairing(candidate, with_renames(baseline, candidate.suite), self.on_probation)

    @cached_property
    def deterministic(self) -> bool:
        """By either side's word. The setting is no input, so a run may be older than it."""
        declared = [
            side.systems[self.label]
            for side in (self.facts.baseline, self.facts.candidate)
            if self.label in side.systems
        ]
        return any(system.spec.deterministic for system in declared) if declared else self.candidate.run.deterministic

    def reason(self, code: str, level: Verdict, subject: str, message: str, **more: Any) -> Reason:
        fields: dict[str, Any] = {"owners": self.owners, "suite": self.label} | more
        return Reason(
            code=code, level=level, subject=f"{self.label}: {subject}", message=f"{self.label}: {message}", **fields
        )

    def command(self, start: str) -> str:
        return f"{start} --holdout" if self.suite.holdout else start

    def retry(self, revision: str | None = None) -> str:
        """The command that fills in the errors of the candidate's run, or of another revision's."""
        if self.candidate.run.imported:
            again = f"at {revision}, " if revision else ""
            return f"evreg import FILE --suite {self.suite.name}  # {again}after running the tool again"
        return self.command(f"evreg run{f' {self.suite.name} --at {revision}' if revision else ''} --retry-errors")

    def through_errors(self, subject: str, what: str, **more: Any) -> Reason:
        """For a rule or safety case that would hold but for errors."""
        if self.candidate.run.purpose == "retry":
            message = f"{what} through errors that persisted after a retry"
            return self.reason("errors_persist", "block", subject, message, command=self.retry(), **more)
        return self.reason("errors", "refused", subject, f"{what} only through errors", command=self.retry(), **more)

    @cached_property
    def standings(self) -> dict[str, judges.CalibrationStatus]:
        earlier = self.suite_facts.baseline_suite.instruments if self.suite_facts.baseline_suite else {}
        standings = {}
        for name, instrument in self.suite.instruments.items():
            if judge := instrument.judge:
                before = earlier[name].judge if name in earlier else None
                labels = {judge.labels_hash, (before or judge).labels_hash}
                served = self.candidate.run.served_judges.get(name, ())
                standings[name] = judges.standing(self.facts, judge, served, self.policies, labels)
        return standings

    def agreement(self, metric: str) -> str | None:
        return self.standings[metric].agreement if metric in self.standings else None

    def uncalibrated(self, checks: list[str], bound: Bound | None = None) -> list[Reason]:
        return [
            self.reason(
                "uncalibrated_judge",
                "review",
                check,
                f"the judge of {check} may not gate: {standing.problem}",
                command=standing.command,
                owners=bound.owners if bound else self.owners,
            )
            for check in checks
            if (standing := self.standings.get(check)) and standing.problem
        ]
