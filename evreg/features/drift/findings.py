"""Whether a metric has moved under a still repository: what re-runs and live traffic share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from evreg.describe import figure
from evreg.features.drift.result import DriftedSuite, DriftResult
from evreg.gating import noise
from evreg.gating.rules import Bound
from evreg.gating.trial import Ruling, Trial
from evreg.models.metrics import LATENCY
from evreg.models.policy import Comparison, default_rule
from evreg.models.verdict import Movement, Reason, RuleResult, Verdict, rank, worst
from evreg.stats.distributions import holm

# Short of significance, yet too unlikely to wave through. Nobody is waiting to confirm a scheduled job,
# so a breach with weaker evidence than this passes, and later runs add to that evidence.
SUSPECT = 0.1


@dataclass(frozen=True)
class Limit:
    """A comparison, or one end of a gate, as a bound on how far a metric may move."""

    bound: Bound
    worse: int
    at_worst: Verdict = "block"

    @property
    def metric(self) -> str:
        return self.bound.rule.metric

    def allowed(self, baseline: float) -> float:
        rule = self.bound.rule
        if isinstance(rule, Comparison):
            return rule.allowed(baseline)
        level = rule.max if self.worse > 0 else rule.min
        assert level is not None
        return max(0.0, (level - baseline) * self.worse)

    def is_breached(self, baseline: float, candidate: float) -> bool:
        return noise.beyond((candidate - baseline) * self.worse, self.allowed(baseline))


def limits(trial: Trial) -> Iterator[Limit]:
    bounds = list({bound.key: bound for bound in reversed(trial.rules)}.values())[::-1]
    for bound in bounds:
        rule = bound.rule
        if isinstance(rule, Comparison):
            yield Limit(bound, rule.worse)
        else:
            yield from (Limit(bound, sign) for sign, level in ((-1, rule.min), (1, rule.max)) if level is not None)
    # Above its floor, a check that only gates name could fall a long way unseen.
    gated = {bound.rule.metric for bound in bounds if not bound.rule.advisory}
    compared = {bound.rule.metric for bound in bounds if isinstance(bound.rule, Comparison)}
    for check in trial.suite.instruments:
        if check in gated - compared:
            yield Limit(Bound(default_rule(check), None, True, trial.owners), -1, "review")


@dataclass(frozen=True)
class Shift:
    """One limit on one slice, with the evidence about it."""

    trial: Trial
    limit: Limit
    slice: str
    movement: Movement
    breached: bool = False
    told: str = ""
    certain: str = ""  # why a breach cannot be noise
    quiet: str = ""  # why it is unlike noise
    if_unsure: str | None = None  # the command that brings more evidence
    if_drifted: str | None = None

    @property
    def name(self) -> str:
        return self.limit.metric + (f" [{self.slice}]" if self.slice else "")

    @property
    def hypothesis(self) -> tuple[str, str, int]:
        return self.trial.label, self.name, self.limit.worse

    @property
    def p_worse(self) -> float:
        return 1.0 if self.movement.p_worse is None else self.movement.p_worse

    def _reason(self, code: str, level: Verdict, why: str, command: str | None = None) -> Reason:
        rule, moved = self.limit.bound.rule, self.movement
        assert moved.baseline is not None and moved.candidate is not None
        message = (
            f"{self.name} {'rose' if self.limit.worse > 0 else 'fell'} from {figure(moved.baseline)} to "
            f"{figure(moved.candidate)} {self.told}, against {rule.limit}{why}"
        )
        level = min(level, self.limit.at_worst, key=rank)
        subject = f"{self.name} {rule.limit}"
        return self.trial.reason(code, level, subject, message, owners=self.limit.bound.owners, command=command)

    def _breach(self, p: float) -> Reason:
        rule = self.limit.bound.rule
        if self.certain or p <= noise.ALPHA:
            return self._reason("drift", "block", f" ({self.certain or f'p = {p:.2g}'})", self.if_drifted)
        suspect = (p <= SUSPECT or self.quiet) and not rule.by and rule.metric not in LATENCY
        level = rule.on_noise or ("review" if suspect else "pass")
        if level == "pass":
            return self._reason("noise", level, f", which noise can explain (p = {p:.2g})")
        why = f"; it could be noise (p = {p:.2g})" + (f", but {self.quiet}" if self.quiet else "")
        return self._reason("unconfirmed", level, why, self.if_unsure)

    def ruling(self, p_adjusted: float) -> Ruling:
        trial, bound = self.trial, self.limit.bound
        reasons = [self._breach(p_adjusted)] if self.breached else []
        if doubts := trial.uncalibrated(trial.readings.checks_behind(self.limit.metric), bound):
            reasons = [*(_at_worst(reason, "review") for reason in reasons), *doubts]
        row = RuleResult(
            **self.movement.model_dump(),
            suite=trial.label,
            policy=bound.policy,
            kind="comparison",
            metric=self.limit.metric,
            slice=self.slice,
            limit=bound.rule.limit,
            advisory=bound.rule.advisory,
            verdict=worst(reason.level for reason in reasons),
            p_adjusted=p_adjusted,
            note=reasons[0].code if reasons else "",
        )
        return Ruling(row, [_at_worst(reason, "pass") for reason in reasons] if bound.rule.advisory else reasons)


def _at_worst(reason: Reason, level: Verdict) -> Reason:
    return reason.model_copy(update={"level": min(reason.level, level, key=rank)})


@dataclass
class Examination:
    """What was found in one suite. Its shifts are decided later, since Holm's correction spans suites."""

    suite: DriftedSuite
    shifts: list[Shift] = field(default_factory=list)
    reasons: list[Reason] = field(default_factory=list)
    rows: list[RuleResult] = field(default_factory=list)


def whole_suite_movements(shifts: Sequence[Shift]) -> dict[str, Movement]:
    ordered = sorted(shifts, key=lambda shift: shift.breached)
    return {shift.limit.metric: shift.movement for shift in ordered if not shift.slice}


def _rulings(shifts: Sequence[Shift]) -> Iterator[Ruling]:
    family = {shift.hypothesis: shift.p_worse for shift in shifts if not shift.limit.bound.rule.advisory}
    for shift in shifts:
        others = [p for hypothesis, p in family.items() if hypothesis != shift.hypothesis]
        yield shift.ruling(holm([shift.p_worse, *others])[0] if shift.p_worse < 1 else 1.0)


def decide(examinations: Sequence[Examination], **about: Any) -> DriftResult:
    rulings = list(_rulings([shift for examination in examinations for shift in examination.shifts]))
    found = [reason for ruling in rulings for reason in ruling.reasons]
    found += [reason for examination in examinations for reason in examination.reasons]
    if not (rulings or any(reason.level != "pass" for reason in found)):
        found.append(Reason(code="nothing_compared", level="refused", message="no check could be compared"))
    found = sorted({reason.message: reason for reason in found}.values(), key=lambda reason: -rank(reason.level))
    reasons = [reason for reason in found if reason.level != "pass"]
    return DriftResult(
        verdict=worst(reason.level for reason in reasons),
        reasons=reasons,
        notes=[reason for reason in found if reason.level == "pass"],
        rules=[*(ruling.row for ruling in rulings), *(row for item in examinations for row in item.rows)],
        suites=[examination.suite for examination in examinations],
        next_commands=list(dict.fromkeys(reason.command for reason in reasons if reason.command))[:3],
        **about,
    )
