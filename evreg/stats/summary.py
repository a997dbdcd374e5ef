"""A run's metrics, from its case results."""

from collections.abc import Collection, Iterable, Mapping
from datetime import date
from operator import attrgetter

from evreg.models.metrics import AMOUNTS, LATENCY
from evreg.models.outcomes import Results
from evreg.models.records import Metric
from evreg.models.suite import ALWAYS_SLICED, Case, Suite
from evreg.stats.classes import macro_f1, macro_f1_by_case
from evreg.stats.columns import Cell, Column, column, metric_names
from evreg.stats.means import Clusters, Interval, amount_interval, clustered, mean, score_interval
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


def by_cluster(suite: Suite, cases: Iterable[str], values: Iterable[float]) -> Clusters:
    if suite.cluster is None:
        return list(zip(values, strict=True))
    return clustered((suite.cluster_of(suite.cases[case]), value) for case, value in zip(cases, values, strict=True))


def _macro_f1_interval(cells: Column, suite: Suite) -> Interval | None:
    by_case = macro_f1_by_case([cell.classes for cell in cells.values()])
    interval = amount_interval(by_cluster(suite, cells, by_case))
    return interval and (max(interval[0], 0.0), min(interval[1], 1.0))


def summarise_column(metric: str, cells: Column, suite: Suite) -> Metric:
    known = {case: cell.value for case, cell in cells.items() if cell.value is not None}
    clusters = by_cluster(suite, known, known.values())
    if not known:
        interval = None
    elif metric in LATENCY:
        points = [point for cell in cells.values() for point in cell.points]
        interval = quantile_interval(points, LATENCY[metric], len(clusters))
    elif any(cell.classes for cell in cells.values()) and len(set(known.values())) > 1:
        interval = _macro_f1_interval(cells, suite)
    else:
        interval = amount_interval(clusters) if metric in AMOUNTS else score_interval(clusters)
    errors, uncertain, skipped = (
        sum(map(attrgetter(flag), cells.values())) for flag in ("errored", "uncertain", "skipped")
    )
    value = value_of(metric, cells.values())
    return Metric(value=value, n=len(known), errors=errors, uncertain=uncertain, skipped=skipped, interval=interval)


def summarise(suite: Suite, results: Results) -> dict[str, Metric]:
    marks = suite.pass_marks
    latencies = column(min(LATENCY), results, marks)  # every percentile has the same cells
    names = metric_names(suite.instruments, results)
    columns = ((name, latencies if name in LATENCY else column(name, results, marks)) for name in names)
    return {name: summarise_column(name, cells, suite) for name, cells in columns if cells}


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


def reported_slices(suite: Suite) -> Mapping[str, list[str]]:
    """Every slice worth showing: those of fields that divide the cases."""
    splits = (split_by(name, suite.cases.values()) for name in dict.fromkeys((*ALWAYS_SLICED, *suite.slices)))
    return {label: ids for split in splits if len(split) > 1 for label, ids in split.items()}
