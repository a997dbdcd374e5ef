"""Calls to one system: concurrency, rate limit, retries and cost, with every attempt recorded."""

import asyncio
import random
import time
from collections.abc import Callable, Hashable, Mapping
from importlib import import_module
from typing import Any, NamedTuple

from evreg.errors import RunStopped
from evreg.models.config import SystemSpec
from evreg.models.outcomes import Attempt, Failure, one_line
from evreg.systems.base import CallFailed, Checkout, System
from evreg.systems.budget import Budget
from evreg.systems.outputs import is_amount, to_output
from evreg.systems.prices import cost_of
from evreg.systems.secrets import Redactor

# Imported on use: the HTTP client and the SDKs are slow to load.
KINDS = {
    "python": "evreg.systems.python:PythonSystem",
    "command": "evreg.systems.command:CommandSystem",
    "http": "evreg.systems.http:HttpSystem",
    "chat": "evreg.systems.chat:ChatSystem",
    "replay": "evreg.systems.replay:ReplaySystem",
}
FIRST_BACKOFF_SECONDS = 0.5
MAX_WAIT_SECONDS = 120


class Call(NamedTuple):
    """Either an output or an error, after all retries."""

    output: dict[str, Any] | None
    error: Failure | None
    latency_ms: float | None
    attempts: list[Attempt]


def create_system(spec: SystemSpec, checkout: Checkout) -> System:
    module, _, name = KINDS[spec.kind].partition(":")
    system: System = getattr(import_module(module), name)(spec, checkout)
    return system


class Throttle:
    """How many calls one server or app gets at a time, and how soon the next may start."""

    def __init__(self, spec: SystemSpec) -> None:
        self.slots = asyncio.Semaphore(spec.concurrency)
        self._interval = 60 / spec.requests_per_minute if spec.requests_per_minute else 0.0
        self._next_start = 0.0

    async def wait(self) -> None:
        while (seconds := self._next_start - time.monotonic()) > 0:
            await asyncio.sleep(seconds)
        self.pause(self._interval)

    def pause(self, seconds: float) -> None:
        self._next_start = max(self._next_start, time.monotonic() + seconds)


class Throttles:
    """Runs that call the same model share its limits, as the variants of an experiment do."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Throttle] = {}

    def of(self, spec: SystemSpec) -> Throttle:
        key = spec.python, spec.command, spec.endpoint, spec.model.id, spec.concurrency, spec.requests_per_minute
        return self._known.setdefault(key, Throttle(spec))


class Caller:
    def __init__(
        self,
        system: System,
        spec: SystemSpec,
        checkout: Checkout,
        budget: Budget,
        throttle: Throttle,
        redactor: Redactor,
    ) -> None:
        self.system, self.spec, self.budget, self.throttle, self.redactor = system, spec, budget, throttle, redactor
        self._address = checkout.expand(spec.endpoint) if spec.chat else ""
        # Loading the price list after the first reply would add to the latency of every call in flight.
        cost_of(spec, {"input_tokens": 1, "output_tokens": 1}, address=self._address)

    def _pay(self, value: Any) -> float | None:
        """A reply is paid for even if it then proves unusable."""
        reported = value if isinstance(value, dict) else {}
        cost, usage = reported.get("cost"), reported.get("usage")
        if not is_amount(cost):
            counts = {name: n for name, n in usage.items() if is_amount(n)} if isinstance(usage, dict) else {}
            cost = cost_of(self.spec, counts, str(reported.get("model") or ""), self._address)
        self.budget.spend(self, 0.0 if self.spec.replay else cost)
        return cost

    async def _back_off(self, failure: CallFailed, attempt: int) -> None:
        if failure.retry_after is None:
            await asyncio.sleep(min(FIRST_BACKOFF_SECONDS * 2**attempt, 30) * random.uniform(0.5, 1))
        elif failure.retry_after > MAX_WAIT_SECONDS:
            raise RunStopped(f"the server asks for a pause of {failure.retry_after:.0f} s", fix="Use --resume then.")
        else:
            # The server speaks to all of our calls, not only this one.
            self.throttle.pause(failure.retry_after)

    async def call(
        self, request: Mapping[str, Any], repeat: int = 0, read: Callable[[Any], dict[str, Any]] = to_output
    ) -> Call:
        """`read` turns the raw reply into an output, or raises `CallFailed`."""
        attempts: list[Attempt] = []
        async with self.throttle.slots:
            while True:
                try:
                    async with self.budget.set_aside(self):
                        await self.throttle.wait()
                        started = time.perf_counter()
                        reply = await self.system.call(request, repeat)
                        cost = self._pay(reply.value)
                    output = read(reply.value) | ({} if cost is None else {"cost": cost})
                except CallFailed as failure:
                    error = Failure(kind=failure.kind, message=one_line(self.redactor.text(str(failure))))
                    attempts.append(Attempt(latency_ms=round((time.perf_counter() - started) * 1000, 3), error=error))
                    if not failure.retryable or len(attempts) > self.spec.retries:
                        return Call(None, error, failure.latency_ms, attempts)
                    await self._back_off(failure, len(attempts) - 1)
                else:
                    latency_ms = None if reply.latency_ms is None else round(reply.latency_ms, 3)
                    return Call(output, None, latency_ms, [*attempts, Attempt(latency_ms=latency_ms or 0.0)])
