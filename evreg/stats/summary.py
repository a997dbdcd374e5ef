"""A run's metrics, from its case results."""

from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import date
from functools import lru_cache, partial
from itertools import chain, islice
from operator import itemgetter

from evreg.models.metrics import AMOUNTS, LATENCY
from evreg.models.outcomes import Results
from evreg.models.records import Metric
from evreg.models.suite import ALWAYS_SLICED, Case, Suite
from evreg.stats.classes import macro_f1, macro_f1_by_case
from evreg.stats.columns import Cell, Column, Columns, column, metric_names
from evreg.stats.means import Clusters, amount_interval, clustered, mean, score_interval
from evreg.stats.quantiles import quantile, quantile_interval


def value_of(metric: str, cells: Collection[Cell]) -> float | None:
    values = [cell.value for cell in cells if cell.value is not None]
    if not values:
        return None
    if metric in LATENCY:
        return quantile([point for cell in cells for point in cell.points], LATENCY[metric])
    if classified := [cell.classes for cell in cells if cell.classes]:
        return macro_f1(classified)
    return mean([values])


def _apart(values: Iterable[float]) -> Clusters:
    return list(zip(values, strict=True))


def by_cluster(suite: Suite, cases: Iterable[str], values: Iterable[float]) -> Clusters:
    if suite.cluster is None:
        return _apart(values)
    return clustered((suite.cluster_of(suite.cases[case]), value) for case, value in zip(cases, values, strict=True))


def _summary(metric: str, cells: Collection[Cell], cluster: Callable[[list[float]], Clusters]) -> Metric:
    """`cluster` groups a value for each cell that is known."""
    values, points, errored, uncertain, skipped, classes = (list(map(itemgetter(at), cells)) for at in range(6))
    known = [value for value in values if value is not None]
    counts = {"n": len(known), "errors": sum(errored), "uncertain": sum(uncertain), "skipped": sum(skipped)}
    if not known:
        return Metric(value=None, interval=None, **counts)
    if share := LATENCY.get(metric):
        times = sorted(chain.from_iterable(points))  # once, for both
        interval = quantile_interval(times, share, len(cluster(known)))
        return Metric(value=quantile(times, share), interval=interval, **counts)
    if any(classes) and len(set(known)) > 1:
        unbounded = amount_interval(cluster(macro_f1_by_case(classes)))
        bounds = unbounded and (max(unbounded[0], 0.0), min(unbounded[1], 1.0))
    else:
        bounds = amount_interval(cluster(known)) if metric in AMOUNTS else score_interval(cluster(known))
    return Metric(value=value_of(metric, cells), interval=bounds, **counts)


def summarise_column(metric: str, cells: Column, suite: Suite) -> Metric:
    known = (case for case, cell in cells.items() if cell.value is not None)
    return _summary(metric, cells.values(), partial(by_cluster, suite, known))


@lru_cache(maxsize=1024)
def _summary_of_tally(metric: str, tally: tuple[tuple[Cell, int], ...]) -> Metric:
    """A long history has the same few tallies over and over."""
    return _summary(metric, [cell for cell, count in tally for _ in range(count)], _apart)


def summarise(suite: Suite, results: Results) -> dict[str, Metric]:
    """Where cases are independent, an example stands for all that are like it."""
    columns, marks, metrics = Columns(results), suite.pass_marks, {}
    for name in metric_names(suite.instruments, {case: results[case] for case in columns.alike}):
        if name in AMOUNTS or suite.cluster:
            if cells := columns.of(name, marks):
                metrics[name] = summarise_column(name, cells, suite)
        elif tally := columns.tally(name, marks):
            metrics[name] = _summary_of_tally(name, tuple(tally.items()))
    return metrics


def ruled_error_rate(suite: Suite, results: Results, today: date) -> float:
    ruled = {case: samples for case, samples in results.items() if suite.cases[case].is_ruled(today)}
    return value_of("error_rate", column("error_rate", ruled, suite.pass_marks).values()) or 0.0


def split_by(name: str, cases: Iterable[Case]) -> dict[str, list[str]]:
    """Case ids under each value of a field, keyed as `field=value`."""
    slices: dict[str, list[str]] = {}
    for case in cases:
        for value in dict.fromkeys(case.slices(name)):
            slices.setdefault(f"{name}={value}", []).append(case.id)
    return dict(sorted(slices.items()))


def reported_slices(suite: Suite, most: int | None = None) -> Mapping[str, list[str]]:
    """The slices worth showing: those of fields that divide the cases."""
    splits = (split_by(name, suite.cases.values()) for name in dict.fromkeys((*ALWAYS_SLICED, *suite.slices)))
    return dict(islice(chain.from_iterable(split.items() for split in splits if len(split) > 1), most))
