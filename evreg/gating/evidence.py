"""What one look at both sides says about one limit, under one assumption about unknown results."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from evreg.describe import figure
from evreg.gating.pooling import WINDOW, Pool
from evreg.gating.readings import Assume, Pooled, Result
from evreg.gating.requirements import Requirement
from evreg.gating.timeline import Look
from evreg.models.metrics import AMOUNTS, LATENCY, OVER_REPEATS, check_of
from evreg.models.outcomes import ClassPair, Unscored
from evreg.models.policy import Comparison
from evreg.models.verdict import Movement
from evreg.stats.classes import macro_f1_by_answer
from evreg.stats.columns import Cell, Column
from evreg.stats.distributions import Z
from evreg.stats.paired import Paired, pair_up
from evreg.stats.quantiles import quantile_interval
from evreg.stats.sequential import DETECT, Draws, Question, SideName, beyond, default_detect


def _scored(results: Sequence[Result], checks: Sequence[str]) -> tuple[Result, ...]:
    doubtful = (Unscored.ERROR, Unscored.UNCERTAIN)
    return tuple(r for r in results if not (r.sample.error or any(r.sample.scores.get(c) in doubtful for c in checks)))


def _has_moved(old: Result, new: Result) -> bool:
    """Whether another model may since have answered to the same name. The change may also have asked for it."""
    was, now = old.record.run, new.record.run
    is_other = bool(was.served_models) and not {*now.served_models} <= {*was.served_models}
    return is_other and old.time < new.time and was.model.id == now.model.id


@dataclass(frozen=True, eq=False, repr=False)
class Evidence(ABC):
    """`edited` cases are taken as unchanged, since the change edits or removes them."""

    requirement: Requirement
    look: Look
    assume: Assume
    checks: tuple[str, ...]
    edited: Collection[str] = ()

    @property
    def metric(self) -> str:
        return self.requirement.metric

    @property
    def is_breached(self) -> bool:
        return beyond(self.loss, self.allowed)

    @property
    @abstractmethod
    def loss(self) -> float:
        """How far the metric lies in the direction that its rule dislikes."""

    @property
    def allowed(self) -> float:
        return 0.0

    @cached_property
    def has_unscored(self) -> bool:
        return any(cell.errored or cell.uncertain or cell.skipped for cell in self.after.values())

    @property
    def has_only_errors(self) -> bool:
        """As when every call failed, so that there is no cost or latency to speak of."""
        return self.has_unscored and all(cell.value is None and cell.errored for cell in self.after.values())

    def _counted(self, pool: Pool, without: Collection[str] = ()) -> Pooled:
        timed, cases = self.metric in LATENCY and self.look.candidate.records, self.requirement.cases
        counted = pool.counted(self.checks, self.look.candidate.records[0].run.environment if timed else None)
        if len(cases) == len(pool.suite.cases) and not without:
            return counted
        return Pooled({case: counted[case] for case in cases if case in counted and case not in without})

    @cached_property
    def ours(self) -> Pooled:
        return self._counted(self.look.candidate, self.edited)

    @cached_property
    def shared(self) -> Pooled:
        """The baseline's results that the candidate's replay, for the cases where it has no others."""
        theirs, found = self.look.baseline.results, Pooled()
        if self.look.candidate.callers.isdisjoint(self.look.baseline.callers):
            return found
        for case, results in self.ours.items():
            if results[0].call[0] in self.look.baseline.callers:
                by_call = {result.call: result for result in theirs.get(case, ())}
                same = tuple(by_call[result.call] for result in results if result.call in by_call)
                needed = {*self.checks} & results[0].sample.scores.keys()
                if len(same) == len(results) and all(needed <= result.sample.scores.keys() for result in same):
                    found[case] = same
        return found

    @cached_property
    def theirs(self) -> Pooled:
        counted = self._counted(self.look.baseline)
        if not self.look.baseline.has_doubtful_repeats:
            return counted
        return Pooled({case: _scored(results, self.checks) or results for case, results in counted.items()})

    @cached_property
    def repeats(self) -> dict[str, int]:
        """The results that make one value, for the metrics that depend on the number of repeats."""
        ours = self.ours.run_sizes if self.metric in OVER_REPEATS else {}
        return {case: min(size, self.theirs.run_sizes.get(case, size)) for case, size in ours.items()}

    def read(self, pooled: Pooled, assume: Assume, worse: int = 0) -> Column:
        marks = {check: self.requirement.scope.suite.instruments[check].pass_at for check in self.checks}
        return pooled.read(self.metric, marks, assume, worse or self.requirement.worse, self.repeats)

    @cached_property
    def after(self) -> Column:
        return self.read(self.ours, self.assume)

    @cached_property
    def before(self) -> Column:
        return self.read(Pooled(self.theirs | self.shared) if self.shared else self.theirs, Assume.RECORDED)

    @cached_property
    def fixed(self) -> set[str]:
        """The cases without noise to sample. A judge or a clock can differ even where the replies were the same."""
        instruments = self.requirement.scope.suite.instruments
        may_vary = (instruments[check].judge or instruments[check].type == "latency" for check in self.checks)
        exact = self.metric not in LATENCY and not any(may_vary)
        before, after = self.before, self.after
        same = {case for case in self.shared if case in before and (exact or before[case].points == after[case].points)}
        return same.union(self.edited)

    def stale(self, side: SideName) -> list[str]:
        """The cases whose replies on this side are too old to compare with the other side's."""
        is_ours = side == "candidate"
        old, new = (self.ours, self.theirs) if is_ours else (self.theirs, self.ours)
        tried = (self.look.candidate if is_ours else self.look.baseline).results

        def is_outdated(latest: Result, others: Sequence[Result]) -> bool:
            is_doubted = not is_ours and _has_moved(latest, others[0]) and self.is_breached
            return is_doubted or others[-1].time - latest.time > WINDOW

        return [
            case
            for case, results in new.items()
            if case in old
            and is_outdated(old[case][-1], results)
            and case not in self.fixed
            and not any(r.is_extra and r.sample.errored and results[-1].time - r.time <= WINDOW for r in tried[case])
        ]

    @cached_property
    def _score_of_answer(self) -> Callable[[ClassPair], float]:
        cells = *self.before.values(), *self.after.values()
        return macro_f1_by_answer([cell.classes for cell in cells if cell.classes])

    def points(self, cell: Cell) -> tuple[float, ...]:
        """A case's results, as scores whose mean moves as the metric does."""
        return tuple(map(self._score_of_answer, cell.classes)) if cell.classes else cell.points

    def _follow_ups(self, pool: Pool, case: str, assume: Assume) -> tuple[float, ...]:
        found = case in pool.followed and pool.follow_ups(case, self.checks)
        return self.points(self.read(Pooled({case: tuple(found)}), assume)[case]) if found else ()

    def draws(self, case: str, ours: Cell, theirs: Sequence[float], weight: float = 1.0) -> Draws:
        # More samples of a safety case that scores as before would only mean more false blocks.
        is_safety = self.requirement.scope.suite.cases[case].group == "safety"
        is_steady = is_safety and self.metric not in AMOUNTS and len({*ours.points, *theirs}) == 1
        fixed = case in self.fixed or is_steady or ours.errored  # an error is retried, and not sampled
        later = self._follow_ups(self.look.candidate, case, self.assume)
        earlier = self._follow_ups(self.look.baseline, case, Assume.RECORDED)
        return Draws(self.points(ours), tuple(theirs), fixed, weight, later, earlier)

    def detect(self, default: float, relative_to: float) -> float:
        """A slice is held to as many cases' worth of evidence as the whole, unless its rule says otherwise."""
        rule = self.requirement.limit
        return rule.detect.allowed(relative_to) if rule.detect else default / math.sqrt(self.requirement.share)


