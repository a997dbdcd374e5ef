"""A system that is a Python function, called in a worker process."""

import asyncio
import json
import sys
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

from evreg.errors import DefinitionError
from evreg.hashing import canonical
from evreg.models.config import SystemSpec
from evreg.systems.base import MAX_OUTPUT_BYTES, CallFailed, Checkout, Reply, System, timed_out, too_large
from evreg.systems.fake_tools import BACKEND
from evreg.systems.processes import end, spawn

IMPORT_SECONDS = 600
FROZEN_SECONDS = 1.0


class _WorkerLost(Exception):
    """The process died or froze. Any call that shared it may be the cause."""


def _expire(future: asyncio.Future[Any]) -> None:
    if not future.done():
        future.set_exception(TimeoutError())


class _Worker:
    def __init__(self, target: str, checkout: Checkout) -> None:
        self.target, self.checkout = target, checkout
        self.waiting: dict[int, asyncio.Future[dict[str, Any]]] = {}
        self.unsent: list[bytes] = []
        self.numbers = count(1)
        self.lost: CallFailed | None = None
        self.tools: str | None = None  # whether the function's parameter for fake tools is "required" or "optional"

    async def start(self) -> None:
        argv = [sys.executable, "-P", "-u", "-m", "evreg.systems.worker", self.target]
        pipe = asyncio.subprocess.PIPE
        self.process = await spawn(
            argv, self.checkout.root, self.checkout.env, stdin=pipe, stdout=pipe, limit=MAX_OUTPUT_BYTES
        )
        ready = self.waiting[0] = asyncio.get_running_loop().create_future()
        self.reader = asyncio.create_task(self._read())
        try:
            greeting = await asyncio.wait_for(ready, IMPORT_SECONDS)
            problem, self.tools = greeting.get("error"), greeting.get("tools")
        except (TimeoutError, _WorkerLost):
            problem = "the import crashed or never finished"
        except asyncio.CancelledError:
            await self.close()
            raise
        if problem:
            await self.close()
            raise DefinitionError(
                f"cannot import {self.target}: {problem}",
                fix="It is imported from the project root, in evreg's own Python environment. Correct the name, "
                "or install what it needs there.",
            )

    async def _read(self) -> None:
        assert self.process.stdout
        try:
            while (line := await self.process.stdout.readline()).endswith(b"\n"):
                reply = json.loads(line)
                if (future := self.waiting.pop(reply["n"], None)) and not future.done():
                    future.set_result(reply)
            self._lose(CallFailed("crash", "the process died during the call"))
        except (ValueError, RecursionError):
            self._lose(too_large())

    def _lose(self, cause: CallFailed) -> None:
        self.lost = self.lost or cause
        for future in self.waiting.values():
            if not future.done():
                future.set_exception(_WorkerLost())
        self.waiting.clear()

    async def _ask(self, number: int, request: dict[str, Any], seconds: float) -> dict[str, Any]:
        if self.lost:
            raise _WorkerLost
        loop = asyncio.get_running_loop()
        future: asyncio.Future[dict[str, Any]] = loop.create_future()
        self.waiting[number] = future
        if not self.unsent:
            loop.call_soon(self._send)
        self.unsent.append(canonical({"n": number, **request}) + b"\n")
        deadline = loop.call_later(seconds, _expire, future)
        try:
            return await future
        finally:
            deadline.cancel()

    def _send(self) -> None:
        """Requests go together, since each write wakes the other process."""
        assert self.process.stdin
        if not self.lost:
            self.process.stdin.write(b"".join(self.unsent))
        self.unsent.clear()

    async def call(self, request: dict[str, Any], seconds: float) -> Reply:
        number = next(self.numbers)
        try:
            reply = await self._ask(number, request, seconds)
        except TimeoutError:
            try:
                await self._ask(next(self.numbers), {"abandon": number}, FROZEN_SECONDS)
            except TimeoutError:
                self._lose(timed_out(seconds))
                raise _WorkerLost from None
            raise timed_out(seconds) from None
        if "error" in reply:
            raise CallFailed(reply["kind"], reply["error"], retryable=reply.get("passing", False))
        return Reply(reply["value"], reply["ms"])

    async def close(self) -> None:
        self._lose(CallFailed("crash", "the process was stopped"))
        self.reader.cancel()
        await end(self.process)


class PythonFunction:
    """Calls share one process. If it is lost, each is made again in its own, so that only the culprit fails."""

    def __init__(self, target: str, checkout: Checkout) -> None:
        self.target, self.checkout = target, checkout
        self._worker: _Worker | None = None
        self._starting = asyncio.Lock()

    async def start(self) -> _Worker:
        async with self._starting:
            if self._worker is None or self._worker.lost:
                await self.close()
                worker = _Worker(self.target, self.checkout)
                await worker.start()
                self._worker = worker
            return self._worker

    async def call(self, arguments: Sequence[Any], seconds: float, tools: Mapping[str, Any] | None = None) -> Reply:
        request = {"arguments": arguments, **({"tools": tools} if tools else {})}
        try:
            worker = self._worker if self._worker and not self._worker.lost else await self.start()
            return await worker.call(request, seconds)
        except _WorkerLost:
            return await self._call_alone(request, seconds)

    async def _call_alone(self, request: dict[str, Any], seconds: float) -> Reply:
        worker = _Worker(self.target, self.checkout)
        await worker.start()
        try:
            return await worker.call(request, seconds)
        except _WorkerLost:
            assert worker.lost
            raise worker.lost from None
        finally:
            await worker.close()

    async def close(self) -> None:
        if worker := self._worker:
            self._worker = None
            await worker.close()


class PythonSystem(System):
    def __init__(self, spec: SystemSpec, checkout: Checkout) -> None:
        assert spec.python
        self.function = PythonFunction(spec.python, checkout)
        self.timeout = spec.timeout
        self.takes_tools = False
        self._no_tools: dict[str, Any] | None = None

    async def start(self) -> None:
        tools = (await self.function.start()).tools
        self.takes_tools = tools is not None
        self._no_tools = {"script": []} if tools == "required" else None

    async def call(self, request: Mapping[str, Any], repeat: int) -> Reply:
        case = dict(request)
        tools = case.pop(BACKEND, self._no_tools)
        return await self.function.call([case], self.timeout, tools)

    async def close(self) -> None:
        await self.function.close()
