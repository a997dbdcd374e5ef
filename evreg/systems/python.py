"""A system that is a Python function, called in a worker process."""

import asyncio
import json
import math
import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any

from evreg.errors import DefinitionError, UsageError
from evreg.hashing import canonical
from evreg.models.config import SystemSpec
from evreg.systems.base import ALONE, TAPE_ADDRESS, CallFailed, Checkout, ProcessLost, Reply, System, timed_out
from evreg.systems.fake_tools import BACKEND
from evreg.systems.outputs import MAX_ESCAPED_BYTES, require_within_limit, too_large
from evreg.systems.processes import chunks, end, spawn
from evreg.systems.retries import status_failure

IMPORT_SECONDS = 600
FROZEN_SECONDS = 1.0
# This folder becomes a package of another name, so that none of evreg's packages need be on the app's path.
_START_WORKER = f"""
import sys
sys.path[:] = filter(None, sys.path)
sys.modules["_evreg"] = type(sys)("_evreg")
sys.modules["_evreg"].__path__ = [{str(Path(__file__).parent)!r}]
from _evreg.worker import main
main(sys.argv[1], sys.argv[2] == "True", {MAX_ESCAPED_BYTES})
"""


def _failure(reply: Mapping[str, Any]) -> CallFailed:
    if reply["kind"] == "size":
        return too_large()
    if status := reply.get("status"):
        failure = status_failure(status, reply["headers"], reply["error"], reply["error"])
        # An error that is final may have come after the app's other model calls, which were paid for.
        return replace(failure, kind=reply["kind"], free=failure.free and failure.retryable)
    return CallFailed(reply["kind"], reply["error"], retryable=reply.get("network", False))


class _Worker:
    """One process, and the requests that it has yet to answer. Number 0 is its greeting."""

    def __init__(self, process: asyncio.subprocess.Process, one_at_a_time: bool) -> None:
        self.process, self.one_at_a_time, self.loop = process, one_at_a_time, asyncio.get_running_loop()
        self.waiting: dict[int, tuple[asyncio.Future[dict[str, Any]], float]] = {}  # each with its deadline
        self.alarm = self.loop.call_at(math.inf, self._expire)  # one timer costs less than one for each call
        self.unsent: list[bytes] = []
        self.numbers = count(1)
        self.lost: CallFailed | None = None
        self.closed = False
        self.reader = asyncio.create_task(self._read())

    async def greet(self) -> None:
        try:
            self.greeting = await self._reply(0, IMPORT_SECONDS)
        except (TimeoutError, CallFailed):
            self.greeting = {"error": "the import crashed or never finished"}
        except asyncio.CancelledError:
            await self.close()
            raise

    async def _read(self) -> None:
        assert self.process.stdout
        unread = bytearray()
        try:
            async for chunk in chunks(self.process.stdout):
                unread += chunk
                if b"\n" in chunk:
                    *lines, unread = unread.split(b"\n")
                    for line in lines:
                        self._receive(line)
            self._lose(CallFailed("crash", "the process died during the call"))
        except (ValueError, RecursionError):
            self._lose(CallFailed("malformed", "the return value is nested too deeply"))

    def _receive(self, line: bytearray) -> None:
        # What a launcher or a package prints while Python starts comes before the worker's own lines.
        if (start := line.find(b'{"n": ')) >= 0:
            reply = json.loads(line[start:].decode())
            reply["bytes"] = len(line)
            future, _ = self.waiting.pop(reply["n"], (None, 0))
            if future and not future.done():
                future.set_result(reply)

    def _expire(self) -> None:
        for number, (future, deadline) in list(self.waiting.items()):
            if deadline <= self.loop.time():
                del self.waiting[number]
                if not future.done():
                    future.set_exception(TimeoutError())
        soonest = min((deadline for _, deadline in self.waiting.values()), default=math.inf)
        self.alarm = self.loop.call_at(soonest, self._expire)

    def _loss(self) -> CallFailed:
        assert self.lost
        return (CallFailed if self.one_at_a_time else ProcessLost)(**vars(self.lost))

    def _lose(self, cause: CallFailed) -> None:
        self.lost = self.lost or cause
        for future, _ in self.waiting.values():
            if not future.done():
                future.set_exception(self._loss())
        self.waiting.clear()
        self.alarm.cancel()

    def _reply(self, number: int, seconds: float) -> asyncio.Future[dict[str, Any]]:
        future, deadline = self.loop.create_future(), self.loop.time() + seconds
        self.waiting[number] = future, deadline
        if deadline < self.alarm.when():
            self.alarm.cancel()
            self.alarm = self.loop.call_at(deadline, self._expire)
        return future

    def _ask(self, number: int, request: dict[str, Any], seconds: float) -> asyncio.Future[dict[str, Any]]:
        if self.lost:
            raise self._loss()
        if not self.unsent:
            self.loop.call_soon(self._send)
        self.unsent.append(canonical({"n": number, **request}) + b"\n")
        return self._reply(number, seconds)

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
                # A call on the main thread can be ended only with its process.
                frozen_after = 0 if self.greeting["on_main_thread"] else FROZEN_SECONDS
                await self._ask(next(self.numbers), {"abandon": number}, frozen_after)
            except TimeoutError:
                self._lose(timed_out(seconds))
                await self.close()
                raise self._loss() from None
            raise timed_out(seconds) from None
        if "error" in reply:
            raise _failure(reply)
        require_within_limit(reply["value"], reply["bytes"])
        return Reply(reply["value"], reply["ms"])

    async def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._lose(CallFailed("crash", "the process was stopped"))
            self.reader.cancel()
            await end(self.process)


