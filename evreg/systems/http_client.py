"""The HTTP client of `http` and `chat` systems."""

import ssl
from collections.abc import Mapping
from contextlib import aclosing
from functools import partial
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpx2

from evreg.errors import DefinitionError, UsageError
from evreg.systems.base import CallFailed, Checkout
from evreg.systems.outputs import MAX_ESCAPED_BYTES, MAX_OUTPUT_BYTES, read_limited


class StatusError(Exception):
    """The server answered with a status that is not a success."""

    def __init__(self, response: httpx2.Response) -> None:
        self.response = response


def parse_address(address: str, setting: str) -> httpx2.URL:
    try:
        url = httpx2.URL(address.strip())
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise DefinitionError(f"`{setting}` is not an address", fix="Write it like https://host/v1")
    return url


def expanded_headers(written: Mapping[str, Any], checkout: Checkout) -> dict[str, str]:
    headers = {name: checkout.expand(str(value)).strip() for name, value in written.items()}
    for name, value in headers.items():
        if not ((name + value).isascii() and (name + value).isprintable()):
            raise DefinitionError(f"the header {name} holds characters that cannot be sent", fix="Keep to plain ASCII.")
    return headers


def is_event_stream(response: httpx2.Response) -> bool:
    return "text/event-stream" in response.headers.get("content-type", "").lower()


def _proxy(url: httpx2.URL) -> httpx2.Proxy | None:
    """Only the proxy for this address is read, so that a setting meant for others cannot stop the run."""
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(url.netloc.decode()) or proxy_bypass(url.host):
        return None
    try:
        return httpx2.Proxy(proxy.replace("socks://", "socks5://") if "://" in proxy else f"http://{proxy}")
    except (ValueError, httpx2.InvalidURL):
        raise UsageError(
            f"the proxy in {url.scheme.upper()}_PROXY or ALL_PROXY cannot be used",
            fix=f"Give it as an http, https or socks5 address, or add {url.host} to NO_PROXY.",
        ) from None


def _lost_connection(error: BaseException) -> CallFailed:
    """The library's own message is often empty, and the operating system's lies beneath it."""
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause)
    reasons = dict.fromkeys(filter(None, map(str, causes))) or ["the server closed the connection"]
    never_sent = isinstance(error, httpx2.ConnectError | httpx2.ProxyError)
    what = ": ".join((type(error).__name__, *reasons))
    return CallFailed("connection", what, retryable=True, free=never_sent, maybe_shared=never_sent)


class _Transport(httpx2.AsyncBaseTransport):
    """A connection for each call in flight. A pool that holds many looks at them all on every request."""

    def __init__(self, url: httpx2.URL) -> None:
        # Certificates are slow to load. A plain address needs none, so its context trusts nobody.
        trusted = httpx2.create_ssl_context() if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._connect = partial(httpx2.AsyncHTTPTransport, verify=trusted, proxy=_proxy(url))
        self._idle: list[httpx2.AsyncHTTPTransport] = []

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        connection = self._idle.pop() if self._idle else self._connect()
        try:
            async with aclosing(await connection.handle_async_request(request)) as response:
                # Most of an event stream is the wrapping of its events.
                limit = MAX_ESCAPED_BYTES if is_event_stream(response) else MAX_OUTPUT_BYTES
                body = await read_limited(response.aiter_bytes(), limit)
        except (httpx2.HTTPError, OSError) as error:
            raise _lost_connection(error) from None
        finally:
            self._idle.append(connection)
        response.headers.pop("content-encoding", None)
        whole = httpx2.Response(response.status_code, headers=response.headers, content=body)
        if not whole.is_success:
            raise StatusError(whole)
        return whole

    async def aclose(self) -> None:
        while self._idle:
            await self._idle.pop().aclose()


def http_client(url: httpx2.URL, query: httpx2.QueryParams | None = None) -> httpx2.AsyncClient:
    """It raises `StatusError` or `CallFailed`. So it follows no redirect, which would carry a key elsewhere."""
    return httpx2.AsyncClient(transport=_Transport(url), params=query, timeout=None)
