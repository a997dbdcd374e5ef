"""Results by case, and a metric's value for each, with unknown results taken at their worst or their best (law 3)."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from enum import Enum
from functools import cached_property
from itertools import count
from typing import NamedTuple

from evreg.models.facts import Measured
from evreg.models.metrics import AMOUNTS, MACRO_F1, OVER_REPEATS, higher_is_better
from evreg.models.outcomes import Sample, Unscored
from evreg.stats.columns import OVER_PASSES, Cell, Column, Columns, Marks

Call = tuple[str, int]  # a run, and the repeat in it


class Result(NamedTuple):
    """One answer to one case, with every score that any record gives it."""

    sample: Sample
    call: Call  # the call that produced the answer, or its model replies
    slot: Call  # where this side first recorded it
    record: Measured  # the last record that added to it
    time: datetime  # of the call

    @property
    def is_extra(self) -> bool:
        return self.record.run.purpose == "sample"


class Assume(Enum):
    RECORDED = "an unscored result counts as 0"
    WORST = "every unscored result went badly"
    NO_ERRORS = "errors would have gone well"
    BEST = "errors and uncertain verdicts would have gone well"


_GONE_WELL = {Assume.NO_ERRORS: (Unscored.ERROR,), Assume.BEST: (Unscored.ERROR, Unscored.UNCERTAIN)}


def _over_repeats(metric: str, passes: Cell, size: int) -> Cell:
    """`pass_any` and its kin move with the number of repeats, so every `size` results make one value."""
    size = min(size, len(passes.points))
    starts = range(0, len(passes.points) - size + 1, size)
    points = tuple(OVER_PASSES[metric](list(map(bool, passes.points[at : at + size]))) for at in starts)
    return passes._replace(value=sum(points) / len(points), points=points)


def _first_tries(results: Sequence[Result], size: int) -> tuple[Result, ...]:
    """Every sample, and the first `size` results of each run."""
    tries = defaultdict[str, Iterator[int]](count)
    return tuple(result for result in results if result.is_extra or next(tries[result.slot[0]]) < size)


class Pooled(dict[str, tuple[Result, ...]]):
    """Several rules read the same results, so nothing may be added once they have been read."""

    @cached_property
    def columns(self) -> Columns:
        return Columns({case: tuple([result.sample for result in found]) for case, found in self.items()})

    @cached_property
    def run_sizes(self) -> dict[str, int]:
        """How many repeats of each case one run has. Replayed rows can be repeats that no suite declares."""
        return {case: sum(result.slot[0] == found[0].slot[0] for result in found) for case, found in self.items()}

    def read(self, metric: str, marks: Marks, assume: Assume, worse: int, repeats: Mapping[str, int]) -> Column:
        """`worse` is the sign of a change that the rule dislikes: under a ceiling on a score, the worst is 1."""
        as_one = gone_well = _GONE_WELL.get(assume, ())
        if assume is not Assume.RECORDED and worse > 0 and higher_is_better(metric):
            as_one = tuple(kind for kind in Unscored if kind not in gone_well)
        if metric not in OVER_REPEATS:
            cost_most = assume is Assume.WORST and (metric in AMOUNTS or metric.endswith(MACRO_F1))
            return self.columns.of(metric, marks, as_one, cost_most)
        # A run's further tries would lift `pass_any`, and lower `pass_all`.
        first = Pooled({case: _first_tries(found, repeats.get(case, 1)) for case, found in self.items()})
        passes = first.columns.of("pass_rate", marks, as_one)
        return {case: _over_repeats(metric, cell, repeats.get(case, 1)) for case, cell in passes.items()}
