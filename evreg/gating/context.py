"""One suite under one side's files, with the results of both sides: what all of its requirements are put to."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from evreg.gating import judges
from evreg.gating.inputs import GateInput, SideRuns, SuiteInput
from evreg.gating.reasons import reason
from evreg.gating.renames import grading
from evreg.gating.requirements import Requirement, Scope, health_limit, requirements_of
from evreg.gating.sampling import OpenQuestion
from evreg.gating.timeline import Look, Timeline
from evreg.models.suite import Case, Suite
from evreg.models.verdict import CANDIDATE, Need, NeedKind, Reason, RuleResult, Verdict, worst

Timelines = dict[tuple[object, ...], Timeline]


@dataclass(eq=False, repr=False)
class Evaluation:
    """What came of a requirement: its row in the table, its reasons, and what is left for samples to settle."""

    row: RuleResult | None = None
    reasons: list[Reason] = field(default_factory=list)
    open: tuple[Need, OpenQuestion] | None = None


def gradings(suite: Suite | None, case: Case | None) -> dict[str, str]:
    return {check: grading(suite, check) for check in case.metrics} if suite and case else {}


@dataclass(eq=False, repr=False)
class SuiteContext:
    """`author` is the side whose files made the requirements: CANDIDATE or BASELINE."""

    gate: GateInput
    suite: SuiteInput
    scope: Scope
    author: str
    timelines: Timelines
    family: int = 1  # the number of tests among the author's requirements

    @cached_property
    def requirements(self) -> list[Requirement]:
        return requirements_of(self.scope, self.gate.stage)

    @property
    def label(self) -> str:
        return self.suite.label

    @property
    def is_edited(self) -> bool:
        """Whether these are the baseline's requirements, and the candidate has another version of the suite."""
        ours = self.suite.candidate.suite
        return ours is not None and ours.hash != self.scope.suite.hash

    @property
    def has_same_system(self) -> bool:
        return self.suite.candidate.system == self.suite.baseline.system

    @cached_property
    def comparisons(self) -> list[Requirement]:
        return [item for item in self.requirements if item.kind == "comparison" and item.cases and not item.advisory]

    @cached_property
    def binding_checks(self) -> set[str]:
        return {check for item in self.requirements if item.cases and not item.advisory for check in item.checks}

    def key_of(self, requirement: Requirement) -> object:
        """Equal for requirements that decide alike, whoever's they are."""
        return self.label, self.scope.key, requirement.key

    def reference(self, anchor: str | None) -> SideRuns:
        return self.suite.anchors[anchor] if anchor else self.suite.baseline

    def timeline(self, anchor: str | None = None) -> Timeline:
        """The same suite under the same advisory checks pools the same results, whoever's it is."""
        if (key := (self.label, self.scope.suite.hash, anchor, *sorted(self.scope.advisory))) not in self.timelines:
            # The trusted limit, so that a change cannot disqualify a run that it dislikes.
            health = health_limit(self.gate.trusted_definitions, self.gate.stage, self.suite.trusted_name)
            self.timelines[key] = Timeline(self.suite, self.reference(anchor), self.scope, health, self.gate.stage)
        return self.timelines[key]

    @property
    def look(self) -> Look:
        """The candidate and the baseline, as they stand now."""
        return self.timeline().last

    @cached_property
    def edited(self) -> Mapping[str, Collection[str]]:
        """The baseline's cases that the change edits or removes, each with the checks that this concerns."""
        ours, forked, theirs = self.suite.candidate.suite, self.suite.forked, self.scope.suite
        if self.author == CANDIDATE or forked is None or (ours and ours.hash == forked.hash):
            return {}
        found: dict[str, Collection[str]] = {}
        lost: dict[tuple[tuple[str, ...], ...], set[str]] = {}
        for name, case in theirs.cases.items():
            was, now = forked.cases.get(name), ours.cases.get(name) if ours else None
            if was is None:
                continue
            if now is None or not (now.pairs_with(was) or now.pairs_with(case)):
                found[name] = case.metrics
                continue
            if (key := (case.metrics, was.metrics, now.metrics)) not in lost:
                before, kept = gradings(forked, was), set(gradings(ours, now).values())
                graded = {check: grading(theirs, check) for check in case.metrics}
                then = {check: way if way in before.values() else before.get(check) for check, way in graded.items()}
                lost[key] = {check for check, way in then.items() if way and way not in kept}
            if lost[key]:
                found[name] = lost[key]
        return found

    def edits_for(self, requirement: Requirement) -> tuple[tuple[str, ...], set[str]]:
        """The requirement's checks that the change keeps, and its cases that the change edits."""
        edited, cases, checks = self.edited, self.scope.suite.cases, requirement.checks
        if not edited:
            return checks, set()
        graded = [(cases[name].metrics, edited.get(name, ())) for name in requirement.cases]
        kept = tuple(check for check in checks if any(check in own and check not in lost for own, lost in graded))
        return kept or checks, {
            name
            for name, (own, lost) in zip(requirement.cases, graded, strict=True)
            if lost and (lost is own or not {*lost}.isdisjoint(kept or checks))
        }

    def comparable(self, checks: Sequence[str], anchor: str | None = None) -> tuple[str, ...]:
        """Those that the reference has scores of. `pass_rate` is compared over these."""
        pool = self.timeline(anchor).last.baseline
        scored = {check for record in pool.records for check in pool.names_in(record)}
        return tuple(check for check in checks if check in scored)

    def need(self, kind: NeedKind, side: str = CANDIDATE, **more: Any) -> Need:
        suite = self.suite
        author = self.author if self.is_edited or not suite.candidate.suite else CANDIDATE
        return Need(kind=kind, side=side, suite=suite.name, holdout=suite.holdout, suite_from=author, **more)

    def owners(self, requirement: Requirement | None = None) -> tuple[str, ...]:
        """They are the trusted side's, also for a rule that only the candidate has."""
        trusted = self.gate.trusted_definitions
        policy = trusted.policies.get(requirement.policy or "") if requirement else None
        if policy is None or requirement is None:
            return trusted.owners_of(self.suite.trusted_name)
        return requirement.owners if policy is self.scope.policies.get(requirement.policy or "") else policy.owner

    @property
    def case_owners(self) -> tuple[str, ...]:
        return self.gate.trusted_definitions.case_owners_of(self.scope.suite.name)

    def reason(self, code: str, subject: str, message: str, level: Verdict | None = None, **more: Any) -> Reason:
        fields: dict[str, Any] = {"owners": self.owners(), "suite": self.label} | more
        return reason(code, f"{self.label}: {subject}", f"{self.label}: {message}", level, **fields)

    def row(self, requirement: Requirement, reasons: Sequence[Reason], **more: Any) -> RuleResult:
        fields: dict[str, Any] = {
            "verdict": worst(item.level for item in reasons),
            "kind": requirement.kind,
            "metric": requirement.metric,
            "limit": requirement.rule.limit if requirement.rule else "",
            "agreement": self.agreement(requirement.metric),
        }
        fields |= {"against": requirement.anchor or "", "advisory": requirement.advisory} | more
        return RuleResult(suite=self.label, policy=requirement.policy, slice=requirement.slice, **fields)

    @cached_property
    def calibration(self) -> dict[str, judges.CalibrationStatus]:
        suites = [side.suite for side in (self.suite.candidate, self.suite.baseline) if side.suite]
        every = [item.judge for suite in suites for item in suite.instruments.values() if item.judge]
        found = {}
        for check, instrument in self.scope.suite.instruments.items():
            if judge := instrument.judge:
                labels = {other.labels_hash for other in (judge, *every) if other.hash == judge.hash}
                served = self.look.candidate.judges.get(check, ())
                found[check] = judges.status(self.gate, judge, served, list(self.scope.policies.values()), labels)
        return found

    def agreement(self, check: str) -> str | None:
        return self.calibration[check].agreement if check in self.calibration else None

    def may_block(self, check: str) -> bool:
        return check not in self.calibration or self.calibration[check].has_qualified

    def uncalibrated(self, checks: Sequence[str]) -> dict[str, tuple[str, Need | None]]:
        """By check: why its judge may not gate, and whether calibrating could mend that."""
        return {
            check: (
                f"the judge of {check} may not gate: {status.problem}",
                self.need("calibrate", rubric=status.rubric, afresh=status.is_due) if status.rubric else None,
            )
            for check in checks
            if (status := self.calibration.get(check)) and status.problem
        }
