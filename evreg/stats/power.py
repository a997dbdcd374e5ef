"""What size of change a paired comparison can show: one-sided at 0.025, four times in five."""

import math
from collections.abc import Sequence

from evreg.stats.distributions import NORMAL, Z

_REACH = Z + NORMAL.inv_cdf(0.8)
# The exact test cannot reach 0.025 with fewer changed cases than this.
FEWEST_FLIPS = 6


def noise_variance(changes: Sequence[float]) -> float:
    centre = math.fsum(changes) / len(changes)
    return math.fsum((change - centre) ** 2 for change in changes) / len(changes)


def detectable(variance: float, cases: int) -> float:
    return min(1.0, max(_REACH * math.sqrt(variance / cases), FEWEST_FLIPS / cases))


def cases_for(variance: float, drop: float) -> int:
    return math.ceil(max(_REACH**2 * variance / drop**2, FEWEST_FLIPS / drop) - 1e-9)


def repeats_for(variance: float, cases: int, drop: float) -> int | None:
    """Repeats average away the noise within cases, but cannot make up for too few cases."""
    if FEWEST_FLIPS / cases > drop:
        return None
    return max(1, math.ceil(_REACH**2 * variance / (cases * drop**2)))


def detectable_drop(changes: Sequence[float]) -> float:
    return detectable(noise_variance(changes), len(changes))
