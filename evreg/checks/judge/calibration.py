"""A judge's answers against people's."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from statistics import fmean, median
from typing import Any, NamedTuple

from evreg.checks.judge.labels import Label
from evreg.models.judging import Agreement, Bias, Findings, ReviewerPair
from evreg.models.rubric import ERROR, UNCERTAIN, Answer, Rubric, spelt
from evreg.stats.agreement import cohen_kappa
from evreg.stats.means import change_interval, proportion_interval, score_interval

_UNDECIDED = (UNCERTAIN, ERROR)
_FAMILIES = {
    "gpt": r"gpt|\bo\d\b|davinci",
    "claude": r"claude|\b(opus|sonnet|haiku)\b",
    "gemini": r"gemini|gemma",
    "llama": r"llama",
    "mistral": r"mi[sx]tral|(code|magi|mini|dev)stral",
}


class JudgedLabel(NamedTuple):
    """One labelled row. A pair has an answer for each order, both in the terms of its label."""

    label: Label
    truth: Answer
    answers: tuple[Answer, ...]

    @property
    def agrees(self) -> bool:
        return all(answer == self.truth for answer in self.answers)


def family(model: str) -> str:
    """A known maker's line of models, or else the first word of the name."""
    name = model.casefold().rpartition("/")[2]
    known = next((line for line, pattern in _FAMILIES.items() if re.search(pattern, name)), None)
    return known or re.split(r"[^a-z]", name)[0] or name


def _kappa(pairs: Sequence[tuple[Answer, Answer]], rubric: Rubric) -> float | None:
    def squared(first: Answer, second: Answer) -> float:
        return 1.0 if second in _UNDECIDED else (rubric.score(first) - rubric.score(second)) ** 2

    return cohen_kappa(pairs, squared) if rubric.scale else cohen_kappa(pairs)


def _error_rate(name: str, rows: Sequence[JudgedLabel], rubric: Rubric, *, good: bool) -> dict[str, Any]:
    """A judge that gave no verdict is taken to have given the wrong one. An uncertain one goes to a person."""
    answers = [row.answers[0] for row in rows if rubric.accepts(row.truth) == good]
    if not answers or rubric.kind == "pairwise":
        return {}
    wrong = sum(answer == ERROR or (answer != UNCERTAIN and rubric.accepts(answer) != good) for answer in answers)
    return {name: wrong / len(answers), f"{name}_interval": proportion_interval(wrong, len(answers))}


def _agreement(rows: Sequence[JudgedLabel], rubric: Rubric) -> Agreement:
    # The two orders of a pair are not two independent tests, so the interval takes their mean.
    hits = [fmean(answer == row.truth for answer in row.answers) for row in rows]
    return Agreement(
        n=len(rows),
        accuracy=fmean(hits),
        accuracy_interval=score_interval([[hit] for hit in hits]),
        kappa=_kappa([(row.truth, answer) for row in rows for answer in row.answers], rubric),
        **_error_rate("false_pass", rows, rubric, good=False),
        **_error_rate("false_fail", rows, rubric, good=True),
    )


def _confusion(rows: Sequence[JudgedLabel], rubric: Rubric) -> dict[str, dict[str, int]]:
    counts = Counter((row.truth, answer) for row in rows for answer in row.answers)
    seen = {answer for pair in counts for answer in pair}
    decided: Sequence[Answer] = rubric.verdicts
    if rubric.scale:
        decided = sorted({*map(float, rubric.scale.points), *(point for point in seen if isinstance(point, float))})
    columns = [*decided, *(name for name in _UNDECIDED if name in seen)]
    return {spelt(truth): {spelt(answer): counts[truth, answer] for answer in columns} for truth in decided}


def _label_counts(rows: Sequence[JudgedLabel], rubric: Rubric) -> dict[str, int]:
    if rubric.kind == "pairwise":
        return {name: sum(row.truth == name for row in rows) for name in "AB"}
    good = sum(rubric.accepts(row.truth) for row in rows)
    return {"pass": good, "fail": len(rows) - good}


def _reviewer_pairs(labels: Iterable[Label], rubric: Rubric) -> Iterator[ReviewerPair]:
    shared: defaultdict[tuple[str, str], list[tuple[Answer, Answer]]] = defaultdict(list)
    for label in labels:
        decided = sorted(name for name, answer in label.reviewers.items() if answer != UNCERTAIN)
        for first, second in combinations(decided, 2):
            shared[first, second].append((label.reviewers[first], label.reviewers[second]))
    for names, pairs in sorted(shared.items()):
        same = fmean(first == second for first, second in pairs)
        yield ReviewerPair(reviewers=names, n=len(pairs), agreement=same, kappa=_kappa(pairs, rubric))


def _lean(values: Iterable[float]) -> Bias | None:
    listed = list(values)
    if not listed:
        return None
    return Bias(value=fmean(listed), interval=change_interval([[value] for value in listed]), n=len(listed))


def _length_bias(rows: Sequence[JudgedLabel], rubric: Rubric) -> Bias | None:
    """What the judge scores above people, counted for the longer output and against the shorter."""
    decided = [row for row in rows if not any(answer in _UNDECIDED for answer in row.answers)]
    sizes = [[len(str(row.label.data[name])) for name in rubric.judged] for row in decided]
    if rubric.kind == "pairwise":
        longer = [float(a - b) for a, b in sizes]
    else:
        # Within a label, so that a judge that is merely lenient does not seem to like whichever class is longer.
        by_label = defaultdict(list)
        for row, (size,) in zip(decided, sizes, strict=True):
            by_label[row.truth].append(size)
        middles = {truth: median(group) for truth, group in by_label.items()}
        longer = [size - middles[row.truth] for row, (size,) in zip(decided, sizes, strict=True)]
    excess = (fmean(map(rubric.score, row.answers)) - rubric.score(row.truth) for row in decided)
    return _lean(extra if by > 0 else -extra for extra, by in zip(excess, longer, strict=True) if by)


def _order_effects(rows: Sequence[JudgedLabel], rubric: Rubric) -> dict[str, Any]:
    if rubric.kind != "pairwise":
        return {}
    decided = [row.answers for row in rows if not any(answer in _UNDECIDED for answer in row.answers)]
    return {
        "order_agreement": sum(first == second for first, second in decided) / len(rows),
        "orders": {
            name: _agreement([row._replace(answers=(row.answers[order],)) for row in rows], rubric)
            for order, name in enumerate(("original", "swapped"))
        },
        # What A gains by being shown first.
        "position_bias": _lean(rubric.score(first) - rubric.score(second) for first, second in decided),
    }


def findings(rows: Sequence[JudgedLabel], labels: Iterable[Label], rubric: Rubric) -> Findings:
    """`labels` includes the rows that people split on, which say the most about how far they agree."""
    categories = defaultdict(list)
    for row in rows:
        if row.label.category:
            categories[row.label.category].append(row)
    answers = Counter(answer for row in rows for answer in row.answers)
    return Findings(
        **dict(_agreement(rows, rubric)),
        label_counts=_label_counts(rows, rubric),
        confusion=_confusion(rows, rubric),
        errors=answers[ERROR],
        uncertain=answers[UNCERTAIN],
        categories={name: _agreement(group, rubric) for name, group in sorted(categories.items())},
        reviewers=tuple(_reviewer_pairs(labels, rubric)),
        length_bias=_length_bias(rows, rubric),
        **_order_effects(rows, rubric),
    )
