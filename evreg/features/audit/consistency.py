"""Whether what a run's record claims follows from its case results."""

import math
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import chain

from evreg.errors import DamagedRecord
from evreg.hashing import short
from evreg.ledger.contents import decode_results, decode_suite
from evreg.models.facts import Measured
from evreg.models.outcomes import Evidence, Results, Score, sample_of
from evreg.models.records import Metric, Run, Stored
from evreg.models.suite import Case
from evreg.stats.summary import ruled_error_rate, summarise

StoredRun = tuple[Stored[Run], Mapping[str, bytes]]  # with its objects, by hash
_BATCH_BYTES = 2**20
_MOST_WORKERS = 8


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
    replayed = {sample.replays[0] for samples in results.values() for sample in samples if sample.replays}
    for origin in sorted(replayed - {*run.reused_from, *run.joined, run.parent}):
        yield f"its results replay run {short(origin)}, which the record does not name"


def _mismatches_of_batch(batch: Sequence[StoredRun]) -> list[tuple[str, str]]:
    found: list[tuple[str, str]] = []
    cases: dict[tuple[str, ...], Mapping[str, Case]] = {}  # most runs share their manifest with others
    for stored, objects in batch:
        run = stored.record
        try:
            if run.manifest not in cases:
                cases[run.manifest] = decode_suite(stored, map(objects.__getitem__, run.manifest)).cases
            suite = replace(decode_suite(stored, ()), cases=cases[run.manifest])
            results = decode_results(stored, suite, map(objects.__getitem__, run.results))
            found += ((stored.id, message) for message in metric_mismatches(Measured(stored.id, run, suite, results)))
        except (DamagedRecord, KeyError, TypeError, ValueError) as error:
            found.append((stored.id, f"its metrics cannot be worked out again: {getattr(error, 'what', repr(error))}"))
    return found


def _batches(runs: Iterable[StoredRun]) -> Iterator[list[StoredRun]]:
    batch, size = [], 0
    for run in runs:
        batch.append(run)
        if (size := size + sum(map(len, run[1].values()))) >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


def mismatches_of_runs(runs: Iterable[StoredRun]) -> Iterator[tuple[str, str]]:
    """(run id, message), in order. Beyond the first batch, the work is spread over the processor's cores."""
    batches, workers = _batches(runs), min(os.cpu_count() or 1, _MOST_WORKERS)
    yield from _mismatches_of_batch(next(batches))
    if not (second := next(batches, None)):
        return
    with ProcessPoolExecutor(workers) as pool:
        waiting: deque[Future[list[tuple[str, str]]]] = deque()
        for batch in chain([second], batches):
            waiting.append(pool.submit(_mismatches_of_batch, batch))
            if len(waiting) > 2 * workers:  # so that only a few batches are in memory
                yield from waiting.popleft().result()
        for future in waiting:
            yield from future.result()


def evidence_mismatch(results: Results, rows: Iterable[Evidence]) -> str | None:
    """The first case whose scores in the evidence are not those in the ledger."""
    scores: dict[str, dict[int, dict[str, Score]]] = {}
    for row in rows:
        scores.setdefault(row["id"], {})[row["repeat"]] = sample_of(row).scores
    for case, samples in results.items():
        if [found for _, found in sorted(scores.get(case, {}).items())] != [sample.scores for sample in samples]:
            return f"the evidence and the results differ on case {case}"
    return None
