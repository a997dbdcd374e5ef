"""Tests for drift: several runs of the same cases, and two samples of different cases."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import combinations
from statistics import fmean, pvariance

from evreg.models.metrics import EPSILON
from evreg.stats.distributions import NORMAL
from evreg.stats.means import Clusters, Interval, mean, score_interval

_MOST_EXACT = 150
_GRID = 12


def _exact_tail(varying: Sequence[Sequence[float]], split: int) -> float:
    """Values are rounded to a grid, which keeps the convolution small and leaves pass/fail untouched."""
    step = max(max(values) - min(values) for values in varying) / _GRID
    chances, observed = {0: 1.0}, 0
    for values in varying:
        steps = [round((value - min(values)) / step) for value in values]
        observed += sum(steps[split:])
        sums = Counter(map(sum, combinations(steps, len(steps) - split)))
        following: dict[int, float] = {}
        for added, ways in sums.items():
            share = ways / sums.total()
            for total, chance in chances.items():
                following[total + added] = following.get(total + added, 0.0) + chance * share
        chances = following
    return min(1.0, math.fsum(chance for total, chance in chances.items() if total >= observed))


def p_later_higher(series: Iterable[Sequence[float]], split: int) -> float:
    """One-sided p-value that the runs from `split` on lie above those before. Each item is one cluster's runs.

    Under no change a cluster's values could have come in any order. For two runs this is McNemar's exact test.
    A normal approximation alone would take one rare failure after many clean runs for a certainty.
    """
    varying = [values for values in series if max(values) - min(values) > EPSILON]
    if len(varying) <= _MOST_EXACT:
        return _exact_tail(varying, split) if varying else 1.0
    runs = len(varying[0])
    centred = [[value - fmean(values) for value in values] for values in varying]
    excess = math.fsum(math.fsum(values[split:]) for values in centred)
    spread = math.fsum(value * value for values in centred for value in values)
    return NORMAL.cdf(-excess / math.sqrt(spread * split * (runs - split) / (runs * (runs - 1))))


def _log_choose(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)


def _fisher_tail(before: Sequence[float], after: Sequence[float]) -> float:
    ones, scale = round(sum(before) + sum(after)), _log_choose(len(before) + len(after), len(after))
    zeros = len(before) + len(after) - ones
    terms = (
        math.exp(_log_choose(ones, drawn) + _log_choose(zeros, len(after) - drawn) - scale)
        for drawn in range(round(sum(after)), min(ones, len(after)) + 1)
    )
    return min(1.0, math.fsum(terms))


def p_other_higher(before: Clusters, after: Sequence[float], sign: int) -> float:
    """One-sided p-value that `after` lies above (`sign` 1) or below (-1) an independent sample of scores.

    Fisher's exact test on pass/fail; otherwise a z-test on the pooled variance, with each cluster counted once.
    """
    old, new = [fmean(cluster) for cluster in before], list(after)
    if sign < 0:
        old, new = [1 - value for value in old], [1 - value for value in new]
    if {*old, *new} <= {0.0, 1.0}:
        return _fisher_tail(old, new)
    variance = pvariance([*old, *new]) * (1 / len(old) + 1 / len(new))
    return NORMAL.cdf((fmean(old) - fmean(new)) / math.sqrt(variance)) if variance > EPSILON**2 else 1.0


def unpaired_interval(before: Clusters, after: Sequence[float]) -> Interval:
    """For a difference of two mean scores, from the interval of each (Newcombe's method)."""
    alone = [[value] for value in after]
    (old_low, old_high), (new_low, new_high) = score_interval(before), score_interval(alone)
    old, new = mean(before), mean(alone)
    return new - old - math.hypot(new - new_low, old_high - old), new - old + math.hypot(new_high - new, old - old_low)
