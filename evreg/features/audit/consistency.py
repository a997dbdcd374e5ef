"""Whether what a run's record claims follows from its case results."""

import math
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from evreg.models.facts import Measured
from evreg.models.outcomes import Evidence, Results, Score, sample_of
from evreg.models.records import Metric
from evreg.stats.summary import ruled_error_rate, summarise


def _same(one: float | None, other: float | None) -> bool:
    if one is None or other is None:
        return one is other
    # Sums taken in another order differ in their last digits.
    return math.isclose(one, other, rel_tol=1e-9, abs_tol=1e-9)


def _figures(metric: Metric) -> dict[str, float | None]:
    low, high = metric.interval or (None, None)
    counts = {"n": metric.n, "errors": metric.errors, "uncertain": metric.uncertain, "skipped": metric.skipped}
    return {"value": metric.value, **counts, "lower bound": low, "upper bound": high}


def metric_mismatches(measured: Measured) -> Iterator[str]:
    """What the record says and its case results don't."""
    run, suite, results = measured.run, measured.suite, measured.results
    derived = summarise(suite, results)
    for name in sorted(run.metrics.keys() | derived.keys()):
        if name not in derived:
            yield f"the record has a metric {name}, which no case result gives"
        elif name not in run.metrics:
            yield f"the case results give a metric {name}, which the record lacks"
        else:
            stated, actual = _figures(run.metrics[name]), _figures(derived[name])
            if figure := next((figure for figure in stated if not _same(stated[figure], actual[figure])), None):
                yield f"{name}: the record's {figure} is {stated[figure]}, but the case results give {actual[figure]}"
    # Known failures expire by date, and a command may run past midnight.
    started = datetime.fromisoformat(run.created).date()
    rates = (ruled_error_rate(suite, results, started + timedelta(days=days)) for days in (0, -1, 1))
    if not any(_same(run.ruled_error_rate, rate) for rate in rates):
        yield f"the record's error rate of {run.ruled_error_rate} does not follow from the case results"


def evidence_mismatch(results: Results, rows: Iterable[Evidence]) -> str | None:
    """The first case whose scores in the evidence are not those in the ledger."""
    scores: dict[str, dict[int, dict[str, Score]]] = {}
    for row in rows:
        scores.setdefault(row["id"], {})[row["repeat"]] = sample_of(row).scores
    for case, samples in results.items():
        if [found for _, found in sorted(scores.get(case, {}).items())] != [sample.scores for sample in samples]:
            return f"the evidence and the results differ on case {case}"
    return None
