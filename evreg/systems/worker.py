"""The process that imports a user's function and calls it, speaking JSON lines with `python.py`.

A process of its own can be killed when it hangs, cannot print into `--json`, and never sees a module left over from
another revision. It may run where evreg is not installed, on Python 3.9 or later. So it imports only the standard
library, and its own neighbours by relative name.
"""

from __future__ import annotations

import asyncio
import importlib
import inspect
import json
import math
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from queue import SimpleQueue
from typing import Any, BinaryIO

from .fake_tools import Backend, ToolError, Tools
from .plain_values import plain, to_json
from .recording import intercept


def describe(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    inside = (frame for frame in frames if frame.filename.startswith(os.getcwd()) and frame.filename != __file__)
    own = [frame for frame in inside if "site-packages" not in frame.filename]
    where = f" ({os.path.relpath(own[-1].filename)}:{own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{where}"


def _failure(error: BaseException) -> dict[str, Any]:
    """The errors of the model SDKs and HTTP libraries carry the server's response. urllib's and aiohttp's are one."""
    response = getattr(error, "response", error)
    status = (
        getattr(error, "status_code", None) or getattr(response, "status_code", None) or getattr(error, "status", None)
    )
    headers = getattr(response, "headers", None) or {}
    return {
        "kind": "exception",
        "error": describe(error),
        "network": isinstance(error, (ConnectionError, TimeoutError)) and not isinstance(error, ToolError),
        "status": status if isinstance(status, int) else None,
        "headers": {str(name).lower(): str(headers[name]) for name in headers} if hasattr(headers, "keys") else {},
    }


def _tools_parameter(function: Callable[..., Any]) -> inspect.Parameter | None:
    """The parameter after the case that is named `tools`, or else a second one that needs a value."""
    try:
        others = list(inspect.signature(function).parameters.values())[1:]
    except (TypeError, ValueError):
        return None
    others = [other for other in others if other.kind not in (other.VAR_POSITIONAL, other.VAR_KEYWORD)]
    named = [other for other in others if other.name == "tools"]
    return next(iter(named or [other for other in others[:1] if other.default is other.empty]), None)


def _returned(value: Any, backend: Backend | None) -> Any:
    if isinstance(value.get("text") if isinstance(value, dict) else value, BaseException):
        raise TypeError("an exception is not an answer")
    # Deeper inside, as in a trace, NaN becomes null. Here it would pass for a cost or a score that was not stated.
    for number in value.values() if isinstance(value, dict) else [value]:
        if isinstance(number, float) and not math.isfinite(number):
            raise ValueError(f"{number} is not an amount")
    if backend is None:
        return value
    if not isinstance(value, (str, dict)):
        value = plain(value)
    value = {"text": value} if isinstance(value, str) else value
    return backend.with_trace(value) if isinstance(value, dict) else value


class Worker:
    def __init__(self, function: Callable[..., Any], replies: BinaryIO, longest_reply: int) -> None:
        self.function = function
        self.tools = _tools_parameter(function)
        self.replies, self.longest_reply = replies, longest_reply
        self.lock = threading.Lock()
        self.for_threads: SimpleQueue[dict[str, Any]] = SimpleQueue()
        self.idle_threads: list[None] = []
        self.unread = bytearray()
        self.tasks: dict[int, asyncio.Task[None]] = {}

    def send(self, number: int, **message: Any) -> None:
        line = to_json({"n": number, **message})
        if len(line) > self.longest_reply:
            line = json.dumps({"n": number, "kind": "size", "error": "too large"})
        with self.lock, suppress(BrokenPipeError):  # evreg was killed, and this process is about to end
            self.replies.write(line.encode() + b"\n")
            self.replies.flush()

    def succeed(self, number: int, value: Any, started: float, backend: Backend | None) -> None:
        elapsed = (time.perf_counter() - started) * 1000
        try:
            self.send(number, value=_returned(value, backend), ms=elapsed)
        except Exception as error:
            self.send(number, kind="malformed", error=f"unusable return value: {error}")

    def invoke(self, arguments: list[Any], backend: Backend | None) -> Any:
        if backend is None or self.tools is None:
            return self.function(*arguments)
        if self.tools.kind is self.tools.POSITIONAL_ONLY:
            return self.function(*arguments, Tools(backend))
        return self.function(*arguments, **{self.tools.name: Tools(backend)})

    def call(self, request: dict[str, Any]) -> None:
        number, backend = request["n"], Backend(**request["tools"]) if "tools" in request else None
        intercept.enter(request.get("tape"))
        started = time.perf_counter()
        try:
            value = self.invoke(request["arguments"], backend)
        except BaseException as error:
            self.send(number, **_failure(error))
            return
        if not inspect.isawaitable(value):
            self.succeed(number, value, started, backend)
        elif self.on_main_thread:
            self.loop.run_until_complete(self.finish(number, value, backend))
        elif self.is_async:
            self.schedule(number, value, backend)
        else:
            self.loop.call_soon_threadsafe(self.schedule, number, value, backend)

    def schedule(self, number: int, awaitable: Any, backend: Backend | None) -> None:
        self.tasks[number] = self.loop.create_task(self.finish(number, awaitable, backend))

    async def finish(self, number: int, awaitable: Any, backend: Backend | None) -> None:
        started = time.perf_counter()
        try:
            self.succeed(number, await awaitable, started, backend)
        except BaseException as error:
            self.send(number, **_failure(error))
        self.tasks.pop(number, None)

    def handle(self, request: dict[str, Any]) -> None:
        if "abandon" in request:
            if task := self.tasks.get(request["abandon"]):
                task.cancel()
            self.send(request["n"], value=None, ms=0)  # proves that the loop still turns
        elif self.is_async or self.on_main_thread:
            self.call(request)
        else:
            self.for_threads.put(request)
            if self.idle_threads:
                self.idle_threads.pop()
            else:  # the parent limits concurrency, and a hung call keeps its thread
                threading.Thread(target=self.take_calls).start()

    def take_calls(self) -> None:
        while True:
            self.call(self.for_threads.get())
            self.idle_threads.append(None)

    def read(self, requests: int) -> None:
        if not (chunk := os.read(requests, 2**16)):
            sys.stdout.flush()
            os._exit(0)  # the parent is gone, and hung threads would block an orderly exit
        self.unread += chunk
        if b"\n" in chunk:
            *lines, self.unread = self.unread.split(b"\n")
            for line in lines:
                self.handle(json.loads(line.decode()))

    def serve(self, requests: int, import_loop: asyncio.AbstractEventLoop, one_at_a_time: bool) -> None:
        self.is_async = inspect.iscoroutinefunction(self.function)
        self.on_main_thread = one_at_a_time and not self.is_async
        # Sync calls on other threads may want to run the loop that they saw at import, so it is left to them.
        self.loop = import_loop if self.is_async or self.on_main_thread else asyncio.new_event_loop()
        tools = self.tools and ("required" if self.tools.default is self.tools.empty else "optional")
        self.send(0, tools=tools, on_main_thread=self.on_main_thread)
        while self.on_main_thread:
            self.read(requests)
        self.loop.add_reader(requests, self.read, requests)
        self.loop.run_forever()


def main(target: str, one_at_a_time: bool, longest_reply: int) -> None:
    requests, replies = os.dup(0), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.path.insert(0, os.getcwd())
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    intercept.install()
    module, _, attribute = target.partition(":")
    try:
        function: Any = reduce(getattr, attribute.split("."), importlib.import_module(module))
        if not callable(function):
            raise TypeError(f"{attribute} is not a function")
    except BaseException as error:
        Worker(print, replies, longest_reply).send(0, error=describe(error))
        os._exit(1)
    loop = asyncio.new_event_loop() if loop.is_closed() else loop
    Worker(function, replies, longest_reply).serve(requests, loop, one_at_a_time)