class Change(Evidence):
    """A comparison."""

    @cached_property
    def paired(self) -> Paired:
        before, after, required = self.before, self.after, self.requirement
        if self.edited:
            after = after | {case: before[case] for case in self.edited if case in before}
        if self.metric == "error_rate":  # or errors on the baseline would make up for new ones
            before = {case: cell for case, cell in before.items() if not cell.errored}
        return pair_up(self.metric, before, after, required.cases, required.scope.suite, required.worse)

    @property
    def loss(self) -> float:
        return self.paired.loss

    @property
    def allowed(self) -> float:
        assert isinstance(self.requirement.rule, Comparison)
        return self.requirement.rule.allowed(self.paired.baseline)

    @property
    def size(self) -> int:
        return len(self.paired.ids)

    @property
    def unknown(self) -> int:
        paired = self.paired
        return paired.unknown + paired.left_out if paired.unknown or paired.left_out > self.size else 0

    @property
    def is_exact(self) -> bool:
        return bool(self.shared) and self.fixed.issuperset(self.paired.ids)

    @property
    def p_unsampled(self) -> float:
        return self.paired.p_worse

    @property
    def to_detect(self) -> float:
        allowed, baseline = self.allowed, self.paired.baseline
        if self.metric in AMOUNTS:
            return self.detect(2 * allowed or DETECT * baseline or DETECT, baseline)
        return self.detect(default_detect(allowed), baseline)

    def _errors(self) -> tuple[float, float]:
        """The standard errors of the loss upwards and downwards, for a percentile."""
        paired = self.paired
        sides = ([point for cell in cells for point in cell.points] for cells in (paired.before, paired.after))
        (old_low, old_high), (new_low, new_high) = (quantile_interval(s, LATENCY[self.metric], len(s)) for s in sides)
        up = math.hypot(new_high - paired.candidate, paired.baseline - old_low)
        return up / Z, math.hypot(paired.candidate - new_low, old_high - paired.baseline) / Z

    @cached_property
    def question(self) -> Question:
        required = self.requirement
        cases = {pair.id: self.draws(pair.id, pair.after, self.points(pair.before)) for pair in self.paired.pairs}
        common = cases, self.loss, self.allowed, self.to_detect, required.worse, self.metric not in AMOUNTS
        if self.metric in LATENCY:
            return Question(*common, errors=self._errors())
        mark = required.scope.suite.pass_marks.get(check_of(self.metric), 1.0)
        return Question(*common, None if self.metric in (*AMOUNTS, *OVER_REPEATS) else mark)

    def movement(self) -> Movement:
        return self.paired.movement()

    def told(self, reference: str) -> str:
        paired, required, (better, worse) = self.paired, self.requirement, self.paired.moved
        change = figure(paired.candidate - paired.baseline, "+")
        if isinstance(required.rule, Comparison) and required.rule.tolerance.relative and paired.baseline:
            change = figure((paired.candidate / paired.baseline - 1) * 100, "+") + "%"
        return (
            f"{required.name} {'fell' if required.worse < 0 else 'rose'} from {figure(paired.baseline)} on {reference} "
            f"to {figure(paired.candidate)} ({change}), beyond its "
            f"{required.limit.limit}: {worse:,} of {self.size:,} cases got worse, {better:,} better"
        )
