"""A run's metrics under the assumptions that the gate tries in turn."""

from collections.abc import Collection
from enum import Enum

from evreg.models.facts import Measured
from evreg.models.metrics import AMOUNTS, OVER_ALL_CHECKS, OVER_REPEATS, higher_is_better
from evreg.models.outcomes import Results, Unscored
from evreg.stats.columns import Column, column


class Assume(Enum):
    """What to make of outcomes that have no score."""

    RECORDED = "as recorded"
    WORST = "the worst"
    NO_ERRORS = "errors would have gone well"
    ALL_WELL = "errors and uncertain verdicts would have gone well"


_GONE_WELL = {
    Assume.WORST: (),
    Assume.NO_ERRORS: (Unscored.ERROR,),
    Assume.ALL_WELL: (Unscored.ERROR, Unscored.UNCERTAIN),
}


class Readings:
    """`checks` limits `pass_rate` and its kin to some of the run's checks.

    `pass_any` and its kin move with the number of repeats, so they read no more of them than `like` has.
    """

    def __init__(self, measured: Measured, checks: Collection[str] | None = None, like: Results | None = None) -> None:
        self.measured, self._like = measured, like
        marks = measured.suite.pass_marks
        self.marks = marks if checks is None else {name: marks[name] for name in checks}
        self._columns: dict[tuple[str, tuple[Unscored, ...], bool], Column] = {}

    def column(self, metric: str, assume: Assume = Assume.RECORDED, worse: int = 0) -> Column:
        """`worse` is the sign of a change that the rule dislikes: for a ceiling on a score, the worst is 1."""
        gone_well = _GONE_WELL.get(assume, ())
        as_one: tuple[Unscored, ...] = gone_well
        if assume is not Assume.RECORDED and worse > 0 and higher_is_better(metric):
            as_one = tuple(kind for kind in Unscored if kind not in gone_well)
        key = metric, as_one, metric in AMOUNTS and assume is Assume.WORST and worse > 0
        if key not in self._columns:
            results = self.measured.results
            if metric in OVER_REPEATS and self._like:
                results = {case: samples[: len(self._like.get(case, samples))] for case, samples in results.items()}
            self._columns[key] = column(metric, results, self.marks, as_one, errors_cost_most=key[2])
        return self._columns[key]

    def checks_behind(self, metric: str) -> list[str]:
        if metric in OVER_ALL_CHECKS:
            return list(self.marks)
        return [metric] if metric in self.measured.suite.instruments else []
