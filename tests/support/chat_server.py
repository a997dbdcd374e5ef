"""A loopback server that speaks OpenAI's and Anthropic's protocols, and follows a script."""

import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


@dataclass
class Says:
    """A completion. `raw` replaces fields of the provider's reply."""

    text: str = "yes"
    cut_off: bool = False
    usage: tuple | None = (100, 10)
    delay: float = 0
    raw: dict = field(default_factory=dict)


@dataclass
class Fails:
    status: int
    body: str = '{"error": {"message": "no"}}'
    headers: dict = field(default_factory=dict)


DROP, HALF = object(), object()  # close the connection before the reply, or in the middle of it


@dataclass
class Request:
    path: str
    headers: dict
    body: dict
    at: float

    @property
    def prompt(self):
        return self.body["messages"][-1]["content"]


def completion(says, model, anthropic):
    if anthropic:
        reply = {"content": [{"type": "text", "text": says.text}]}
        reply["stop_reason"] = "max_tokens" if says.cut_off else "end_turn"
    else:
        message = {"role": "assistant", "content": says.text}
        reply = {"choices": [{"message": message, "finish_reason": "length" if says.cut_off else "stop"}]}
    if says.usage:
        names = ("input_tokens", "output_tokens") if anthropic else ("prompt_tokens", "completion_tokens")
        reply["usage"] = dict(zip(names, says.usage, strict=True))
    return json.dumps({"model": model, **reply, **says.raw})


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        request = Request(self.path, {k.lower(): v for k, v in self.headers.items()}, body, time.monotonic())
        with self.server.lock:
            self.server.requests.append(request)
            step = self.server.script.pop(0) if self.server.script else self.server.answer(request)
        step = Says(step) if isinstance(step, str) else step
        if isinstance(step, Says):
            time.sleep(step.delay)
            step = Fails(200, completion(step, self.server.served or body["model"], self.path.endswith("/messages")))
        self.close_connection = step in (DROP, HALF)
        if step is DROP:
            return
        reply = Fails(200, '{"choices": [') if step is HALF else step
        self.send_response(reply.status)
        length = len(reply.body.encode()) + (50 if step is HALF else 0)
        for name, value in {"content-type": "application/json", "content-length": length, **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(reply.body.encode())

    def log_message(self, *args):
        pass


class ChatServer(ThreadingHTTPServer):
    """Takes the steps in `script` first, then asks `answer`."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.lock = threading.Lock()
        self.requests, self.script, self.served = [], [], None
        self.answer = lambda request: "yes"

    def handle_error(self, request, client_address):
        """A client that has timed out is gone by the time of the reply."""

    def spec(self, provider="openai", chat=None, **settings):
        chat = {"provider": provider, "base_url": self.url, **(chat or {})}
        return {"chat": chat, "model": {"id": "scripted-1"}, **settings}


@pytest.fixture
def server():
    with ChatServer() as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()
