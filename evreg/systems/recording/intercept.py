"""An app's side of recording: it ties a model call to its sample, and asks evreg whether a reply is stored.

It runs in the app's own Python, so it imports only the standard library. If anything here fails, the call is
simply made.
"""

from __future__ import annotations

import json
import os
import re
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

RECORDED_ROUTE = re.compile(
    r"/(chat/completions|responses|v1/messages|embeddings)$"
    r"|/models/[^/]+:(generateContent|streamGenerateContent|embedContent|batchEmbedContents)$"
)
# Ollama's, Cohere's, Bedrock's and Vertex's APIs, and plain completions. Such a call is counted, and always made.
_OTHER_MODEL_ROUTE = re.compile(
    r"/(api/chat|api/generate|v[12]/chat|completions)$|/model/[^/]+/(converse|invoke)[\w-]*$|:(streamR|r)awPredict$"
)
# Sends a message to the tape of the sample that is being answered, and returns its answer.
CHANNEL: ContextVar[Callable[[dict[str, Any]], Any] | None] = ContextVar("evreg_channel", default=None)
_untied: Callable[[dict[str, Any]], Any] | None = None  # for calls on the app's own threads
_connections = threading.local()


def _send(port: int, token: str, message: dict[str, Any]) -> Any:
    if getattr(_connections, "owner", None) != (os.getpid(), port):
        connection = socket.create_connection(("127.0.0.1", port), timeout=30)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        _connections.file, _connections.owner = connection.makefile("rwb"), (os.getpid(), port)
        connection.close()  # the file keeps it open
    # A connection that is in use, or failed halfway, is not used by another message.
    file, _connections.owner = _connections.file, None
    file.write(json.dumps([token, message]).encode() + b"\n")
    file.flush()
    answer = json.loads(file.readline())
    _connections.file, _connections.owner = file, (os.getpid(), port)
    return answer


def enter(address: list[Any] | None) -> None:
    """Tie the calls that follow in this thread or task to one sample. `address` is `Tape.address`."""
    global _untied
    if address:
        port, untied_token, token = address
        _untied = partial(_send, port, untied_token)
        CHANNEL.set(partial(_send, port, token))


class ModelCall:
    """One request to a model. Either `reply` is a stored one, or the real reply is passed to `receive`."""

    def __init__(self, channel: Callable[[dict[str, Any]], Any], request: dict[str, Any]) -> None:
        self.channel, self.parts = channel, [b""]
        self.head: dict[str, Any] = {}
        answer = channel(request)
        self.number, self.reply = answer["number"], answer.get("reply")
        self.decode: Callable[[bytes], bytes] = bytes
        self.started = time.perf_counter()

    def _elapsed_ms(self) -> float:
        return (time.perf_counter() - self.started) * 1000

    def begin(self, status: int, headers: Iterable[tuple[str, str]]) -> None:
        self.head = {"status": status, "headers": list(headers), "first_ms": self._elapsed_ms()}

    def receive(self, part: bytes) -> None:
        self.parts.append(part)
        if part.rstrip().endswith(b"data: [DONE]"):  # some clients stop here, and never close the stream
            self.end()

    def end(self) -> None:
        head, self.head = self.head, {}
        if head:
            with suppress(Exception):
                body = self.decode(b"".join(self.parts)).decode("latin-1")
                self.channel({"number": self.number, "reply": {**head, "body": body, "ms": self._elapsed_ms()}})

    def wait(self, until_ms: float) -> float:
        """The seconds until that moment of the recorded reply."""
        return max(0.0, until_ms - self._elapsed_ms()) / 1000

    def stored_parts(self) -> Iterator[tuple[float, bytes]]:
        """Each event of a stream, spread over the time that it took, with the seconds to wait for it."""
        reply, body = self.reply, self.reply["body"].encode("latin-1")
        parts = [part for part in re.split(rb"(?<=\n\n)", body) if part] if reply["ms"] else [body]
        step = (reply["ms"] - reply["first_ms"]) / max(1, len(parts))
        return ((self.wait(reply["first_ms"] + step * (number + 1)), part) for number, part in enumerate(parts))

    def stored_message(self) -> bytes:
        """The head of the stored reply, as HTTP."""
        lines = [f"HTTP/1.1 {self.reply['status']} OK", *(f"{name}: {value}" for name, value in self.reply["headers"])]
        return "\r\n".join([*lines, f"content-length: {len(self.reply['body'])}", "", ""]).encode("latin-1", "replace")


def model_call(method: str, url: Any, describe: Callable[[], tuple[Any, Any, Any]]) -> ModelCall | None:
    """None unless this is a call to a model. `describe` gives the headers, the body and the time-out in seconds."""
    channel = CHANNEL.get() or _untied
    route = str(url).partition("?")[0] if method.upper() == "POST" else ""
    if channel is None or not (RECORDED_ROUTE.search(route) or _OTHER_MODEL_ROUTE.search(route)):
        return None
    try:
        headers, body, timeout = describe()
        body = body.encode() if isinstance(body, str) else body
        request = {
            "url": str(url),
            "headers": [[str(name), str(value)] for name, value in headers],
            "body": body.decode("latin-1") if isinstance(body, bytes) else "",
            "timeout": timeout if isinstance(timeout, (int, float)) else None,
        }
        return ModelCall(channel, request)
    except Exception:
        return None


def install() -> None:
    """Start catching this process's model calls. Work that it hands to a thread pool stays tied to its sample."""
    from .http_libraries import patch_on_import

    patch_on_import()
    submit = ThreadPoolExecutor.submit

    def submit_tied(self: Any, function: Any, /, *args: Any, **options: Any) -> Any:
        channel = CHANNEL.get()

        def tied() -> Any:
            CHANNEL.set(channel)
            return function(*args, **options)

        return submit(self, tied)

    ThreadPoolExecutor.submit = submit_tied  # type: ignore[method-assign]
