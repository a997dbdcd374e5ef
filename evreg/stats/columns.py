"""From samples to one value per case: the single definition of every metric."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from evreg.models.metrics import AMOUNTS, BUILT_IN, EPSILON, LATENCY, MACRO_F1, OVER_ALL_CHECKS, OVER_REPEATS, check_of
from evreg.models.outcomes import ClassPair, Results, Sample, Score, Unscored
from evreg.stats.classes import EVERY_OTHER

Marks = Mapping[str, float]  # check -> the score at which it passes
Forgiven = tuple[Unscored, ...]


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


def metric_names(checks: Iterable[str], results: Results) -> list[str]:
    repeated = max(map(len, results.values()), default=1) > 1
    classifiers = {check for samples in results.values() for sample in samples for check in sample.classes}
    own = [name for check in checks for name in ([check, check + MACRO_F1] if check in classifiers else [check])]
    return [*own, *(name for name in BUILT_IN if repeated or name not in OVER_REPEATS)]


def clears(score: Score, mark: float, forgiven: Forgiven = ()) -> bool:
    return score in forgiven if isinstance(score, Unscored) else score >= mark - EPSILON


def passes(sample: Sample, marks: Marks, forgiven: Forgiven = ()) -> bool:
    return all(clears(score, marks[check], forgiven) for check, score in sample.scores.items() if check in marks)


def has_error(sample: Sample, checks: Iterable[str]) -> bool:
    """Whether the call failed, or one of these checks did."""
    return sample.errored and (
        sample.error is not None or any(sample.scores.get(check) is Unscored.ERROR for check in checks)
    )


def _class_pair(sample: Sample, check: str, forgiven: Forgiven, errors_cost_most: bool) -> ClassPair:
    expected, given = sample.classes[check]
    if (score := sample.scores[check]) in forgiven:
        return expected, expected
    return expected, EVERY_OTHER if errors_cost_most and isinstance(score, Unscored) else given


def _score_cell(
    samples: Sequence[Sample], metric: str, marks: Marks, forgiven: Forgiven, errors_cost_most: bool
) -> Cell | None:
    if metric == "error_rate":
        errored = [has_error(sample, marks) for sample in samples]
        points = tuple(float(failed and Unscored.ERROR not in forgiven) for failed in errored)
        return Cell(sum(points) / len(points), points, any(errored))
    check = metric if metric in marks else check_of(metric)
    checks = marks if metric in OVER_ALL_CHECKS else [check]
    scores = [sample.scores[name] for sample in samples for name in checks if name in sample.scores]
    labelled = [sample for sample in samples if check != metric and check in sample.classes]
    if not scores or (check != metric and not labelled):
        return None
    if metric in OVER_ALL_CHECKS:
        passed = [passes(sample, marks, forgiven) for sample in samples]
        points = tuple(map(float, passed)) if metric == "pass_rate" else (OVER_PASSES[metric](passed),)
    else:
        points = tuple(float(score in forgiven) if isinstance(score, Unscored) else score for score in scores)
    flags = Unscored.ERROR in scores, Unscored.UNCERTAIN in scores, Unscored.SKIPPED in scores
    classes = tuple(_class_pair(sample, check, forgiven, errors_cost_most) for sample in labelled)
    return Cell(sum(points) / len(points), points, *flags, classes)


def _amount_cell(read: Callable[[Sample], float | None], samples: Sequence[Sample], error_as: float | None) -> Cell:
    if len(samples) == 1 and not samples[0].error:  # as for most cases of a large suite
        if (amount := read(samples[0])) is None:
            return _UNKNOWN
        value = float(amount)
        return Cell(value, (value,))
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


class Columns:
    """The metrics of some results. Most cases have one of a few patterns of scores, and each is worked out once."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self._amounts: dict[tuple[str, bool], Column] = {}
        # A rule reads its metric under several assumptions about errors, which mostly change no cell.
        self._last_cells: dict[str, Cell | None] = {}
        self._last_column: Column = {}

    @cached_property
    def _examples(self) -> list[str]:
        """For each case, the first one that has its pattern."""
        first: dict[object, str] = {}
        examples = []
        for case, samples in self.results.items():
            pattern = tuple([(*one.scores, *one.scores.values(), one.error, *one.classes.items()) for one in samples])
            examples.append(first.setdefault(pattern, case))
        return examples

    @cached_property
    def alike(self) -> Counter[str]:
        """One case of each pattern, and how many have it."""
        return Counter(self._examples)

    def tally(self, metric: str, marks: Marks) -> Counter[Cell]:
        """How many cases have each cell, for a metric that is no amount."""
        tally: Counter[Cell] = Counter()
        for case, count in self.alike.items():
            if cell := _score_cell(self.results[case], metric, marks, forgiven=(), errors_cost_most=False):
                tally[cell] += count
        return tally

    @cached_property
    def _unknown(self) -> Column:
        return dict.fromkeys(self.results, _UNKNOWN)

    def _amount(self, field: str, errors_cost_most: bool) -> Column:
        read, every = attrgetter(field), list(chain.from_iterable(self.results.values()))
        known = [amount for amount in map(read, every) if amount is not None]
        if not known and not any(sample.error for sample in every):
            return self._unknown
        highest = max(known, default=None) if errors_cost_most else None
        return {case: _amount_cell(read, samples, highest) for case, samples in self.results.items()}

    def of(self, metric: str, marks: Marks, forgiven: Forgiven = (), errors_cost_most: bool = False) -> Column:
        """A metric for every case that it applies to. Callers share the column, so none may change it.

        Unscored outcomes count as 0, or as 1 if `forgiven`. With `errors_cost_most`, a failed call is
        given the run's highest latency or cost, so that failing fast never looks good. For macro-F1 it
        then counts against every class, so that an error never scores above a wrong answer.
        """
        if metric in AMOUNTS:
            if (key := (_AMOUNT_FIELDS[metric], errors_cost_most)) not in self._amounts:
                self._amounts[key] = self._amount(*key)
            return self._amounts[key]
        results = self.results
        cells = {case: _score_cell(results[case], metric, marks, forgiven, errors_cost_most) for case in self.alike}
        if cells != self._last_cells:
            found = zip(results, map(cells.__getitem__, self._examples), strict=True)
            self._last_cells, self._last_column = cells, {case: cell for case, cell in found if cell}
        return self._last_column


def column(
    metric: str, results: Results, marks: Marks, forgiven: Forgiven = (), *, errors_cost_most: bool = False
) -> Column:
    return Columns(results).of(metric, marks, forgiven, errors_cost_most)
