"""Comparisons: limits on the change from a reference, over paired cases."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from evreg.describe import figure
from evreg.gating import noise
from evreg.gating.pairing import Paired, Pairing
from evreg.gating.readings import Assume
from evreg.gating.references import Footing
from evreg.gating.rules import Bound
from evreg.gating.trial import Ruling, Trial
from evreg.models.metrics import AMOUNTS, LATENCY
from evreg.models.policy import Comparison
from evreg.models.verdict import Reason, RuleResult, Verdict, rank, worst
from evreg.stats.distributions import holm
from evreg.stats.power import cases_needed, detectable_drop


@dataclass
class Contest:
    """One comparison on one slice against one reference. It is decided once its Holm family is known."""

    trial: Trial
    bound: Bound
    footing: Footing
    pairing: Pairing
    slice: str
    ids: Sequence[str]
    family: Sequence["Contest"] = ()
    _paired: dict[Assume, Paired] = field(default_factory=dict)

    @property
    def rule(self) -> Comparison:
        assert isinstance(self.bound.rule, Comparison)
        return self.bound.rule

    @property
    def hypothesis(self) -> tuple[str, str, str, str]:
        """Two rules that differ only in their tolerance test the same thing."""
        return self.trial.label, self.footing.reference.name, self.rule.metric, self.slice

    def paired(self, assume: Assume = Assume.WORST) -> Paired:
        if assume not in self._paired:
            self._paired[assume] = self.pairing.paired(self.rule.metric, self.ids, assume, self.rule.worse)
        return self._paired[assume]

    @cached_property
    def _has_unscored(self) -> bool:
        return any(pair.after.errored or pair.after.uncertain or pair.after.skipped for pair in self.paired().pairs)

    def _under(self, assume: Assume) -> Paired:
        return self.paired(assume if self._has_unscored else Assume.WORST)

    def _p_adjusted(self, assume: Assume) -> float:
        others = {rival.hypothesis: rival for rival in self.family if rival.hypothesis != self.hypothesis}
        return holm([self._under(assume).p_worse, *(rival.paired().p_worse for rival in others.values())])[0]

    @property
    def _deterministic(self) -> bool:
        # Even a deterministic system's measured timing jitters.
        timed = self.rule.metric in LATENCY and self.trial.candidate.run.system_kind != "replay"
        return self.trial.deterministic and not timed

    def finding(self, assume: Assume) -> noise.Finding:
        paired = self._under(assume)
        allowed = self.rule.allowed(paired.baseline)
        if not noise.beyond(paired.loss, allowed):
            return "within"
        return noise.find(paired.loss, allowed, self._p_adjusted(assume), self._deterministic)

    def _verdict(self, assume: Assume) -> Verdict:
        return noise.decide(self.finding(assume), self.rule.noise)

    @cached_property
    def _settled(self) -> noise.Settled | None:
        samples = zip(self.trial.suite_facts.samples, self.footing.reference.samples, strict=False)
        pairings = [self.trial.pairing(candidate, baseline) for candidate, baseline in samples]
        if any(set(pairing.breaks) & set(self.pairing.after.checks_behind(self.rule.metric)) for pairing in pairings):
            return None
        looks = [pairing.paired(self.rule.metric, self.ids, Assume.WORST, self.rule.worse) for pairing in pairings]
        return noise.settle(self.rule, self.paired(), looks)

    @property
    def _name(self) -> str:
        return f"{self.rule.metric} [{self.slice}]" if self.slice else self.rule.metric

    def _told(self, paired: Paired) -> str:
        verb = "fell" if self.rule.worse < 0 else "rose"
        return (
            f"{self._name} {verb} from {figure(paired.baseline)} on "
            f"{self.footing.reference.name} to {figure(paired.candidate)} "
            f"({figure(paired.candidate - paired.baseline, '+')}), beyond its {self.rule.limit}"
        )

    @property
    def _subject(self) -> str:
        anchor = self.footing.reference.anchored_by
        return f"{self._name} {self.rule.limit}" + (f" against {anchor}" if anchor else "")

    def _reason(self, code: str, level: Verdict, message: str, **more: Any) -> Reason:
        fields = {"owners": self.bound.owners, "severity": max(0.0, self.paired().loss)} | more
        return self.trial.reason(code, level, self._subject, message, **fields)

    def _noise_reason(self) -> Reason:
        told = self._told(self.paired())
        if self.rule.noise != "review":
            message = f"{told}; it could be noise, and on_noise is {self.rule.noise}"
            return self._reason("noise" if self.rule.noise == "pass" else "regression", self.rule.noise, message)
        if settled := self._settled:
            fresh = f"{settled.samples} fresh sample{'s' * (settled.samples > 1)} a side"
            if settled.verdict == "block":
                return self._reason("regression", "block", f"{self._told(settled.fresh)}, confirmed on {fresh}")
            change = settled.fresh.candidate - settled.fresh.baseline
            return self._reason("settled", "pass", f"{told}, but {fresh} moved {figure(change, '+')}: it was noise")
        paired, facts = self.paired(), self.trial.facts
        if min(len(self.trial.suite_facts.samples), len(self.footing.reference.samples)) >= noise.MAX_SAMPLES:
            return self._reason(
                "unconfirmed", "review", f"{told}, and fresh samples could not score the cases behind it"
            )
        command = f"evreg confirm {facts.pair}" + (" --stage release" if facts.stage == "release" else "")
        return self._reason(
            "unconfirmed",
            "review",
            f"{told}, but {len(paired.pairs)} cases are too few to tell that from "
            f"noise (p = {self._p_adjusted(Assume.WORST):.2g})",
            command=None if self.trial.candidate.run.imported else command,
        )

    def _main_reason(self) -> Reason | None:
        finding = self.finding(Assume.WORST)
        if finding == "within":
            return None
        verdict, told = self._verdict(Assume.WORST), self._told(self.paired())
        without_errors = self._verdict(Assume.NO_ERRORS)
        if rank(without_errors) < rank(verdict):
            # Once retried, errors count like any other failure, and block only if nothing else could be the cause.
            if self.trial.candidate.run.purpose != "retry" or without_errors == "pass" or verdict == "block":
                return self.trial.through_errors(
                    self._subject, f"{told},", owners=self.bound.owners, severity=self.paired().loss
                )
        if rank(self._verdict(Assume.ALL_WELL)) < rank(without_errors):
            return self._reason("uncertain", "review", f"{told}, unless uncertain verdicts pass")
        if finding == "established":
            why = "the system is deterministic" if self._deterministic else f"p = {self._p_adjusted(Assume.WORST):.2g}"
            return self._reason("regression", "block", f"{told} ({why})")
        return self._noise_reason()

    def _power_note(self) -> Reason | None:
        paired, allowed = self.paired(), self.rule.allowed(self.paired().baseline)
        if self._deterministic or self.rule.metric in AMOUNTS or self.rule.by or allowed <= 0:
            return None
        changes = paired.changes
        detectable = detectable_drop(changes)
        if detectable <= allowed:
            return None
        message = (
            f"the suite is too small for {self._name}'s {self.rule.limit}: one "
            f"run of {len(changes)} cases reliably shows "
            f"only a change of {detectable:.2g}, and about {cases_needed(changes, allowed):,} cases would be needed"
        )
        return self._reason("underpowered", "pass", message)

    def _reasons(self) -> list[Reason]:
        paired, (candidate, baseline) = self.paired(), (self.pairing.candidate.run, self.pairing.baseline.run)
        if doubts := self.trial.uncalibrated(self.pairing.after.checks_behind(self.rule.metric), self.bound):
            return [
                self._reason(doubt.code, "review", doubt.message.partition(": ")[2], command=doubt.command)
                for doubt in doubts
            ]
        if self.rule.metric in LATENCY and candidate.environment != baseline.environment:
            message = f"latency measured in '{candidate.environment}' cannot be compared with '{baseline.environment}'"
            command = f"evreg run --at {self.footing.reference.name} --environment {candidate.environment}"
            return [
                self._reason("environment_differs", "review", message, severity=0, command=self.trial.command(command))
            ]
        reasons = []
        if paired.unknown or not paired.pairs or paired.left_out > len(paired.pairs):
            lacking = paired.unknown + paired.left_out
            message = f"{self._name} cannot be compared on {lacking} cases, whose values are unknown on one side"
            reasons.append(self._reason("unknown_values", "review", message, severity=lacking))
        if paired.pairs:
            reasons += filter(None, (self._main_reason(), self._power_note()))
        return reasons

    @property
    def awaits_samples(self) -> bool:
        return not self.rule.advisory and any(reason.code == "unconfirmed" for reason in self._reasons())

    def ruling(self) -> Ruling:
        reasons = self._reasons()
        recorded = self._under(Assume.RECORDED)
        row = RuleResult(
            **recorded.movement().model_dump(exclude={"agreement"}),
            suite=self.trial.label,
            policy=self.bound.policy,
            kind="comparison",
            metric=self.rule.metric,
            slice=self.slice,
            limit=self.rule.limit,
            against=self.footing.reference.anchored_by or "",
            advisory=self.rule.advisory,
            verdict=worst(reason.level for reason in reasons),
            p_adjusted=self._p_adjusted(Assume.WORST),
            agreement=self.trial.agreement(self.rule.metric),
            note=next((reason.code for reason in reasons if reason.code != "underpowered"), ""),
        )
        return Ruling(row, reasons)


def form_families(contests: Sequence[Contest]) -> None:
    """The baseline's rules form a family of their own, so that adding rules cannot dilute them."""
    binding = [contest for contest in contests if not contest.rule.advisory]
    inherited = [contest for contest in binding if contest.bound.from_baseline]
    for contest in contests:
        contest.family = inherited if contest.bound.from_baseline else binding
