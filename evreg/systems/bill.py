"""The calls that were made, and what they cost. Each is entered once as it starts, and again as it ends."""

from collections import Counter
from collections.abc import Callable, Collection
from typing import Literal

# A call of the `system` may make any number of calls to its `model`, and those are not always seen.
Payee = Literal["system", "model", "judge"]
# A call's start, or its dollars, or None for an answer that has no price. One that failed without saying what it
# cost, or that was in flight when evreg was killed, has only its start.
Entry = Literal["started"] | float | None
EnterCall = Callable[[Payee, Entry], None]


class Bill(Counter[tuple[Payee, Entry]]):
    def made(self, payee: Payee) -> int:
        return self[payee, "started"]

    def spent(self, payee: Payee, prices: Collection[float] = (), most_lost: int | None = None) -> float | None:
        """A call that never said what it cost counts as the median call or, if none was paid for, of `prices`."""
        ended = {entry: count for (whom, entry), count in self.items() if whom == payee and not isinstance(entry, str)}
        if None in ended:
            return None
        costs = list(filter(None, Counter(ended).elements()))
        lost = self.made(payee) - sum(ended.values())
        lost = lost if most_lost is None else min(lost, most_lost)
        if not (known := sorted(costs or prices)):
            return None if lost else 0.0
        return sum(costs, lost * known[len(known) // 2])
