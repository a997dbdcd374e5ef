"""From samples to one value per case: the single definition of every metric."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from evreg.models.metrics import AMOUNTS, BUILT_IN, EPSILON, LATENCY, MACRO_F1, OVER_ALL_CHECKS, OVER_REPEATS, check_of
from evreg.models.outcomes import ClassPair, Results, Sample, Score, Unscored
from evreg.stats.classes import EVERY_OTHER

Marks = Mapping[str, float]  # check -> the score at which it passes
Forgiven = tuple[Unscored, ...]
Scores = tuple[Score | None, ...]  # None where a check does not apply


class Cell(NamedTuple):
    """One case's value. `points` are its repeats, and `value` is None where it is unknown."""

    value: float | None
    points: tuple[float, ...] = ()
    errored: bool = False
    uncertain: bool = False
    skipped: bool = False
    classes: tuple[ClassPair, ...] = ()  # for macro-F1, which is no mean of `value`


Column = dict[str, Cell]

_AMOUNT_FIELDS = dict.fromkeys(LATENCY, "latency_ms") | {"cost_per_task": "cost", "tokens_per_task": "tokens"}
OVER_PASSES: dict[str, Callable[[list[bool]], float]] = {
    "pass_rate": lambda passes: sum(passes) / len(passes),
    "pass_all": lambda passes: float(all(passes)),
    "pass_any": lambda passes: float(any(passes)),
    "flip_rate": lambda passes: float(any(passes) and not all(passes)),
}
_UNKNOWN = Cell(None)
# Most cases of a large suite have one of a few patterns of scores, so their cells are shared.
_shared = lru_cache(maxsize=4096)


def metric_names(checks: Iterable[str], results: Results) -> list[str]:
    repeated = max(map(len, results.values()), default=1) > 1
    classifiers = {check for samples in results.values() for sample in samples for check in sample.classes}
    own = [name for check in checks for name in ([check, check + MACRO_F1] if check in classifiers else [check])]
    return [*own, *(name for name in BUILT_IN if repeated or name not in OVER_REPEATS)]


def clears(score: Score, mark: float, forgiven: Forgiven = ()) -> bool:
    return score in forgiven if isinstance(score, Unscored) else score >= mark - EPSILON


def passes(sample: Sample, marks: Marks) -> bool:
    return all(clears(score, marks[check]) for check, score in sample.scores.items() if check in marks)


def _flags(scores: Scores) -> tuple[bool, bool, bool]:
    return Unscored.ERROR in scores, Unscored.UNCERTAIN in scores, Unscored.SKIPPED in scores


@_shared
def _check_cell(repeats: Scores, forgiven: Forgiven) -> Cell | None:
    scores = [score for score in repeats if score is not None]
    points = tuple(float(score in forgiven) if isinstance(score, Unscored) else score for score in scores)
    return Cell(sum(points) / len(points), points, *_flags(repeats)) if points else None


@_shared
def _passing_cell(
    metric: str, repeats: tuple[Scores, ...], marks: tuple[float, ...], forgiven: Forgiven
) -> Cell | None:
    scores = tuple(score for repeat in repeats for score in repeat if score is not None)
    passed = [
        all(score is None or clears(score, mark, forgiven) for score, mark in zip(repeat, marks, strict=True))
        for repeat in repeats
    ]
    value = OVER_PASSES[metric](passed)
    points = tuple(map(float, passed)) if metric == "pass_rate" else (value,)
    return Cell(value, points, *_flags(scores)) if scores else None


@_shared
def _error_cell(errored: tuple[bool, ...], forgiven: Forgiven) -> Cell:
    points = tuple(float(failed and Unscored.ERROR not in forgiven) for failed in errored)
    return Cell(sum(points) / len(points), points, any(errored))


def has_error(sample: Sample, checks: Iterable[str]) -> bool:
    """Whether the call failed, or one of these checks did."""
    return sample.errored and (
        sample.error is not None or any(sample.scores.get(check) is Unscored.ERROR for check in checks)
    )


def _amount_cell(read: Callable[[Sample], float | None], samples: Sequence[Sample], error_as: float | None) -> Cell:
    points, errored = [], False
    for sample in samples:
        amount = read(sample)
        if sample.error:
            errored, amount = True, amount if error_as is None else error_as
        elif amount is None:
            return _UNKNOWN
        if amount is not None:
            points.append(float(amount))
    return Cell(sum(points) / len(points) if points else None, tuple(points), errored)


def _amounts(metric: str, results: Results, errors_cost_most: bool) -> Column:
    read = attrgetter(_AMOUNT_FIELDS[metric])
    if all(read(sample) is None and not sample.error for samples in results.values() for sample in samples):
        return dict.fromkeys(results, _UNKNOWN)
    highest = None
    if errors_cost_most:
        amounts = (read(sample) for samples in results.values() for sample in samples)
        highest = max((amount for amount in amounts if amount is not None), default=None)
    return {case: _amount_cell(read, samples, highest) for case, samples in results.items()}


def _class_pair(sample: Sample, check: str, forgiven: Forgiven, errors_cost_most: bool) -> ClassPair:
    expected, given = sample.classes[check]
    if (score := sample.scores[check]) in forgiven:
        return expected, expected
    return expected, EVERY_OTHER if errors_cost_most and isinstance(score, Unscored) else given


def _classified(check: str, results: Results, forgiven: Forgiven, errors_cost_most: bool) -> Column:
    return {
        case: cell._replace(classes=pairs)
        for case, cell in column(check, results, {}, forgiven).items()
        if (
            pairs := tuple(
                _class_pair(s, check, forgiven, errors_cost_most) for s in results[case] if check in s.classes
            )
        )
    }


def column(
    metric: str, results: Results, marks: Marks, forgiven: Forgiven = (), *, errors_cost_most: bool = False
) -> Column:
    """A metric for every case that it applies to.

    Unscored outcomes count as 0, or as 1 if `forgiven`. With `errors_cost_most`, a failed call is
    given the run's highest latency or cost, so that failing fast never looks good. For macro-F1 it
    then counts against every class, so that an error never scores above a wrong answer.
    """
    if metric in AMOUNTS:
        return _amounts(metric, results, errors_cost_most)
    if metric.endswith(MACRO_F1) and metric not in marks:
        return _classified(check_of(metric), results, forgiven, errors_cost_most)
    repeats = results.values()
    cells: list[Cell | None]
    if metric == "error_rate":
        cells = [_error_cell(tuple([has_error(one, marks) for one in samples]), forgiven) for samples in repeats]
    elif metric in OVER_ALL_CHECKS:
        patterns = (tuple([tuple(map(sample.scores.get, marks)) for sample in samples]) for samples in repeats)
        pass_marks = tuple(marks.values())
        cells = [_passing_cell(metric, pattern, pass_marks, forgiven) for pattern in patterns]
    else:
        cells = [_check_cell(tuple([sample.scores.get(metric) for sample in samples]), forgiven) for samples in repeats]
    return {case: cell for case, cell in zip(results, cells, strict=True) if cell is not None}
