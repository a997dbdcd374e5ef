"""Calls to one system: concurrency, rate limit, retries and cost, with every attempt recorded."""

import asyncio
import random
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pkgutil import resolve_name
from typing import Any

from evreg.errors import RunStopped
from evreg.models.config import SystemSpec
from evreg.models.outcomes import Attempt, Failure, one_line
from evreg.patterns import lazy_pattern
from evreg.systems.base import ALONE, CallFailed, Checkout, ProcessLost, System
from evreg.systems.bill import EnterCall, Entry, Payee
from evreg.systems.budget import Budget
from evreg.systems.calls import Call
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
FIRST_CALLS = 8  # if this many fail alike from the start, the fault is taken to be every case's
_ID = lazy_pattern(r"[\w-]{16,}")


def create_system(spec: SystemSpec, checkout: Checkout) -> System:
    system: System = resolve_name(KINDS[spec.kind])(spec, checkout)
    return system


class Throttle:
    """How many calls one server or app gets at a time, and how soon the next may start."""

    def __init__(self, spec: SystemSpec) -> None:
        self.slots = asyncio.Semaphore(spec.concurrency)
        self._interval = 60 / spec.requests_per_minute if spec.requests_per_minute else 0.0
        self.is_paced = bool(self._interval)
        self._next_start = 0.0
        self._queue = asyncio.Lock()

    async def wait(self) -> None:
        async with self._queue:
            while (seconds := self._next_start - time.monotonic()) > 0:
                await asyncio.sleep(seconds)
            self.pause(self._interval)

    def pause(self, seconds: float) -> None:
        self.is_paced = True
        self._next_start = max(self._next_start, time.monotonic() + seconds)


@dataclass(eq=False, repr=False)
class Caller:
    system: System
    spec: SystemSpec
    checkout: Checkout
    budget: Budget
    throttle: Throttle
    redactor: Redactor
    enter_call: EnterCall
    is_judge: bool

    def __post_init__(self) -> None:
        spec = self.spec
        self._address = self.checkout.expand(spec.endpoint) if spec.chat else ""
        self._cost_without_usage = cost_of(spec, {})  # 0 for a free model, and otherwise unknown
        payee: Payee = "judge" if self.is_judge else "system"
        self._enter: Callable[[Entry], None] = (lambda _: None) if spec.replay else partial(self.enter_call, payee)
        self._has_budget = self.budget.limit is not None and not spec.replay
        self._started = 0
        self._first_failures: list[str] = []

    def _cost(self, value: Any) -> tuple[float | None, dict[str, Any]]:
        """The dollars and the usage that a reply states, even one that then proves unusable."""
        if not isinstance(value, dict):
            return self._cost_without_usage, {}
        cost, usage = value.get("cost"), value.get("usage")
        counts = {name: n for name, n in usage.items() if is_amount(n)} if isinstance(usage, dict) else {}
        if not is_amount(cost):
            cost = cost_of(self.spec, counts, str(value.get("model") or ""), self._address)
        return cost, counts

    def _pay(self, cost: float | None, share: float) -> None:
        self._enter(paid := cost and cost * share if share else 0.0)
        if share and self._has_budget:  # a replayed answer says nothing of what the next call may cost
            self.budget.spend(self, paid)

    def _pay_for_failure(self, failure: CallFailed, seconds: float) -> Attempt:
        error = Failure(kind=failure.kind, message=one_line(self.redactor.text(str(failure))))
        attempt = Attempt(latency_ms=round(seconds * 1000, 3), error=error)
        if failure.free or self.spec.replay or not failure.paid_share:
            self._enter(0.0)
            return attempt
        attempt["cost"], usage = self._cost(failure.reported)
        if usage:
            attempt["usage"] = usage
        if attempt["cost"] is None:
            self.budget.lose(self)
        else:
            self._pay(attempt["cost"], failure.paid_share)
        return attempt

    async def _attempt(
        self, request: Mapping[str, Any], repeat: int, read: Callable[[Any], dict[str, Any]]
    ) -> tuple[Call, CallFailed | None]:
        if self._has_budget:
            await self.budget.set_aside(self, self.spec.concurrency)
        try:
            if self.throttle.is_paced and not self.system.is_replaying:
                await self.throttle.wait()
            self._enter("started")
            started, reply = time.perf_counter(), None
            reply = await self.system.call(request, repeat)
            output = read(reply.value)
            if (cost := self._cost(reply.value)[0]) is not None:
                output["cost"] = cost
            self._pay(cost, reply.paid_share)
        except CallFailed as failure:
            if reply:
                failure.reported, failure.paid_share = reply.value, reply.paid_share
            attempt = self._pay_for_failure(failure, time.perf_counter() - started)
            return Call(None, attempt["error"], failure.latency_ms, [attempt]), failure
        except RunStopped:
            self._enter(0.0)  # the server turned it away
            raise
        finally:
            if self._has_budget:
                self.budget.release(self)
        latency_ms = None if reply.latency_ms is None else round(reply.latency_ms, 3)
        return Call(output, None, latency_ms, [Attempt(latency_ms=latency_ms or 0.0)]), None

    async def _wait_to_retry(self, failure: CallFailed, retries: int) -> bool:
        """False if no retry is left."""
        if failure.retry_after is None:
            if retries < self.spec.retries:
                await asyncio.sleep(min(FIRST_BACKOFF_SECONDS * 2**retries, 30) * random.uniform(0.5, 1))
        elif failure.retry_after > MAX_WAIT_SECONDS:
            reason = one_line(self.redactor.text(str(failure)))
            what = f"the server asks for a pause of {failure.retry_after:.0f} s ({reason})"
            raise RunStopped(what, fix="Use --resume then.")
        else:
            # The server speaks to all of our calls, not only this one.
            self.throttle.pause(failure.retry_after)
        return retries < self.spec.retries

    def _stop_if_shared(self, failure: CallFailed, message: str) -> None:
        # A system's outage may be the change's doing, and must then count against it. A judge's never is.
        if not (failure.maybe_shared or (self.is_judge and (failure.retryable or failure.kind == "timeout"))):
            return
        self._first_failures.append(message)
        # Servers put an id of the request in their messages.
        if len(self._first_failures) == FIRST_CALLS and len({_ID.sub("", m) for m in self._first_failures}) == 1:
            name = self.spec.model.id or ("the judge" if self.is_judge else "the system")
            raise RunStopped(
                f"the first {FIRST_CALLS} calls to {name} all failed alike: {message}",
                fix="Mend that, and run again. If only those cases are at fault, carry on with --resume.",
            )

    async def call(
        self, request: Mapping[str, Any], repeat: int = 0, read: Callable[[Any], dict[str, Any]] = to_output
    ) -> Call:
        """`read` turns the raw reply into an output, or raises `CallFailed`."""
        failed: list[Attempt] = []
        self._started += 1
        is_among_first, retries = self._started <= FIRST_CALLS, 0
        await self.throttle.slots.acquire()
        try:
            while True:
                call, failure = await self._attempt(request, repeat, read)
                if isinstance(failure, ProcessLost):
                    request = {**request, ALONE: True}
                elif failure and failure.retryable and await self._wait_to_retry(failure, retries):
                    retries += 1
                else:
                    break
                failed += call.attempts
        finally:
            self.throttle.slots.release()
        if call.error and failure and is_among_first:
            self._stop_if_shared(failure, call.error["message"])
        return call.after(failed) if failed else call