@dataclass
class PythonFunction:
    """Calls share one process, which is started again when it is lost."""

    target: str
    checkout: Checkout
    interpreter: Sequence[str] = ()  # empty for evreg's own
    one_at_a_time: bool = False
    _worker: _Worker | None = None
    _starting: asyncio.Lock = field(default_factory=asyncio.Lock)

    def _found_interpreter(self) -> list[str]:
        """A virtual environment is ignored by Git. So a temporary checkout uses the work tree's, or its `setup`'s."""
        checkout = self.checkout
        words = [checkout.expand(word) for word in self.interpreter]
        roots = [checkout.root, checkout.work_root]
        for program, *options in ([" ".join(words)], words):  # a path may hold spaces
            files = [root / Path(program).expanduser() / inner for root in roots for inner in ("", "bin/python")]
            for name in files if "/" in program else [*files, program]:
                if found := shutil.which(str(name), path=checkout.env.get("PATH")):
                    return [found, *options]
        raise UsageError(
            f"there is no interpreter '{' '.join(self.interpreter)}'",
            fix="Create the app's environment, or correct `interpreter`. A relative path starts at the project root.",
        )

    async def _new_worker(self, one_at_a_time: bool) -> _Worker:
        python, env = [sys.executable], dict(self.checkout.env)
        if self.interpreter:
            python = self._found_interpreter()
            # As if the environment were activated, for the programs that the app starts.
            env["PATH"] = os.pathsep.join([str(Path(python[0]).parent), env.get("PATH", os.defpath)])
        argv, pipe = [*python, "-u", "-c", _START_WORKER, self.target, str(one_at_a_time)], asyncio.subprocess.PIPE
        worker = _Worker(await spawn(argv, self.checkout.root, env, stdin=pipe, stdout=pipe), one_at_a_time)
        await worker.greet()
        if problem := worker.greeting.get("error"):
            await worker.close()
            used = " ".join(self.interpreter) or "evreg's own Python, unless the system names an `interpreter`"
            fix = f"Correct the name, or install what it needs. It is imported from the project root by {used}."
            if not problem.startswith(("ModuleNotFoundError", "ImportError", "AttributeError")):
                fix = "The app raised that as it was loaded. Mend it, or set what it asks for."
            raise DefinitionError(f"cannot import {self.target}: {problem}", fix=fix)
        return worker

    async def start(self) -> _Worker:
        async with self._starting:
            if self._worker is None or self._worker.lost:
                await self.close()
                self._worker = await self._new_worker(self.one_at_a_time)
            return self._worker

    async def attempt(self, request: dict[str, Any], seconds: float, *, alone: bool = False) -> Reply:
        """Raises `ProcessLost` if another call may be the cause of the failure."""
        if not alone:
            worker = self._worker if self._worker and not self._worker.lost else await self.start()
            return await worker.call(request, seconds)
        worker = await self._new_worker(one_at_a_time=True)
        try:
            return await worker.call(request, seconds)
        finally:
            await worker.close()

    async def call(self, arguments: Sequence[Any], seconds: float) -> Reply:
        """For a check's function, whose calls cost nothing and so are made again unasked."""
        try:
            return await self.attempt({"arguments": arguments}, seconds)
        except ProcessLost:
            return await self.attempt({"arguments": arguments}, seconds, alone=True)

    async def close(self) -> None:
        if worker := self._worker:
            self._worker = None
            await worker.close()


class PythonSystem(System):
    def __init__(self, spec: SystemSpec, checkout: Checkout) -> None:
        assert spec.python
        self.function = PythonFunction(spec.python, checkout, spec.interpreter or (), spec.concurrency == 1)
        self.timeout = spec.timeout
        self._no_tools: dict[str, Any] | None = None

    async def start(self) -> None:
        tools = (await self.function.start()).greeting["tools"]
        self.takes_tools = tools is not None
        self._no_tools = {"script": []} if tools == "required" else None

    async def call(self, request: Mapping[str, Any], repeat: int) -> Reply:
        case = dict(request)
        tools, alone = case.pop(BACKEND, self._no_tools), case.pop(ALONE, False)
        tape = case.pop(TAPE_ADDRESS, None)
        asked = {"arguments": [case], "tape": tape, **({"tools": tools} if tools else {})}
        return await self.function.attempt(asked, self.timeout, alone=alone)

    async def close(self) -> None:
        await self.function.close()
