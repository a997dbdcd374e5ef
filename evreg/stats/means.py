"""Intervals and tests for a mean over cases. A cluster is a list of cases that are not independent."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain

from evreg.models.metrics import EPSILON
from evreg.stats.distributions import Z, sign_test, t_critical, t_tail

Interval = tuple[float, float]
Clusters = Sequence[Sequence[float]]


def clustered(keyed_values: Iterable[tuple[str, float]]) -> list[list[float]]:
    clusters: dict[str, list[float]] = {}
    for key, value in keyed_values:
        clusters.setdefault(key, []).append(value)
    return list(clusters.values())


def mean(clusters: Clusters) -> float:
    return math.fsum(chain.from_iterable(clusters)) / sum(map(len, clusters))


def _spread(clusters: Clusters, centre: float) -> float:
    return math.dist(list(map(math.fsum, clusters)), [centre * size for size in map(len, clusters)]) ** 2


def _adjusted_interval(clusters: Clusters, low: float, high: float, weight: float) -> Interval:
    """Add `weight` made-up clusters at each end of the scale, so that a quiet sample never looks certain."""
    cases = sum(map(len, clusters))
    size = cases / len(clusters)
    total = cases + 2 * weight * size
    observed = mean(clusters)
    centre = (observed * cases + weight * size * (low + high)) / total
    spread = _spread(clusters, centre) + weight * size**2 * ((low - centre) ** 2 + (high - centre) ** 2)
    multiplier = Z if size == 1 else t_critical(max(1, len(clusters) - 1))
    margin = multiplier * math.sqrt(spread) / total
    return min(observed, max(low, centre - margin)), max(observed, min(high, centre + margin))


def score_interval(clusters: Clusters) -> Interval:
    """For scores from 0 to 1. On pass/fail this is the Agresti-Coull interval."""
    return _adjusted_interval(clusters, 0.0, 1.0, Z * Z / 2)


def proportion_interval(hits: int, total: int) -> Interval:
    return score_interval([[1.0]] * hits + [[0.0]] * (total - hits))


def change_interval(differences: Clusters) -> Interval:
    """For paired differences of scores. On pass/fail this is the Bonett-Price interval."""
    return _adjusted_interval(differences, -1.0, 1.0, 1.0)


def _standard_error(clusters: Clusters) -> float:
    count = len(clusters)
    return math.sqrt(_spread(clusters, mean(clusters)) * count / (count - 1)) / sum(map(len, clusters))


def amount_interval(clusters: Clusters) -> Interval | None:
    """Student's interval, for amounts that have no upper bound."""
    if len(clusters) < 2:
        return None
    centre, margin = mean(clusters), t_critical(len(clusters) - 1) * _standard_error(clusters)
    return centre - margin, centre + margin


def p_positive(differences: Clusters, sign: int = 1) -> float:
    """One-sided p-value that paired differences, times `sign`, lie above zero.

    Exact (McNemar) when every change has one size; otherwise a paired t-test, held to the least
    that flipping the signs of so few changes could give.
    """
    changes = [total * sign for total in map(math.fsum, differences) if abs(total) > EPSILON]
    sizes = [abs(change) for change in changes]
    if not changes or max(sizes) - min(sizes) <= EPSILON:
        ups = sum(change > 0 for change in changes)
        return sign_test(ups, len(changes) - ups)
    error = _standard_error(differences)
    centre = mean(differences) * sign
    p = t_tail(centre / error, len(differences) - 1) if error else float(centre <= 0)
    return max(p, 0.5 ** len(changes))
