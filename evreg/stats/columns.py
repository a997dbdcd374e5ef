"""From samples to one value per case: the single definition of every metric."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from evreg.models.metrics import AMOUNTS, BUILT_IN, EPSILON, LATENCY, OVER_ALL_CHECKS, OVER_REPEATS
from evreg.models.outcomes import Results, Sample, Unscored

Marks = Mapping[str, float]  # check -> the score at which it passes
Forgiven = Collection[Unscored]


class Cell(NamedTuple):
    """One case's value. `points` are its repeats, and `value` is None where it is unknown."""

    value: float | None
    points: tuple[float, ...] = ()
    errored: bool = False
    uncertain: bool = False
    skipped: bool = False


Column = dict[str, Cell]

_AMOUNT_FIELDS = dict.fromkeys(LATENCY, "latency_ms") | {"cost_per_task": "cost", "tokens_per_task": "tokens"}
_OVER_PASSES: dict[str, Callable[[list[bool]], float]] = {
    "pass_rate": lambda passes: sum(passes) / len(passes),
    "pass_all": lambda passes: float(all(passes)),
    "pass_any": lambda passes: float(any(passes)),
    "flip_rate": lambda passes: float(any(passes) and not all(passes)),
}


def metric_names(checks: Iterable[str], results: Results) -> list[str]:
    repeated = any(len(samples) > 1 for samples in results.values())
    return [*checks, *(name for name in BUILT_IN if repeated or name not in OVER_REPEATS)]


def passes(sample: Sample, marks: Marks, forgiven: Forgiven = ()) -> bool:
    for name, score in sample.scores.items():
        if name in marks and (score not in forgiven if isinstance(score, Unscored) else score < marks[name] - EPSILON):
            return False
    return True


def _check_cell(metric: str, samples: Sequence[Sample], forgiven: Forgiven) -> Cell | None:
    scores = [sample.scores[metric] for sample in samples if metric in sample.scores]
    if not scores:
        return None
    points = tuple(float(score in forgiven) if isinstance(score, Unscored) else score for score in scores)
    return Cell(sum(points) / len(points), points, *_flags(scores))


def _flags(scores: Collection[object]) -> tuple[bool, bool, bool]:
    return Unscored.ERROR in scores, Unscored.UNCERTAIN in scores, Unscored.SKIPPED in scores


def _passing_cell(metric: str, samples: Sequence[Sample], marks: Marks, forgiven: Forgiven) -> Cell | None:
    scores = {score for sample in samples for name, score in sample.scores.items() if name in marks}
    if not scores:
        return None
    value = _OVER_PASSES[metric]([passes(sample, marks, forgiven) for sample in samples])
    return Cell(value, (value,), *_flags(scores))


def _error_cell(samples: Sequence[Sample], forgiven: Forgiven) -> Cell:
    errored = [sample.errored for sample in samples]
    value = 0.0 if Unscored.ERROR in forgiven else sum(errored) / len(errored)
    return Cell(value, (value,), any(errored))


def _amount_cell(field: str, samples: Sequence[Sample], error_as: float | None) -> Cell:
    amounts = [getattr(sample, field) if sample.error is None or error_as is None else error_as for sample in samples]
    errored = any(sample.error for sample in samples)
    unknown = any(amount is None and not sample.error for amount, sample in zip(amounts, samples, strict=True))
    points = tuple(float(amount) for amount in amounts if amount is not None)
    return Cell(None, (), errored) if unknown or not points else Cell(sum(points) / len(points), points, errored)


def column(
    metric: str, results: Results, marks: Marks, forgiven: Forgiven = (), *, errors_cost_most: bool = False
) -> Column:
    """A metric for every case that it applies to.

    Unscored outcomes count as 0, or as 1 if `forgiven`. With `errors_cost_most`, a failed call is
    given the run's highest latency or cost, so that failing fast never looks good.
    """
    if metric in AMOUNTS:
        field = _AMOUNT_FIELDS[metric]
        highest = None
        if errors_cost_most:
            amounts = (getattr(sample, field) for samples in results.values() for sample in samples)
            highest = max((amount for amount in amounts if amount is not None), default=None)
        return {case: _amount_cell(field, samples, highest) for case, samples in results.items()}
    if metric == "error_rate":
        return {case: _error_cell(samples, forgiven) for case, samples in results.items()}
    if metric in OVER_ALL_CHECKS:
        cells = ((case, _passing_cell(metric, samples, marks, forgiven)) for case, samples in results.items())
    else:
        cells = ((case, _check_cell(metric, samples, forgiven)) for case, samples in results.items())
    return {case: cell for case, cell in cells if cell is not None}
