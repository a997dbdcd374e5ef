"""A limit on what one command spends."""

import asyncio
from collections.abc import AsyncIterator, Hashable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext

from evreg.errors import BudgetSpent, RunStopped

_ROUNDING = 1e-9


class Budget:
    """Dollars spent by a command's systems and judges together.

    A call's cost is known only afterwards, so each sets aside as much as its spender's dearest call so far.
    """

    def __init__(self, limit: float | None = None) -> None:
        self.limit = limit
        self.spent = 0.0
        self.blind = False
        self._dearest: dict[Hashable, float] = {}
        self._in_flight: list[Hashable] = []
        self._waiting: list[asyncio.Future[None]] = []

    def spend(self, spender: Hashable, cost: float | None) -> None:
        self.spent += cost or 0.0
        self.blind |= cost is None
        self._dearest[spender] = max(self._dearest.get(spender, 0.0), cost or 0.0)

    def _has_room(self, spender: Hashable, limit: float) -> bool:
        """False while calls in flight must end first."""
        if self.blind:
            raise RunStopped(
                "a call's cost is unknown, so the budget cannot be kept",
                fix="Set `price` in the config; for something free, price: {input: 0, output: 0}",
            )
        needed = self._dearest.get(spender)
        if self.spent + (2 * _ROUNDING if needed is None else needed) > limit + _ROUNDING:
            raise BudgetSpent(f"the budget of ${limit:g} cannot cover another call (${self.spent:.4g} is spent)")
        if not self._in_flight:
            return True
        if needed is None or not self._dearest.keys() >= set(self._in_flight):
            return False
        return self.spent + needed + sum(self._dearest[other] for other in self._in_flight) <= limit + _ROUNDING

    def set_aside(self, spender: Hashable) -> AbstractAsyncContextManager[None]:
        return nullcontext() if self.limit is None else self._within(spender, self.limit)

    @asynccontextmanager
    async def _within(self, spender: Hashable, limit: float) -> AsyncIterator[None]:
        while not self._has_room(spender, limit):
            self._waiting.append(asyncio.get_running_loop().create_future())
            await self._waiting[-1]
        self._in_flight.append(spender)
        try:
            yield
        finally:
            self._in_flight.remove(spender)
            for waiter in self._waiting:
                if not waiter.done():
                    waiter.set_result(None)
            self._waiting.clear()
