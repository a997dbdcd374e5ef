"""Catches model calls inside httpx, aiohttp, requests and urllib, just before they reach the network.

The app's own client makes every real call, with its own proxies and certificates. Like `intercept`, this runs in the
app's own Python.
"""

from __future__ import annotations

import asyncio
import importlib.machinery
import importlib.util
import io
import json
import re
import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from .intercept import ModelCall, model_call


def _decompressed(httpx: Any, headers: Any, raw: bytes) -> bytes:
    if "content-encoding" not in headers:
        return raw
    return bytes(httpx.Response(200, headers=list(headers.items()), content=raw).content)


def _patch_httpx(httpx: Any) -> None:
    """Only the transports that open sockets: an app's own transport may still change or answer a request."""

    class Stream(httpx.SyncByteStream, httpx.AsyncByteStream):  # type: ignore[misc]
        def __init__(self, call: ModelCall, real: Any = None) -> None:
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

    def call_of(request: Any) -> ModelCall | None:
        timeout = request.extensions.get("timeout", {}).get("read")
        return model_call(
            request.method, request.url, lambda: (request.headers.multi_items(), request.content, timeout)
        )

    def replayed(call: ModelCall) -> Any:
        return httpx.Response(call.reply["status"], headers=call.reply["headers"], stream=Stream(call))

    def recorded(call: ModelCall | None, response: Any) -> Any:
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

    def __init__(self, call: ModelCall, real: Any) -> None:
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

    async def replayed(call: ModelCall) -> Any:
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

        if (call := model_call(method, str_or_url, describe)) and call.reply:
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


def _stored_response(call: ModelCall) -> Any:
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
        call = model_call(request.method, request.url, lambda: (request.headers.items(), request.body, seconds))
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
        call = model_call(request.get_method(), url, lambda: (request.header_items(), request.data, request.timeout))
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


def _patch_botocore(sessions: Any) -> None:
    """Bedrock's replies are not kept, but an answer that needed one must not pass for a replay."""
    send = sessions.URLLib3Session.send

    def send_counted(self: Any, request: Any) -> Any:
        call = model_call(request.method, request.url, lambda: ((), request.body, None))
        response = send(self, request)
        if call:
            call.begin(response.status_code, ())
            call.end()
        return response

    sessions.URLLib3Session.send = send_counted


_PATCHES = {
    "botocore.httpsession": _patch_botocore,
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


def patch_on_import() -> None:
    """Patch each HTTP library once the app imports it."""
    for name in _PATCHES.keys() & sys.modules.keys():
        patch(sys.modules[name])
    sys.meta_path.insert(0, _PatchOnImport())
