"""One metric on two runs, case by case."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from evreg.gating.readings import Assume, Readings
from evreg.gating.series import series_break
from evreg.models.facts import Measured
from evreg.models.metrics import AMOUNTS, EPSILON, LATENCY, OVER_ALL_CHECKS, higher_is_better
from evreg.models.verdict import Movement
from evreg.stats.columns import Cell
from evreg.stats.means import Interval, amount_interval, change_interval, clustered, p_positive
from evreg.stats.quantiles import bootstrap_shift
from evreg.stats.summary import value_of

RESAMPLES = 1000


class Pair(NamedTuple):
    id: str
    cluster: str
    before: Cell
    after: Cell

    @property
    def change(self) -> float:
        assert self.after.value is not None and self.before.value is not None
        return self.after.value - self.before.value


@dataclass(frozen=True)
class Paired:
    metric: str
    worse: int
    pairs: Sequence[Pair]
    left_out: int = 0  # errored or uncertain on the baseline
    unknown: int = 0
    resamples: int = RESAMPLES

    @cached_property
    def baseline(self) -> float:
        return value_of(self.metric, [pair.before for pair in self.pairs]) or 0.0

    @cached_property
    def candidate(self) -> float:
        return value_of(self.metric, [pair.after for pair in self.pairs]) or 0.0

    @property
    def loss(self) -> float:
        """How far the metric moved in the direction that the rule dislikes."""
        return (self.candidate - self.baseline) * self.worse

    @cached_property
    def changes(self) -> list[float]:
        return [pair.change for pair in self.pairs]

    @cached_property
    def _inference(self) -> tuple[Interval | None, float]:
        if self.metric in LATENCY:
            # Timing jitters call by call, whatever the cases have in common, so clusters play no part.
            before, after = [pair.before.points for pair in self.pairs], [pair.after.points for pair in self.pairs]
            return bootstrap_shift(before, after, LATENCY[self.metric], self.resamples)
        changes = clustered(zip((pair.cluster for pair in self.pairs), self.changes, strict=True))
        interval = amount_interval(changes) if self.metric in AMOUNTS else change_interval(changes)
        return interval, p_positive(changes, self.worse)

    @property
    def p_worse(self) -> float:
        return self._inference[1] if self.pairs else 1.0

    def movement(self) -> Movement:
        if not self.pairs:
            return Movement(left_out=self.left_out)
        losses = [change * self.worse for change in self.changes if change]
        return Movement(
            baseline=self.baseline,
            candidate=self.candidate,
            delta=self.candidate - self.baseline,
            n=len(self.pairs),
            improved=sum(loss < -EPSILON for loss in losses),
            regressed=sum(loss > EPSILON for loss in losses),
            interval=self._inference[0],
            p_worse=self.p_worse,
            errors=sum(pair.after.errored for pair in self.pairs),
            uncertain=sum(pair.after.uncertain for pair in self.pairs),
            left_out=self.left_out,
        )


class Pairing:
    """Two runs of one suite, limited to the cases and checks that can be compared.

    Checks that are `aside` are compared, but stay out of `pass_rate` and its kin.
    """

    def __init__(self, candidate: Measured, baseline: Measured, aside: Collection[str] = ()) -> None:
        self.candidate, self.baseline = candidate, baseline
        common = [name for name in candidate.suite.instruments if name in baseline.suite.instruments]
        self.breaks = {name: cause for name in common if (cause := series_break(candidate, baseline, name))}
        self.checks = [name for name in common if name not in self.breaks]
        shared = {*self.checks} - {*aside}
        totalled = [name for name in self.checks if name in shared]
        self.after = Readings(candidate, totalled, baseline.results)
        self.before = Readings(baseline, totalled, candidate.results)
        earlier = baseline.suite.cases
        self.cases = {
            name: case
            for name, case in candidate.suite.cases.items()
            if name in baseline.results and case.pairs_with(earlier[name])
        }
        # The baseline's clusters: merging cases into few clusters would make any drop look like noise.
        self._clusters = {name: baseline.suite.cluster_of(earlier[name]) for name in self.cases}
        # A check that now reaches more cases must not read as those cases getting worse.
        self._same_checks = {
            name
            for name, case in self.cases.items()
            if case.metrics == earlier[name].metrics or shared.isdisjoint({*case.metrics} ^ {*earlier[name].metrics})
        }

    def paired(
        self,
        metric: str,
        ids: Iterable[str],
        assume: Assume = Assume.RECORDED,
        worse: int = 0,
        resamples: int = RESAMPLES,
    ) -> Paired:
        worse = worse or (-1 if higher_is_better(metric) else 1)
        recorded = self.before.column(metric)
        pessimistic = self.after.column(metric, Assume.WORST if assume is not Assume.RECORDED else assume, worse)
        assumed = self.after.column(metric, assume, worse)
        comparable = self._same_checks if metric in OVER_ALL_CHECKS else self.cases
        pairs, left_out, unknown = [], 0, 0
        for case in ids:
            before, after = recorded.get(case), assumed.get(case)
            if before is None or after is None or case not in comparable:
                continue
            if (before.errored or before.uncertain) and not (metric == "error_rate" and assume is Assume.RECORDED):
                left_out += 1
                continue
            if assume in (Assume.NO_ERRORS, Assume.ALL_WELL) and after.errored:
                after = _no_better_than(before, after, pessimistic[case], worse)
            if before.value is None or after.value is None:
                unknown += not after.errored
            else:
                pairs.append(Pair(case, self._clusters[case], before, after))
        return Paired(metric, worse, pairs, left_out, unknown, resamples)


def _no_better_than(before: Cell, hoped: Cell, feared: Cell, worse: int) -> Cell:
    """Forgiving an error may undo a loss, but must not invent a gain that hides a loss elsewhere."""
    if before.value is None or (hoped.value is not None and (hoped.value - before.value) * worse >= 0):
        return hoped
    if feared.value is not None and (feared.value - before.value) * worse <= 0:
        return feared
    return before._replace(errored=True)
