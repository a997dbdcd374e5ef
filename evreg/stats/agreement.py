"""How far two raters agree beyond chance."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from operator import ne
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def cohen_kappa(pairs: Sequence[tuple[T, T]], distance: Callable[[T, T], float] = ne) -> float | None:
    """Weighted by `distance`. None where chance alone would give full agreement."""
    firsts, seconds = Counter(first for first, _ in pairs), Counter(second for _, second in pairs)
    by_chance = math.fsum(distance(a, b) * m * n for a, m in firsts.items() for b, n in seconds.items())
    if not by_chance:
        return None
    return 1 - math.fsum(distance(*pair) for pair in pairs) * len(pairs) / by_chance
