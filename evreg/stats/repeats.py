"""Inference from repeated calls on the same cases. The cases are fixed, so only each one's own noise counts."""

import math
from collections.abc import Iterable
from functools import lru_cache

from evreg.models.metrics import EPSILON
from evreg.stats.distributions import NORMAL

Points = tuple[float, ...]
# Most cases have one of a few patterns of results.
_shared = lru_cache(maxsize=65536)


def average(points: Points) -> float:
    return sum(points) / len(points)


@_shared
def call_variance(own: Points, other: Points) -> float:
    """The variance of one call. With a single result, its distance from the `other` results stands in."""
    if len(own) > 1:
        centre = average(own)
        return sum((point - centre) ** 2 for point in own) / (len(own) - 1)
    return (own[0] - average(other)) ** 2 / (2 if len(other) == 1 else 1)


@_shared
def _shuffled(before: Points, after: Points) -> tuple[float, float, float]:
    """If a case's results could have fallen on either side: its change's variance, third cumulant and step."""
    pooled = before + after
    size, centre = len(pooled), average(pooled)
    reach = size / (len(before) * len(after))
    variance = sum((point - centre) ** 2 for point in pooled) / (size - 1) * reach
    lean = (len(before) - len(after)) / ((size - 1) * (size - 2)) if size > 2 else 0.0
    third = sum((point - centre) ** 3 for point in pooled) * lean * reach**2
    return variance, third, (max(pooled) - min(pooled)) * reach


def p_shifted(shift: float, cases: Iterable[tuple[Points, Points, int]], sign: int) -> float:
    """One-sided p-value of `shift`, the total change in the direction `sign`. Each case comes with its count.

    On pass/fail this is the Cochran-Mantel-Haenszel test. It is corrected for continuity and for skew
    (Wilson-Hilferty), or a few rare failures after many clean results would look certain.
    """
    variance = third = 0.0
    step = math.inf
    for before, after, count in cases:
        own_variance, own_third, own_step = _shuffled(before, after)
        if own_step > EPSILON:
            variance, third, step = variance + own_variance * count, third + own_third * count, min(step, own_step)
    if not variance:
        return float(shift <= EPSILON)
    z, skew = (shift - step / 2) / math.sqrt(variance), sign * third / variance**1.5
    if z > 0 and skew > EPSILON:
        z = 6 / skew * ((1 + skew * z / 2) ** (1 / 3) - 1) + skew / 6
    return NORMAL.cdf(-z)
