"""A system behind a URL: the case is posted as JSON."""

import asyncio
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

import httpx2

from evreg.errors import UsageError
from evreg.hashing import canonical
from evreg.models.config import SystemSpec
from evreg.systems.base import MAX_OUTPUT_BYTES, CallFailed, Checkout, Reply, System, timed_out, too_large
from evreg.systems.outputs import text_or_output
from evreg.systems.processes import end, spawn

START_SECONDS = 120


def retry_after(header: str | None) -> float | None:
    if not header:
        return None
    try:
        return float(header)
    except ValueError:
        try:
            return (parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds()
        except (ValueError, TypeError):
            return None


def status_failure(status: int, body: str, headers: Mapping[str, str]) -> CallFailed:
    retryable = status in (408, 429) or status >= 500
    wait = retry_after(headers.get("retry-after"))
    return CallFailed("http", f"HTTP {status}: {body}", retryable=retryable, retry_after=wait)


class HttpSystem(System):
    def __init__(self, spec: SystemSpec, checkout: Checkout) -> None:
        assert spec.http
        self.spec, self.checkout = spec, checkout
        self.url = checkout.expand(spec.http.url)
        if urlsplit(self.url).scheme not in ("http", "https"):
            raise UsageError(f"'{spec.http.url}' is not an address", fix="Start it with http:// or https://.")
        headers = {name: checkout.expand(value) for name, value in spec.http.headers.items()}
        self.client = httpx2.AsyncClient(
            headers={"content-type": "application/json", **headers},
            timeout=None,
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=spec.concurrency),
        )
        self.server: asyncio.subprocess.Process | None = None

    async def _listening(self) -> bool:
        address = urlsplit(self.url)
        try:
            port = address.port or (443 if address.scheme == "https" else 80)
            _, writer = await asyncio.open_connection(address.hostname, port)
        except OSError:
            return False
        writer.close()
        return True

    async def start(self) -> None:
        if not self.spec.start:
            return
        if await self._listening():
            raise UsageError(
                f"something already listens at {self.spec.endpoint}, and it may be other code",
                fix="Stop it: evreg starts this commit's server with `start`.",
            )
        argv = [self.checkout.expand(word) for word in self.spec.start]
        try:
            self.server = await spawn(
                argv, self.checkout.root, self.checkout.env, stdin=asyncio.subprocess.DEVNULL, stdout=2
            )
        except OSError as error:
            raise UsageError(f"cannot start '{argv[0]}': {error.strerror}", fix="Correct `start`.") from error
        deadline = time.monotonic() + START_SECONDS
        while not await self._listening():
            if self.server.returncode is not None or time.monotonic() > deadline:
                raise UsageError(
                    f"`start` did not bring up a server at {self.spec.endpoint}",
                    fix="Run it by hand. It must stay in the foreground and listen on that port.",
                )
            await asyncio.sleep(0.05)

    async def call(self, request: Mapping[str, Any], repeat: int) -> Reply:
        started = time.perf_counter()
        body = bytearray()
        try:
            async with (
                asyncio.timeout(self.spec.timeout),
                self.client.stream("POST", self.url, content=canonical(request)) as response,
            ):
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > MAX_OUTPUT_BYTES:
                        raise too_large()
        except TimeoutError:
            raise timed_out(self.spec.timeout, retryable=True) from None
        except httpx2.HTTPError as error:
            raise CallFailed("connection", f"{type(error).__name__}: {error}", retryable=True) from error
        latency_ms = (time.perf_counter() - started) * 1000
        text = body.decode(response.encoding or "utf-8", errors="replace")
        if not response.is_success:
            raise status_failure(response.status_code, text, response.headers)
        if "html" in response.headers.get("content-type", ""):
            raise CallFailed("malformed", f"the reply is a web page, not an answer: {text}")
        return Reply(text_or_output(text), latency_ms)

    async def close(self) -> None:
        await self.client.aclose()
        if self.server:
            await end(self.server)
