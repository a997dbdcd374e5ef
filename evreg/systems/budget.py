"""What one command spends, and the limit on it."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Hashable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass

from evreg.errors import BudgetSpent, RunStopped

_ROUNDING = 1e-9


@dataclass
class _Account:
    """What one system or judge has spent."""

    known: float = 0.0
    dearest: float | None = None
    lost_calls: int = 0  # they ended without saying what they cost, and each counts as the dearest
    in_flight: int = 0


class Budget:
    """Dollars spent by a command's systems and judges together.

    A call's cost is known only afterwards, so each sets aside as much as its spender's dearest call so far.
    """

    def __init__(self, limit: float | None = None) -> None:
        self.limit = limit
        self.blind = False  # an answer came without a cost, so `spent` is too low
        self._accounts: defaultdict[Hashable, _Account] = defaultdict(_Account)
        self._waiting: list[asyncio.Future[None]] = []

    @property
    def spent(self) -> float:
        return sum(account.known + account.lost_calls * (account.dearest or 0) for account in self._accounts.values())

    def spend(self, spender: Hashable, cost: float | None) -> None:
        account = self._accounts[spender]
        if cost is None:
            self.blind = True
        else:
            account.known += cost
            account.dearest = max(account.dearest or 0.0, cost)

    def lose(self, spender: Hashable) -> None:
        """Count a call that timed out or crashed, and may be billed all the same."""
        self._accounts[spender].lost_calls += 1

    def _has_room(self, own: _Account, concurrency: int, limit: float) -> bool:
        """False while calls in flight must end first."""
        if self.blind:
            raise RunStopped(
                "a call's cost is unknown, so the budget cannot be kept",
                fix="Set `price` in the config; for something free, price: {input: 0, output: 0}",
            )
        if own.dearest is None and own.lost_calls > concurrency:
            raise RunStopped(
                f"{own.lost_calls} calls failed and none has stated its cost, so the budget cannot be kept",
                fix="See why they failed with `evreg show`, or raise the system's `timeout`.",
            )
        spent = self.spent
        if spent + (2 * _ROUNDING if own.dearest is None else own.dearest) > limit + _ROUNDING:
            raise BudgetSpent(f"the budget of ${limit:g} cannot cover another call (${spent:.4g} is spent)")
        busy = [account for account in self._accounts.values() if account.in_flight]
        if any(account.dearest is None for account in (own, *busy)):
            return not busy
        set_aside = sum(account.in_flight * (account.dearest or 0) for account in busy)
        return spent + set_aside + (own.dearest or 0) <= limit + _ROUNDING

    def set_aside(self, spender: Hashable, concurrency: int) -> AbstractAsyncContextManager[None]:
        """Waits until the budget covers one more call. Raises `RunStopped` if it never will."""
        return nullcontext() if self.limit is None else self._within(self._accounts[spender], concurrency, self.limit)

    @asynccontextmanager
    async def _within(self, account: _Account, concurrency: int, limit: float) -> AsyncIterator[None]:
        while not self._has_room(account, concurrency, limit):
            self._waiting.append(asyncio.get_running_loop().create_future())
            await self._waiting[-1]
        account.in_flight += 1
        try:
            yield
        finally:
            account.in_flight -= 1
            for waiter in self._waiting:
                if not waiter.done():
                    waiter.set_result(None)
            self._waiting.clear()
