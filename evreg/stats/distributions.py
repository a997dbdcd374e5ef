"""Tail areas in closed form. Importing SciPy would take longer than a whole gate."""

import math
from functools import cache
from statistics import NormalDist

NORMAL = NormalDist()
Z = NORMAL.inv_cdf(0.975)
_SERIES_LIMIT = 2000


def sign_test(worse: int, better: int) -> float:
    """The exact one-sided McNemar p-value: the chance of so many `worse` among fair coin flips."""
    flips = worse + better
    if worse == 0:
        return 1.0
    scale = math.lgamma(flips + 1) - flips * math.log(2)
    terms = (math.exp(scale - math.lgamma(k + 1) - math.lgamma(flips - k + 1)) for k in range(worse, flips + 1))
    return min(1.0, math.fsum(terms))


def t_tail(t: float, degrees: int) -> float:
    """P(T >= t) for Student's t, by the finite series that whole degrees of freedom allow."""
    if degrees > _SERIES_LIMIT:
        return NORMAL.cdf(-t * (1 - 1 / (4 * degrees)) / math.sqrt(1 + t * t / (2 * degrees)))
    angle = math.atan(t / math.sqrt(degrees))
    cosine = math.cos(angle)
    odd = degrees % 2
    term, total = (cosine if odd else 1.0), 0.0
    for k in range(odd + 2, degrees + 1, 2):
        total += term
        term *= cosine * cosine * (k - 1) / k
    central = (angle + math.sin(angle) * total) * 2 / math.pi if odd else math.sin(angle) * total
    return min(1.0, max(0.0, (1 - central) / 2))


@cache
def t_critical(degrees: int) -> float:
    """The multiplier of a 95% interval."""
    low, high = Z, 13.0
    while high - low > 1e-10:
        middle = (low + high) / 2
        low, high = (middle, high) if t_tail(middle, degrees) > 0.025 else (low, middle)
    return high
