"""Catches a process's calls to model APIs inside its HTTP libraries, and asks evreg whether a reply is stored.

It runs in the app's own Python, so it imports only the standard library. The app's own client makes every real
call, with its own proxies and certificates. If anything here fails, the call is simply made.
"""

from __future__ import annotations

import asyncio
import importlib.machinery
import importlib.util
import io
import json
import os
import re
import socket
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

MODEL_ROUTE = re.compile(
    r"/(chat/completions|responses|v1/messages|embeddings)$"
    r"|/models/[^/]+:(generateContent|streamGenerateContent|embedContent|batchEmbedContents)$"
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
    owner, _connections.owner = _connections.owner, None  # a connection that fails halfway is not used again
    _connections.file.write(json.dumps([token, message]).encode() + b"\n")
    _connections.file.flush()
    answer = json.loads(_connections.file.readline())
    _connections.owner = owner
    return answer


def enter(address: list[Any] | None) -> None:
    """Tie the calls that follow in this thread or task to one sample. `address` is `Tape.address`."""
    global _untied
    if address:
        port, untied_token, token = address
        _untied = partial(_send, port, untied_token)
        CHANNEL.set(partial(_send, port, token))


class _Call:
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


def _call(method: str, url: Any, describe: Callable[[], tuple[Any, Any, Any]]) -> _Call | None:
    """None unless this is a call to a model. `describe` gives the headers, the body and the time-out in seconds."""
    channel = CHANNEL.get() or _untied
    if channel is None or method.upper() != "POST" or not MODEL_ROUTE.search(str(url).partition("?")[0]):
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
        return _Call(channel, request)
    except Exception:
        return None


def _decompressed(httpx: Any, headers: Any, raw: bytes) -> bytes:
    return bytes(httpx.Response(200, headers=list(headers.items()), content=raw).content)


def _patch_httpx(httpx: Any) -> None:
    """Only the transports that open sockets: an app's own transport may still change or answer a request."""

    class Stream(httpx.SyncByteStream, httpx.AsyncByteStream):  # type: ignore[misc]
        def __init__(self, call: _Call, real: Any = None) -> None:
            self.call, self.real = call, real

        def __iter__(self) -> Iterator[bytes]:
            for seconds, part in () if self.real else self.call.stored_parts():
                time.sleep(seconds)
                yield part
            for part in self.real or ():
                self.call.receive(part)
                yield part

        async def __aiter__(self) -> AsyncIterator[bytes]:
            for seconds, part in () if self.real else self.call.stored_parts():
                if seconds:
                    await asyncio.sleep(seconds)
                yield part
            if self.real:
                async for part in self.real:
                    self.call.receive(part)
                    yield part

        def close(self) -> None:
            if self.real:
                self.call.end()
                self.real.close()

        async def aclose(self) -> None:
            if self.real:
                self.call.end()
                await self.real.aclose()

    def call_of(request: Any) -> _Call | None:
        timeout = request.extensions.get("timeout", {}).get("read")
        return _call(request.method, request.url, lambda: (request.headers.multi_items(), request.content, timeout))

    def replayed(call: _Call) -> Any:
        return httpx.Response(call.reply["status"], headers=call.reply["headers"], stream=Stream(call))

    def recorded(call: _Call | None, response: Any) -> Any:
        if call and "network_stream" in response.extensions:  # else a mocking library answered
            call.begin(response.status_code, response.headers.multi_items())
            call.decode = partial(_decompressed, httpx, response.headers)
            response.stream = Stream(call, response.stream)
        return response

    send, send_async = httpx.HTTPTransport.handle_request, httpx.AsyncHTTPTransport.handle_async_request

    def handle_request(self: Any, request: Any) -> Any:
        if (call := call_of(request)) and call.reply:
            time.sleep(call.wait(call.reply["first_ms"]))
            return replayed(call)
        return recorded(call, send(self, request))

    async def handle_async_request(self: Any, request: Any) -> Any:
        if (call := call_of(request)) and call.reply:
            if seconds := call.wait(call.reply["first_ms"]):
                await asyncio.sleep(seconds)
            return replayed(call)
        return recorded(call, await send_async(self, request))

    httpx.HTTPTransport.handle_request = handle_request
    httpx.AsyncHTTPTransport.handle_async_request = handle_async_request


class _WatchedReader:
    """Stands in for aiohttp's `StreamReader`, and notes what the app reads from it."""

    def __init__(self, call: _Call, real: Any) -> None:
        self._call, self._real = call, real

    async def _read(self, name: str, *args: Any, **options: Any) -> Any:
        result = await getattr(self._real, name)(*args, **options)
        self._call.receive(result[0] if name == "readchunk" else result)
        if self._real.at_eof():
            self._call.end()
        return result

    def __getattr__(self, name: str) -> Any:
        if name.startswith("iter_"):
            return partial(getattr(type(self._real), name), self)
        return partial(self._read, name) if re.fullmatch("read[a-z]*", name) else getattr(self._real, name)

    def __aiter__(self) -> Any:
        return type(self._real).__aiter__(self)


def _patch_aiohttp(aiohttp: Any) -> None:
    send, tasks = aiohttp.ClientSession._request, set()

    async def replayed(call: _Call) -> Any:
        """Only a real exchange makes a true `ClientResponse`, so a server on loopback gives the stored reply once."""

        async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            await reader.readuntil(b"\r\n\r\n")
            await asyncio.sleep(call.wait(call.reply["first_ms"]))
            writer.write(call.stored_message())
            for seconds, part in call.stored_parts():
                await asyncio.sleep(seconds)
                writer.write(part)
            writer.close()

        async def close_when_read(content: Any) -> None:
            async with session:
                with suppress(Exception):
                    await content.wait_eof()

        server, session = await asyncio.start_server(serve, "127.0.0.1", 0), aiohttp.ClientSession()
        try:
            response = await send(session, "GET", f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        finally:
            server.close()
        tasks.add(task := asyncio.ensure_future(close_when_read(response.content)))
        task.add_done_callback(tasks.discard)
        return response

    async def request(self: Any, method: str, str_or_url: Any, **options: Any) -> Any:
        def describe() -> tuple[Any, Any, Any]:
            body = options.get("data") if options.get("json") is None else json.dumps(options["json"])
            limits = options.get("timeout") or self.timeout
            seconds = [getattr(limits, "total", limits), getattr(limits, "sock_read", None)]
            # What is added to the request after this point cannot be part of its key.
            unseen = options.get("params") or options.get("middlewares") or getattr(self, "_middlewares", None)
            headers = [*self.headers.items(), *dict(options.get("headers") or {}).items()]
            return headers, None if unseen else body, min(filter(None, seconds), default=None)

        if (call := _call(method, str_or_url, describe)) and call.reply:
            return await replayed(call)
        response = await send(self, method, str_or_url, **options)
        if call and not response.history:
            call.begin(response.status, response.headers.items())
            # LiteLLM leaves decompressing to httpx.
            if options.get("auto_decompress") is False and (httpx := sys.modules.get("httpx")):
                call.decode = partial(_decompressed, httpx, response.headers)
            response.content = _WatchedReader(call, response.content)
        return response

    aiohttp.ClientSession._request = request


def _stored_response(call: _Call) -> Any:
    """The stored reply as `http.client` would give it."""
    import http.client
    from types import SimpleNamespace

    time.sleep(call.wait(call.reply["ms"]))
    message = io.BytesIO(call.stored_message() + call.reply["body"].encode("latin-1"))
    response = http.client.HTTPResponse(SimpleNamespace(makefile=lambda _: message))  # type: ignore[arg-type]
    response.begin()
    return response


def _patch_requests(adapters: Any) -> None:
    send = adapters.HTTPAdapter.send

    def send_once(self: Any, request: Any, stream: bool = False, timeout: Any = None, *args: Any, **more: Any) -> Any:
        seconds = timeout[-1] if isinstance(timeout, tuple) else timeout
        call = _call(request.method, request.url, lambda: (request.headers.items(), request.body, seconds))
        if call and call.reply:
            stored = _stored_response(call)
            raw = sys.modules["urllib3"].HTTPResponse(stored, stored.getheaders(), stored.status, preload_content=False)
            return self.build_response(request, raw)
        response = send(self, request, stream, timeout, *args, **more)
        if call:
            call.begin(response.status_code, response.headers.items())
            read = response.raw.stream

            def watched(*args: Any, **options: Any) -> Iterator[bytes]:
                for part in read(*args, **options):
                    call.receive(part)
                    yield part
                call.end()

            response.raw.stream = watched
        return response

    adapters.HTTPAdapter.send = send_once


def _patch_urllib(urllib: Any) -> None:
    send = urllib.AbstractHTTPHandler.do_open

    def do_open(self: Any, connection: Any, request: Any, **options: Any) -> Any:
        url = request.full_url
        call = _call(request.get_method(), url, lambda: (request.header_items(), request.data, request.timeout))
        if call and call.reply:
            response = _stored_response(call)
            response.url, response.msg = url, response.reason
            return response
        response = send(self, connection, request, **options)
        if call:
            call.begin(response.status, response.getheaders())
            read = response.read

            def watched(*size: Any) -> Any:
                call.receive(part := read(*size))
                if response.isclosed():
                    call.end()
                return part

            response.read = watched
        return response

    urllib.AbstractHTTPHandler.do_open = do_open


_PATCHES = {
    "httpx": _patch_httpx,
    "httpx2": _patch_httpx,
    "aiohttp": _patch_aiohttp,
    "requests.adapters": _patch_requests,
    "urllib.request": _patch_urllib,
}


def patch(module: Any) -> None:
    if not getattr(module, "_evreg_patched", False):
        module._evreg_patched = True
        with suppress(Exception):  # a version that differs too much is left alone
            _PATCHES[module.__name__](module)


class _PatchOnImport:
    def __init__(self) -> None:
        self.finding: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _PATCHES or name in self.finding:
            return None
        self.finding.add(name)
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.finding.discard(name)
        if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            load = spec.loader.exec_module

            def load_and_patch(module: Any) -> None:
                load(module)
                patch(module)

            spec.loader.exec_module = load_and_patch  # type: ignore[method-assign]
        return spec


def install() -> None:
    """Patch each HTTP library once the app imports it. Work that it hands to a thread pool stays tied to its sample."""
    for name in _PATCHES.keys() & sys.modules.keys():
        patch(sys.modules[name])
    sys.meta_path.insert(0, _PatchOnImport())
    submit = ThreadPoolExecutor.submit

    def submit_tied(self: Any, function: Any, /, *args: Any, **options: Any) -> Any:
        channel = CHANNEL.get()

        def tied() -> Any:
            CHANNEL.set(channel)
            return function(*args, **options)

        return submit(self, tied)

    ThreadPoolExecutor.submit = submit_tied  # type: ignore[method-assign]
