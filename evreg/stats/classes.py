"""A classifier's confusion matrix and macro-F1."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache

from evreg.models.outcomes import NO_CLASS, ClassPair, Results

Repeats = Sequence[ClassPair]  # one case's answers, which share its weight
# Stands for an unknown answer at its worst: a miss for the right class, and a false alarm for every other.
EVERY_OTHER = "\0"


def confusion_matrix(check: str, results: Results) -> dict[str, dict[str, int]]:
    """How many outputs gave each class, by the class that was expected."""
    counts = Counter(
        sample.classes[check] for samples in results.values() for sample in samples if check in sample.classes
    )
    given = sorted({name for pair in counts for name in pair}, key=lambda name: (name == NO_CLASS, name))
    return {row: {name: counts[row, name] for name in given} for row in sorted({row for row, _ in counts})}


def _tally(cases: Iterable[Repeats], classes: Collection[str]) -> tuple[dict[str, float], dict[str, float]]:
    """For each class: its right answers, and how often it was expected plus how often it was given."""
    right, mentions = defaultdict[str, float](float), defaultdict[str, float](float)
    for repeats in cases:
        for expected, given in repeats:
            right[expected] += (given == expected) / len(repeats)
            for name in classes if given == EVERY_OTHER else (expected, given):
                mentions[name] += 1 / len(repeats)
    return right, mentions


def _expected_classes(cases: Iterable[Repeats]) -> list[str]:
    return sorted({expected for repeats in cases for expected, _ in repeats})


def macro_f1(cases: Sequence[Repeats]) -> float:
    """The mean F1 of the classes that some case expects."""
    classes = _expected_classes(cases)
    right, mentions = _tally(cases, classes)
    return sum(2 * right[name] / mentions[name] for name in classes) / len(classes)


def _influence(cases: Sequence[Repeats]) -> Callable[[Repeats], float]:
    """What a case's answers add to the macro-F1 of these cases, were it a mean over them (the delta method)."""
    classes = set(_expected_classes(cases))
    right, mentions = _tally(cases, classes)

    def influence(repeats: Repeats) -> float:
        own_right, own_mentions = _tally([repeats], classes)
        total = sum(
            2 * (own_right[name] - right[name] * own_mentions[name] / mentions[name]) / mentions[name]
            for name in sorted(classes & own_mentions.keys())
        )
        return total * len(cases) / len(classes)

    return influence


def macro_f1_by_case(cases: Sequence[Repeats]) -> list[float]:
    """A value for each case, whose mean is the macro-F1 and whose spread is its standard error.

    Intervals and paired tests for means then serve for macro-F1 too. The values may lie outside 0 to 1.
    """
    whole, influence = macro_f1(cases), _influence(cases)
    return [whole + influence(repeats) for repeats in cases]


def macro_f1_by_answer(cases: Sequence[Repeats]) -> Callable[[ClassPair], float]:
    """A score for each answer, whose mean moves as macro-F1 does. A right one is 1, and a rare class's miss below 0."""
    influence = _influence(cases)
    return cache(lambda pair: 1 + (influence([pair]) - influence([(pair[0], pair[0])])))
