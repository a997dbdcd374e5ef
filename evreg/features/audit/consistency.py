"""Whether what a run's record claims follows from its case results."""

import math
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta

from evreg.errors import DamagedRecord
from evreg.ledger.contents import decode_results, decode_suite
from evreg.models.outcomes import Evidence, Results, Sample, sample_of
from evreg.models.records import Metric, Run, Stored
from evreg.models.suite import Suite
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


def _metric_mismatches(claimed: Mapping[str, Metric], derived: Mapping[str, Metric]) -> Iterator[str]:
    for name in sorted(claimed.keys() | derived.keys()):
        if name not in derived:
            yield f"the record has a metric {name}, which no case result gives"
        elif name not in claimed:
            yield f"the case results give a metric {name}, which the record lacks"
        else:
            ours, theirs = _figures(claimed[name]), _figures(derived[name])
            if figure := next((figure for figure in ours if not _same(ours[figure], theirs[figure])), None):
                yield f"{name}: the record's {figure} is {ours[figure]}, but the case results give {theirs[figure]}"


def mismatches(run: Run, suite: Suite, results: Results) -> list[str]:
    """What the record says and its case results don't. Empty when the metrics follow from them."""
    found = list(_metric_mismatches(run.metrics, summarise(suite, results)))
    # Known failures expire by date, and a command may run past midnight.
    started = datetime.fromisoformat(run.created).date()
    rates = (ruled_error_rate(suite, results, started + timedelta(days=days)) for days in (0, -1, 1))
    if not any(_same(run.ruled_error_rate, rate) for rate in rates):
        found.append(f"the record's error rate of {run.ruled_error_rate} does not follow from the case results")
    return found


def evidence_mismatch(results: Results, rows: Iterable[Evidence]) -> str | None:
    """The first case whose scores in the evidence are not those in the ledger."""
    samples: dict[str, dict[int, Sample]] = {}
    for row in rows:
        samples.setdefault(row["id"], {})[row["repeat"]] = sample_of(row)
    for case, recorded in results.items():
        if [item.scores for _, item in sorted(samples.get(case, {}).items())] != [item.scores for item in recorded]:
            return f"the evidence and the results differ on case {case}"
    return None


def run_mismatches(filed: Stored[Run], objects: Mapping[str, bytes]) -> list[str]:
    """The same, from stored bytes. `objects` maps hashes to content, and holds the manifest and the results."""
    run = filed.record
    try:
        suite = decode_suite(filed, [objects[digest] for digest in run.manifest])
        return mismatches(run, suite, decode_results(filed, suite, [objects[digest] for digest in run.results]))
    except DamagedRecord as error:
        return [error.what]
    except (KeyError, TypeError, ValueError) as error:
        return [f"its metrics cannot be worked out again: {type(error).__name__}: {error}"]
