"""A metric for each case of a pool, with unknown results taken at their worst or their best."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from itertools import count

from evreg.gating.pooling import Pooled, Result
from evreg.models.metrics import AMOUNTS, MACRO_F1, OVER_REPEATS, higher_is_better
from evreg.models.outcomes import Results, Unscored
from evreg.stats.columns import OVER_PASSES, Cell, Column, Forgiven, Marks, column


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


class Reader:
    """Keeps what it has read, since several rules and the overview read the same results."""

    def __init__(self) -> None:
        self._samples: dict[int, tuple[Pooled, Results]] = {}  # by id, with the value that keeps that id in use
        self._columns: dict[tuple[object, ...], Column] = {}

    def _column(self, metric: str, pooled: Pooled, marks: Marks, as_one: Forgiven, cost_most: bool = False) -> Column:
        if id(pooled) not in self._samples:
            samples = {case: tuple([result.sample for result in found]) for case, found in pooled.items()}
            self._samples[id(pooled)] = pooled, samples
        key = id(pooled), metric, *marks.items(), as_one, cost_most
        if key not in self._columns:
            self._columns[key] = column(metric, self._samples[id(pooled)][1], marks, as_one, errors_cost_most=cost_most)
        return self._columns[key]

    def read(
        self, metric: str, pooled: Pooled, marks: Marks, assume: Assume, worse: int, repeats: Mapping[str, int]
    ) -> Column:
        """`worse` is the sign of a change that the rule dislikes: under a ceiling on a score, the worst is 1."""
        as_one = gone_well = _GONE_WELL.get(assume, ())
        if assume is not Assume.RECORDED and worse > 0 and higher_is_better(metric):
            as_one = tuple(kind for kind in Unscored if kind not in gone_well)
        if metric not in OVER_REPEATS:
            cost_most = assume is Assume.WORST and (metric in AMOUNTS or metric.endswith(MACRO_F1))
            return self._column(metric, pooled, marks, as_one, cost_most)
        # A run's further tries would lift `pass_any`, and lower `pass_all`.
        first = {case: _first_tries(found, repeats.get(case, 1)) for case, found in pooled.items()}
        passes = self._column("pass_rate", first, marks, as_one)
        return {case: _over_repeats(metric, cell, repeats.get(case, 1)) for case, cell in passes.items()}


def run_sizes(pooled: Pooled) -> dict[str, int]:
    """How many repeats of each case one run has. Replayed rows can be repeats that no suite declares."""
    return {case: sum(result.slot[0] == found[0].slot[0] for result in found) for case, found in pooled.items()}
