"""Which run is best, and which of the others could be as good.

The best of many is partly the luckiest. Any run might have come first, so the test of each against the best is
corrected for every ordered pair of runs. Among equally good runs, the chance that any is called worse is then
at most 5%.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from evreg.models.facts import Measured
from evreg.models.metrics import LATENCY, OVER_ALL_CHECKS, OVER_REPEATS, higher_is_better
from evreg.models.records import Metric
from evreg.models.suite import Suite
from evreg.stats.columns import Cell, Column, column
from evreg.stats.means import clustered, p_positive
from evreg.stats.summary import summarise_column, value_of

ALPHA = 0.05
CaseKey = tuple[str, str, str, tuple[str, ...]]  # id, the hashes of its stimulus and its answer key, its checks


@dataclass(frozen=True)
class Ranked:
    index: int  # among the runs that were given
    score: Metric  # on the cases that the whole ranking shares
    p_worse: float  # than the best, corrected

    @property
    def tied(self) -> bool:
        return self.p_worse > ALPHA


@dataclass
class _Series:
    scoring: object
    cases: set[CaseKey]
    most_cases: int
    members: list[int] = field(default_factory=list)


def _series_of(run: Measured, metric: str) -> _Series:
    suite = run.suite
    checks = [name for name in suite.instruments if name == metric or metric in OVER_ALL_CHECKS]
    scoring = (
        suite.label,
        {name: (suite.instruments[name].hash, run.run.served_judges.get(name)) for name in checks},
        {name: suite.pass_marks[name] for name in checks if metric in OVER_ALL_CHECKS},
        suite.required - {metric} if metric in checks else None,  # they keep outputs from a judge
        suite.repeats if metric in OVER_REPEATS else None,
        run.run.environment if metric in LATENCY else None,
    )
    cases = {
        (case.id, case.stimulus_hash, case.key_hash, tuple(sorted({*case.metrics} & {*checks})))
        for case in map(suite.cases.__getitem__, run.results)
    }
    return _Series(scoring, cases, len(cases))


def _comparable(runs: Sequence[Measured], metric: str) -> list[_Series]:
    """Runs are ranked together if they were scored alike, and share more than half of their cases."""
    found: list[_Series] = []
    for index, run in enumerate(runs):
        own = _series_of(run, metric)
        for series in found:
            shared, most = series.cases & own.cases, max(series.most_cases, own.most_cases)
            if series.scoring == own.scoring and 2 * len(shared) > most:
                series.cases, series.most_cases = shared, most
                break
        else:
            found.append(series := own)
        series.members.append(index)
    return found


def _p_worse(cells: Column, best: Column, metric: str, suite: Suite) -> float:
    if metric in LATENCY:
        # A quantile is no mean of cases, but the share of calls that are slower than the best's quantile is.
        limit = value_of(metric, best.values()) or 0.0
        cells, best = (
            {case: Cell(fmean(ms > limit for ms in cell.points)) for case, cell in side.items() if cell.points}
            for side in (cells, best)
        )
    changes = (
        (suite.cluster_of(suite.cases[case]), cell.value - top)
        for case, cell in cells.items()
        if case in best and cell.value is not None and (top := best[case].value) is not None
    )
    return p_positive(clustered(changes), -1 if higher_is_better(metric) else 1)


def _rank_series(runs: Sequence[Measured], members: list[int], cases: Collection[str], metric: str) -> list[Ranked]:
    columns, scores = {}, {}
    for index in members:
        run = runs[index]
        results = {case: samples for case, samples in run.results.items() if case in cases}
        # An error scores 0, or the run's highest cost or latency: failing must never be the way to win.
        columns[index] = column(metric, results, run.suite.pass_marks, errors_cost_most=True)
        scores[index] = summarise_column(metric, columns[index], run.suite)
    sign = -1 if higher_is_better(metric) else 1
    values = {index: sign * score.value for index, score in scores.items() if score.value is not None}
    order = sorted(values, key=values.__getitem__)
    pairs = max(1, len(order) * (len(order) - 1))
    p_values = (_p_worse(columns[index], columns[order[0]], metric, runs[index].suite) for index in order)
    return [Ranked(index, scores[index], min(1.0, p * pairs)) for index, p in zip(order, p_values, strict=True)]


def rank(runs: Sequence[Measured], metric: str) -> list[list[Ranked]]:
    """One ranking for each series, best first. A run that has no value of the metric is in none."""
    rankings = (
        _rank_series(runs, series.members, {key[0] for key in series.cases}, metric)
        for series in _comparable(runs, metric)
    )
    return [ranking for ranking in rankings if ranking]
