"""The calls that were made, and what they cost. Each is entered once as it starts, and again as it ends."""

from collections import Counter
from collections.abc import Callable, Collection
from typing import Literal

from evreg.models.outcomes import total

# A call of the `system` may make any number of calls to its `model`, and those are not always seen.
Payee = Literal["system", "model", "judge"]
# A call's start, or its dollars, or None for an answer that has no price. One that failed without saying what it
# cost, or that was in flight when evreg was killed, has only its start.
Entry = Literal["started"] | float | None
EnterCall = Callable[[Payee, Entry], None]


class Bill(Counter[tuple[Payee, Entry]]):
    def made(self, payee: Payee) -> int:
        return self[payee, "started"]

    def costs(self, payee: Payee) -> list[float | None]:
        return [entry for whom, entry in self.elements() if whom == payee and not isinstance(entry, str)]

    def spent(self, payee: Payee, prices: Collection[float] = (), most_lost: int | None = None) -> float | None:
        """A call that never said what it cost counts as the median call or, if none was paid for, of `prices`."""
        costs = self.costs(payee)
        lost = self.made(payee) - len(costs)
        lost = lost if most_lost is None else min(lost, most_lost)
        if not lost:
            return total([0.0, *costs])
        known = sorted(filter(None, costs)) or sorted(prices)
        return total([*costs, lost * known[len(known) // 2]]) if known else None
