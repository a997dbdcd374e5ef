"""One metric on two sides, case by case."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from evreg.gating.renames import grading
from evreg.models.facts import Measured
from evreg.models.metrics import AMOUNTS, EPSILON, LATENCY, higher_is_better
from evreg.models.suite import Suite
from evreg.models.verdict import Movement
from evreg.stats.classes import macro_f1_by_case
from evreg.stats.columns import Cell, Column, column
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
    def is_macro_f1(self) -> bool:
        return bool(self.pairs) and all(pair.before.classes and pair.after.classes for pair in self.pairs)

    @cached_property
    def inference(self) -> tuple[Interval | None, float]:
        """The 95% interval of the change, and the p-value that it is for the worse."""
        if self.metric in LATENCY:
            # Timing jitters call by call, whatever the cases have in common, so clusters play no part.
            before, after = [pair.before.points for pair in self.pairs], [pair.after.points for pair in self.pairs]
            return bootstrap_shift(before, after, LATENCY[self.metric], self.resamples)
        changes = self.changes
        if self.is_macro_f1:
            old = macro_f1_by_case([pair.before.classes for pair in self.pairs])
            new = macro_f1_by_case([pair.after.classes for pair in self.pairs])
            changes = [now - was for was, now in zip(old, new, strict=True)]
        clusters = clustered(zip((pair.cluster for pair in self.pairs), changes, strict=True))
        interval = (
            amount_interval(clusters) if self.metric in AMOUNTS or self.is_macro_f1 else change_interval(clusters)
        )
        return interval, p_positive(clusters, self.worse)

    @property
    def p_worse(self) -> float:
        return self.inference[1] if self.pairs else 1.0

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
            interval=self.inference[0],
            p_worse=self.p_worse,
            errors=sum(pair.after.errored for pair in self.pairs),
            uncertain=sum(pair.after.uncertain for pair in self.pairs),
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
    pairs, left_out, unknown = [], 0, 0
    for case in ids:
        old, new = before.get(case), after.get(case)
        if old is None or new is None:
            continue
        if (old.errored or old.uncertain) and metric != "error_rate":
            left_out += 1
        elif old.value is None or new.value is None:
            unknown += not new.errored
        else:
            pairs.append(Pair(case, suite.cluster_of(suite.cases[case]) if suite.cluster else case, old, new))
    return Paired(metric, worse or (-1 if higher_is_better(metric) else 1), pairs, left_out, unknown, resamples)


def too_few(paired: int, size: int) -> bool:
    return paired * 2 < size


def series_break(candidate: Measured, baseline: Measured, check: str) -> str | None:
    """What changed about a check that both runs have, if its scores can no longer be compared."""
    if grading(candidate.suite, check) != grading(baseline.suite, check):
        changed = candidate.suite.instruments[check].differences(baseline.suite.instruments[check])
        return ", ".join(changed) or "definition"
    served = [measured.run.served_judges.get(check) for measured in (baseline, candidate)]
    if all(served) and served[0] != served[1]:
        return f"served judge model ({' to '.join('+'.join(models or ()) for models in served)})"
    return None


class Pairing:
    """Two single runs of one suite as they were recorded, on the cases and checks that can be compared."""

    def __init__(self, candidate: Measured, baseline: Measured) -> None:
        self.candidate, self.baseline = candidate, baseline
        common = [name for name in candidate.suite.instruments if name in baseline.suite.instruments]
        self.breaks = {name: cause for name in common if (cause := series_break(candidate, baseline, name))}
        self.checks = [name for name in common if name not in self.breaks]
        earlier = baseline.suite.cases
        self.cases = {
            name: case
            for name, case in candidate.suite.cases.items()
            if name in baseline.results and case.pairs_with(earlier[name])
        }
        self._columns: dict[str, list[Column]] = {}

    def paired(self, metric: str, ids: Iterable[str], resamples: int = RESAMPLES) -> Paired:
        if metric not in self._columns:
            marks = {name: self.candidate.suite.pass_marks[name] for name in self.checks}
            self._columns[metric] = [column(metric, run.results, marks) for run in (self.baseline, self.candidate)]
        before, after = self._columns[metric]
        return pair_up(metric, before, after, filter(self.cases.__contains__, ids), self.baseline.suite, 0, resamples)
