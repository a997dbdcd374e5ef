"""Calls to one system: concurrency, rate limit, retries and cost, with every attempt recorded."""

import asyncio
import random
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from evreg.errors import BudgetSpent, RunStopped, UsageError
from evreg.models.config import SystemSpec
from evreg.models.outcomes import Attempt, Failure, one_line
from evreg.systems.base import CallFailed, Place, System
from evreg.systems.outputs import to_output
from evreg.systems.secrets import Redactor

# Imported on use: the HTTP client and the SDKs are slow to load.
KINDS = {
    "python": "evreg.systems.python:PythonSystem",
    "command": "evreg.systems.command:CommandSystem",
    "http": "evreg.systems.http:HttpSystem",
    "replay": "evreg.systems.replay:ReplaySystem",
}
FIRST_BACKOFF_SECONDS = 0.5
MAX_WAIT_SECONDS = 120


@dataclass(frozen=True, slots=True)
class Call:
    """Either an output or an error, after all retries."""

    output: dict[str, Any] | None
    error: Failure | None
    latency_ms: float | None
    attempts: list[Attempt]


class Budget:
    """Dollars spent by a command's systems and judges together."""

    def __init__(self, limit: float | None = None) -> None:
        self.limit = limit
        self.spent = 0.0
        self.blind = False

    def spend(self, cost: float | None) -> None:
        self.spent += cost or 0.0
        self.blind |= cost is None

    def require_funds(self) -> None:
        if self.limit is not None and self.blind:
            raise RunStopped("a call's cost is unknown, so the budget cannot be kept", fix="Set `price` in the config.")
        if self.limit is not None and self.spent >= self.limit:
            raise BudgetSpent(f"the budget of ${self.limit:g} is spent (${self.spent:.4g})")


def _create(spec: SystemSpec, place: Place) -> System:
    if spec.kind not in KINDS:
        raise UsageError(f"systems of kind '{spec.kind}' cannot be called", fix=f"Use one of: {', '.join(KINDS)}.")
    module, _, name = KINDS[spec.kind].partition(":")
    system: System = getattr(import_module(module), name)(spec, place)
    return system


class Caller:
    def __init__(self, spec: SystemSpec, place: Place, budget: Budget, redactor: Redactor) -> None:
        self.spec, self.budget, self.redactor = spec, budget, redactor
        self.system = _create(spec, place)
        self._slots = asyncio.Semaphore(spec.concurrency)
        self._next_start = 0.0

    async def _pace(self) -> None:
        while (wait := self._next_start - time.monotonic()) > 0:
            await asyncio.sleep(wait)
        if self.spec.requests_per_minute:
            self._next_start = time.monotonic() + 60 / self.spec.requests_per_minute

    def _priced(self, output: dict[str, Any]) -> dict[str, Any]:
        usage, price = output.get("usage", {}), self.spec.price
        if price and "cost" not in output and None not in (usage.get("input_tokens"), usage.get("output_tokens")):
            output["cost"] = (usage["input_tokens"] * price.input + usage["output_tokens"] * price.output) / 1e6
        return output

    async def _back_off(self, failure: CallFailed, attempt: int) -> None:
        if failure.retry_after is None:
            await asyncio.sleep(min(FIRST_BACKOFF_SECONDS * 2**attempt, 30) * random.uniform(0.5, 1))
        elif failure.retry_after > MAX_WAIT_SECONDS:
            raise RunStopped(f"the server asks for a pause of {failure.retry_after:.0f} s")
        else:
            # The server speaks to all of our calls, not only this one.
            self._next_start = max(self._next_start, time.monotonic() + failure.retry_after)

    async def call(
        self, request: Mapping[str, Any], repeat: int = 0, read: Callable[[Any], dict[str, Any]] = to_output
    ) -> Call:
        """`read` turns the raw reply into an output, or raises `CallFailed`."""
        attempts: list[Attempt] = []
        async with self._slots:
            while True:
                await self._pace()
                self.budget.require_funds()
                started = time.perf_counter()
                try:
                    reply = await self.system.call(request, repeat)
                    output = self._priced(read(reply.value))
                except CallFailed as failure:
                    error = Failure(kind=failure.kind, message=one_line(self.redactor.text(str(failure))))
                    attempts.append(Attempt(latency_ms=round((time.perf_counter() - started) * 1000, 3), error=error))
                    if not failure.passing or len(attempts) > self.spec.retries:
                        return Call(None, error, failure.latency_ms, attempts)
                    await self._back_off(failure, len(attempts) - 1)
                else:
                    self.budget.spend(0.0 if self.spec.replay else output.get("cost"))
                    latency_ms = None if reply.latency_ms is None else round(reply.latency_ms, 3)
                    return Call(output, None, latency_ms, [*attempts, Attempt(latency_ms=latency_ms or 0.0)])
