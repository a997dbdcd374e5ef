"""One metric on two sides, case by case."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter, sub
from typing import NamedTuple

from evreg.models.metrics import AMOUNTS, EPSILON, LATENCY, higher_is_better
from evreg.models.suite import Suite
from evreg.models.verdict import Movement
from evreg.stats.classes import macro_f1_by_case
from evreg.stats.columns import Cell, Column
from evreg.stats.means import Interval, amount_interval, change_interval, p_positive
from evreg.stats.quantiles import bootstrap_shift
from evreg.stats.summary import by_cluster, value_of

RESAMPLES = 1000
_value, _points, _classes = map(attrgetter, ("value", "points", "classes"))


class Pair(NamedTuple):
    id: str
    before: Cell
    after: Cell
    change: float


@dataclass(frozen=True, eq=False, repr=False)
class Paired:
    """`worse` is the sign of a change for the worse. `before` and `after` have a cell for each of the `ids`."""

    metric: str
    worse: int
    suite: Suite
    ids: Sequence[str]
    before: Sequence[Cell]
    after: Sequence[Cell]
    left_out: int = 0  # errored or uncertain on the baseline
    unknown: int = 0
    resamples: int = RESAMPLES

    @cached_property
    def pairs(self) -> list[Pair]:
        return list(map(Pair, self.ids, self.before, self.after, self.changes))

    @cached_property
    def baseline(self) -> float:
        return value_of(self.metric, self.before) or 0.0

    @cached_property
    def candidate(self) -> float:
        return value_of(self.metric, self.after) or 0.0

    @property
    def loss(self) -> float:
        return (self.candidate - self.baseline) * self.worse

    @cached_property
    def changes(self) -> Sequence[float]:
        return array("d", map(sub, map(_value, self.after), map(_value, self.before)))

    @cached_property
    def is_macro_f1(self) -> bool:
        return bool(self.ids) and all(map(_classes, self.before)) and all(map(_classes, self.after))

    @cached_property
    def inference(self) -> tuple[Interval | None, float]:
        """The 95% interval of the change, and the p-value that it is for the worse."""
        if self.metric in LATENCY:
            # Timing jitters call by call, whatever the cases have in common, so clusters play no part.
            before, after = (list(map(_points, side)) for side in (self.before, self.after))
            return bootstrap_shift(before, after, LATENCY[self.metric], self.resamples)
        changes = self.changes
        if self.is_macro_f1:
            old, new = (macro_f1_by_case(list(map(_classes, side))) for side in (self.before, self.after))
            changes = list(map(sub, new, old))
        clusters = by_cluster(self.suite, self.ids, changes)
        interval = amount_interval if self.metric in AMOUNTS or self.is_macro_f1 else change_interval
        return interval(clusters), p_positive(clusters, self.worse)

    @property
    def p_worse(self) -> float:
        return self.inference[1] if self.ids else 1.0

    @cached_property
    def moved(self) -> tuple[int, int]:
        """How many cases got better, and how many worse."""
        losses = [change * self.worse for change in self.changes if change]
        return sum(loss < -EPSILON for loss in losses), sum(loss > EPSILON for loss in losses)

    def movement(self) -> Movement:
        if not self.ids:
            return Movement(left_out=self.left_out)
        return Movement(
            baseline=self.baseline,
            candidate=self.candidate,
            delta=self.candidate - self.baseline,
            n=len(self.ids),
            improved=self.moved[0],
            regressed=self.moved[1],
            interval=self.inference[0],
            p_worse=self.p_worse,
            errors=sum(map(attrgetter("errored"), self.after)),
            uncertain=sum(map(attrgetter("uncertain"), self.after)),
            left_out=self.left_out,
        )


def pair_up(
    metric: str,
    before: Column,
    after: Column,
    ids: Iterable[str],
    suite: Suite,
    worse: int = 0,
    resamples: int = RESAMPLES,
) -> Paired:
    """A case without a score on the baseline is left out and counted, so that an outage there flatters nobody."""
    kept, olds, news, left_out, unknown = [], [], [], 0, 0
    for case in ids:
        old, new = before.get(case), after.get(case)
        if old is None or new is None:
            continue
        if (old.errored or old.uncertain) and metric != "error_rate":
            left_out += 1
        elif old.value is None or new.value is None:
            unknown += not new.errored
        else:
            kept.append(case)
            olds.append(old)
            news.append(new)
    worse = worse or (-1 if higher_is_better(metric) else 1)
    return Paired(metric, worse, suite, kept, olds, news, left_out, unknown, resamples)
