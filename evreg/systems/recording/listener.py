"""How another process reaches the recorder: on loopback, with a sample's token."""

import json
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from evreg.systems.recording.recorder import Recorder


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
