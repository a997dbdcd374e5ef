"""The process that imports a user's function and calls it, speaking JSON lines with `python.py`.

A process of its own can be killed when it hangs, cannot print into `--json`, and never sees a
module left over from another revision. It needs only the standard library, to start fast.
"""

import asyncio
import importlib
import inspect
import json
import os
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from typing import Any, BinaryIO

from evreg.systems.fake_tools import Backend, ToolError, Tools

_PASSING_STATUSES = (408, 429, 500, 502, 503, 504, 529)
_UNBOUNDED = 100_000  # the parent limits concurrency, and hung threads must not use up the pool


def describe(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename.startswith(os.getcwd()) and frame.filename != __file__]
    place = f" ({os.path.relpath(own[-1].filename)}:{own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"


def _plain(value: Any) -> Any:
    """NumPy scalars and pydantic models, which functions often return."""
    for method in ("tolist", "model_dump"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"a {type(value).__name__} is not JSON")


_ENCODER = json.JSONEncoder(allow_nan=False, default=_plain)


def _tools_parameter(function: Callable[..., Any]) -> inspect.Parameter | None:
    """The parameter after the case that is named `tools`, or else a second one that needs a value."""
    try:
        others = list(inspect.signature(function).parameters.values())[1:]
    except (TypeError, ValueError):
        return None
    others = [other for other in others if other.kind not in (other.VAR_POSITIONAL, other.VAR_KEYWORD)]
    named = [other for other in others if other.name == "tools"]
    return next(iter(named or [other for other in others[:1] if other.default is other.empty]), None)


def _witnessed(value: Any, backend: Backend | None) -> Any:
    if backend is None:
        return value
    value = _plain(value) if hasattr(value, "model_dump") else {"text": value} if isinstance(value, str) else value
    return backend.witnessed(value) if isinstance(value, dict) else value


class Worker:
    def __init__(self, function: Callable[..., Any], replies: BinaryIO) -> None:
        self.function = function
        self.tools = _tools_parameter(function)
        self.replies = replies
        self.lock = threading.Lock()
        self.loop = asyncio.new_event_loop()
        self.threads = ThreadPoolExecutor(_UNBOUNDED)
        self.due: deque[tuple[Any, ...]] = deque()
        self.woken = False
        self.tasks: dict[int, asyncio.Task[None]] = {}

    def send(self, message: dict[str, Any]) -> None:
        try:
            line = _ENCODER.encode(message)
        except (TypeError, ValueError, RecursionError) as error:
            line = json.dumps({"n": message["n"], "kind": "malformed", "error": f"unusable return value: {error}"})
        with self.lock:
            self.replies.write(line.encode() + b"\n")
            self.replies.flush()

    def succeed(self, number: int, value: Any, started: float, backend: Backend | None) -> None:
        elapsed = (time.perf_counter() - started) * 1000
        self.send({"n": number, "value": _witnessed(value, backend), "ms": elapsed})

    def fail(self, number: int, error: BaseException) -> None:
        status = getattr(error, "status_code", None)
        passing = isinstance(error, ConnectionError | TimeoutError) or status in _PASSING_STATUSES
        passing = passing and not isinstance(error, ToolError)
        self.send({"n": number, "kind": "exception", "error": describe(error), "passing": passing})

    def invoke(self, arguments: list[Any], backend: Backend | None) -> Any:
        if backend is None or self.tools is None:
            return self.function(*arguments)
        if self.tools.kind is self.tools.POSITIONAL_ONLY:
            return self.function(*arguments, Tools(backend, _plain))
        return self.function(*arguments, **{self.tools.name: Tools(backend, _plain)})

    def call(self, request: dict[str, Any]) -> None:
        number, backend = request["n"], Backend(**request["tools"]) if "tools" in request else None
        started = time.perf_counter()
        try:
            value = self.invoke(request["arguments"], backend)
        except BaseException as error:
            self.fail(number, error)
            return
        if inspect.isawaitable(value):
            self.on_loop(self.schedule, number, value, backend)
        else:
            self.succeed(number, value, started, backend)

    def on_loop(self, *call: Any) -> None:
        """Waking the loop costs more than a quick call, so it is woken once for all that has piled up."""
        self.due.append(call)
        if not self.woken:
            self.woken = True
            self.loop.call_soon_threadsafe(self.catch_up)

    def catch_up(self) -> None:
        self.woken = False
        while self.due:
            function, *arguments = self.due.popleft()
            function(*arguments)

    def schedule(self, number: int, awaitable: Any, backend: Backend | None) -> None:
        self.tasks[number] = self.loop.create_task(self.finish(number, awaitable, backend))

    async def finish(self, number: int, awaitable: Any, backend: Backend | None) -> None:
        started = time.perf_counter()
        try:
            self.succeed(number, await awaitable, started, backend)
        except BaseException as error:
            self.fail(number, error)
        del self.tasks[number]

    def abandon(self, number: int, abandoned: int) -> None:
        """Cancel a call. The reply also proves that the loop still turns."""
        if task := self.tasks.get(abandoned):
            task.cancel()
        self.send({"n": number, "value": None, "ms": 0})

    def listen(self, requests: BinaryIO) -> None:
        is_async = inspect.iscoroutinefunction(self.function)
        for line in requests:
            request = json.loads(line)
            if "abandon" in request:
                self.on_loop(self.abandon, request["n"], request["abandon"])
            elif is_async:
                self.call(request)
            else:
                self.threads.submit(self.call, request)
        sys.stdout.flush()
        os._exit(0)  # the parent is gone, and hung threads would block an orderly exit


def main(target: str) -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.path.insert(0, os.getcwd())
    module, _, attribute = target.partition(":")
    try:
        function: Any = reduce(getattr, attribute.split("."), importlib.import_module(module))
        if not callable(function):
            raise TypeError(f"{attribute} is not a function")
    except BaseException as error:
        Worker(print, replies).send({"n": 0, "kind": "import", "error": describe(error)})
        os._exit(1)
    worker = Worker(function, replies)
    tools = worker.tools and ("required" if worker.tools.default is worker.tools.empty else "optional")
    worker.send({"n": 0, "tools": tools})
    threading.Thread(target=worker.listen, args=(requests,), daemon=True).start()
    worker.loop.run_forever()


if __name__ == "__main__":
    main(sys.argv[1])
