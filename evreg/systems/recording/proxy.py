"""A proxy on loopback through which a system that is a program reaches its model, and so the recorder."""

from collections.abc import Mapping
from functools import partial
from http.server import BaseHTTPRequestHandler
from typing import Any

import httpx2

from evreg.systems.recording import http_libraries, intercept
from evreg.systems.recording.listener import Listener
from evreg.systems.recording.recorder import Recorder

_HOP_HEADERS = {"host", "connection", "keep-alive", "content-length", "transfer-encoding", "expect"}


class Proxy:
    """Stands in for the addresses that the SDKs' base-URL variables name."""

    def __init__(self, recorder: Recorder, env: Mapping[str, str], replaced: list[str]) -> None:
        http_libraries.patch(httpx2)
        self.recorder, self.env, self.replaced = recorder, env, replaced
        self.client = httpx2.Client(timeout=None, limits=httpx2.Limits(max_connections=None))
        self.client.headers.clear()
        self.was_reached = self.has_failed = False
        self.listener = Listener(lambda connection: _Forwarder(connection, ("", 0), self))  # type: ignore[arg-type]

    def variables(self, token: str) -> dict[str, str]:
        own = {name: f"http://127.0.0.1:{self.listener.port}/{token}/{name}" for name in self.replaced}
        direct = ",".join(filter(None, [self.env.get("no_proxy") or self.env.get("NO_PROXY"), "127.0.0.1"]))
        own = {name: address + "/" * self.env[name].endswith("/") for name, address in own.items()}
        return own | {"no_proxy": direct, "NO_PROXY": direct}

    def close(self) -> None:
        self.listener.close()
        self.client.close()


class _Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Any

    def _forward(self) -> None:
        proxy: Proxy = self.server
        _, token, variable, route = [*self.path.split("/", 3), "", "", ""][:4]
        if token not in proxy.recorder.open_tapes or variable not in proxy.replaced:
            self.send_error(404)
            return
        proxy.was_reached = True
        intercept.CHANNEL.set(partial(proxy.recorder.receive, token))
        headers = [(name, value) for name, value in self.headers.items() if name.lower() not in _HOP_HEADERS]
        body = self.rfile.read(int(self.headers.get("content-length") or 0))
        address = f"{proxy.env[variable].rstrip('/')}/{route}"
        try:
            if "upgrade" in self.headers or "transfer-encoding" in self.headers:
                raise httpx2.ConnectError("only plain requests are forwarded")
            response = proxy.client.send(
                httpx2.Request(self.command, address, headers=headers, content=body), stream=True
            )
        except (httpx2.ConnectError, httpx2.ProxyError):
            proxy.has_failed = True  # the program may have certificates or a route that evreg lacks
            self.send_error(400)
            return
        self.send_response_only(response.status_code)
        for name, value in response.headers.multi_items():
            if name.lower() not in _HOP_HEADERS:
                self.send_header(name, value)
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        try:
            for part in filter(None, response.iter_raw()):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(part), part))
        finally:
            response.close()
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _forward

    def log_message(self, *_: Any) -> None:
        pass
