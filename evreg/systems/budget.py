"""What one command spends, and the limit on it."""

import asyncio
from collections import defaultdict
from collections.abc import Hashable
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
        self._call_ended = asyncio.Event()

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

    async def set_aside(self, spender: Hashable, concurrency: int) -> None:
        """Wait until the limit covers one more call, or raise `RunStopped` if it never will. `release` must follow."""
        assert self.limit is not None
        while not self._has_room(self._accounts[spender], concurrency, self.limit):
            await self._call_ended.wait()
        self._accounts[spender].in_flight += 1

    def release(self, spender: Hashable) -> None:
        self._accounts[spender].in_flight -= 1
        self._call_ended.set()
        self._call_ended = asyncio.Event()  # a new one, since the next wait may be on another event loop
