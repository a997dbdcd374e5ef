"""Percentiles of latency, their intervals, and the paired bootstrap."""

import math
import random
from collections.abc import Sequence
from itertools import chain

from evreg.stats.distributions import Z
from evreg.stats.means import Interval

# Larger samples are resampled at this size and rescaled (the m-out-of-n bootstrap).
RESAMPLE_SIZE = 1000


def _of_sorted(ordered: Sequence[float], share: float) -> float:
    position = min(1.0, max(0.0, share)) * (len(ordered) - 1)
    below = int(position)
    above = min(below + 1, len(ordered) - 1)
    return ordered[below] + (ordered[above] - ordered[below]) * (position - below)


def quantile(values: Sequence[float], share: float) -> float:
    return _of_sorted(sorted(values), share)


def quantile_interval(values: Sequence[float], share: float, independent: int) -> Interval:
    """The order statistics that bracket a quantile, given how many observations are independent."""
    ordered = sorted(values)
    margin = Z * math.sqrt(share * (1 - share) / independent) + 1 / independent
    return _of_sorted(ordered, share - margin), _of_sorted(ordered, share + margin)


def bootstrap_shift(
    before: Sequence[Sequence[float]], after: Sequence[Sequence[float]], share: float, resamples: int
) -> tuple[Interval, float]:
    """The interval of a quantile's change, and the p-value that it rose. Each item holds one case's values."""
    generator = random.Random(0)  # the same records must give the same verdict
    count = len(before)
    size = min(count, RESAMPLE_SIZE)

    def shift(picks: Sequence[int]) -> float:
        new, old = (sorted(chain.from_iterable(map(side.__getitem__, picks))) for side in (after, before))
        return _of_sorted(new, share) - _of_sorted(old, share)

    observed, scale = shift(range(count)), math.sqrt(size / count)
    shifts = sorted(
        observed + (shift(generator.choices(range(count), k=size)) - observed) * scale for _ in range(resamples)
    )
    p_rose = max(sum(value <= 0 for value in shifts) / resamples, 0.5**count)
    return (_of_sorted(shifts, 0.025), _of_sorted(shifts, 0.975)), p_rose
