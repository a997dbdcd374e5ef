"""The two ways in which another process reaches the recorder. Both listen on loopback, and need a sample's token."""

import json
import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler
from typing import Any

from evreg.systems.recording import intercept
from evreg.systems.recording.recorder import Recorder

BASE_URL_VARIABLES = (
    "OPENAI_BASE_URL",
    "OPENAI_API_BASE",
    "AZURE_OPENAI_ENDPOINT",
    "ANTHROPIC_BASE_URL",
    "GOOGLE_GEMINI_BASE_URL",
)
_HOP_HEADERS = {"host", "connection", "keep-alive", "content-length", "transfer-encoding", "expect"}


class Listener:
    """A thread for each connection, so that an app never waits for evreg's event loop."""

    def __init__(self, serve: Callable[[socket.socket], Any]) -> None:
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.port: int = self._socket.getsockname()[1]
        self._serve, self._is_closed = serve, False
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with self._socket:
            while not self._is_closed:
                threading.Thread(target=self._handle, args=(self._socket.accept()[0],), daemon=True).start()

    def _handle(self, connection: socket.socket) -> None:
        with connection, suppress(Exception):  # the other side then makes its call without us
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._serve(connection)

    def close(self) -> None:
        self._is_closed = True
        with suppress(OSError):
            socket.create_connection(("127.0.0.1", self.port)).close()  # wakes `accept`


def serve_worker(recorder: Recorder, connection: socket.socket) -> None:
    """Answer the JSON lines that `intercept` sends from a Python worker."""
    with connection.makefile("rb") as lines:
        for line in lines:
            connection.sendall(json.dumps(recorder.receive(*json.loads(line))).encode() + b"\n")


class Proxy:
    """Stands in for the addresses that the SDKs' base-URL variables name, for a system that is a program.

    Only variables that are set are replaced. A program that finds one unset may have an address of its own.
    """

    def __init__(self, recorder: Recorder, env: Mapping[str, str]) -> None:
        import httpx2

        intercept.patch(httpx2)
        self.recorder, self.env = recorder, env
        self.client = httpx2.Client(timeout=None, limits=httpx2.Limits(max_connections=None))
        self.client.headers.clear()
        self.was_reached = self.has_failed = False
        self.listener = Listener(lambda connection: _Forwarder(connection, ("", 0), self))  # type: ignore[arg-type]

    @staticmethod
    def replaced_in(env: Mapping[str, str]) -> list[str]:
        return [name for name in BASE_URL_VARIABLES if env.get(name, "").startswith(("http://", "https://"))]

    def variables(self, token: str) -> dict[str, str]:
        own = {name: f"http://127.0.0.1:{self.listener.port}/{token}/{name}" for name in self.replaced_in(self.env)}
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
        import httpx2

        proxy: Proxy = self.server
        _, token, variable, route = [*self.path.split("/", 3), "", "", ""][:4]
        if token not in proxy.recorder.open_tapes or variable not in proxy.replaced_in(proxy.env):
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
