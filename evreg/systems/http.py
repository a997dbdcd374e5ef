"""A system behind a URL: the case is posted as JSON."""

import asyncio
import time
from collections.abc import Mapping
from typing import Any

import httpx2

from evreg.errors import UsageError
from evreg.hashing import canonical
from evreg.models.config import SystemSpec
from evreg.systems import event_stream
from evreg.systems.base import CallFailed, Checkout, Reply, System, timed_out
from evreg.systems.http_client import StatusError, expanded_headers, http_client, is_event_stream, parse_address
from evreg.systems.outputs import require_within_limit, text_or_output
from evreg.systems.processes import end, spawn
from evreg.systems.retries import status_failure

START_SECONDS = 120


def _streamed(response: httpx2.Response) -> dict[str, Any]:
    # The parser would drop a last event that no blank line follows.
    body = response.content + b"\n\n"
    ended = httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=body, request=response.request)
    output = event_stream.joined((event.event, event.data) for event in httpx2.EventSource(ended, max_event_size=None))
    require_within_limit(output, len(body))
    return output


class HttpSystem(System):
    def __init__(self, spec: SystemSpec, checkout: Checkout) -> None:
        assert spec.http
        self.spec, self.checkout = spec, checkout
        self.url = parse_address(checkout.expand(spec.http.url), "http")
        self.client = http_client(self.url)
        self.client.headers["content-type"] = "application/json"
        self.client.headers.update(expanded_headers(spec.http.headers, checkout))
        self.server: asyncio.subprocess.Process | None = None

    async def _listening(self) -> bool:
        try:
            port = self.url.port or (443 if self.url.scheme == "https" else 80)
            _, writer = await asyncio.open_connection(self.url.host, port)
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
        argv = self.checkout.command(self.spec.start)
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
        try:
            async with asyncio.timeout(self.spec.timeout):
                response = await self.client.post(self.url, content=canonical(request))
        except TimeoutError:
            raise timed_out(self.spec.timeout, retryable=True) from None
        except StatusError as error:
            failure = status_failure(error.response.status_code, error.response.headers, error.response.text)
            failure.free &= error.response.status_code != 500  # the app may have called its model before it crashed
            raise failure from None
        latency_ms = (time.perf_counter() - started) * 1000
        if "html" in response.headers.get("content-type", ""):
            raise CallFailed("malformed", f"the reply is a web page, not an answer: {response.text}")
        return Reply(_streamed(response) if is_event_stream(response) else text_or_output(response.text), latency_ms)

    async def close(self) -> None:
        await self.client.aclose()
        if self.server:
            await end(self.server, gently=True)
