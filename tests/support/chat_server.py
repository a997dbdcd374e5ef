"""A loopback server that speaks OpenAI's and Anthropic's protocols, and follows a script."""

import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

SIGNATURE = "opaque-reasoning-state"
USUAL = object()


@dataclass
class Says:
    """A completion. `raw` replaces fields of the provider's reply."""

    text: str = "yes"
    cut_off: bool = False
    usage: tuple | None = (100, 10)
    delay: float = 0
    raw: dict = field(default_factory=dict)
    calls: tuple = ()  # each a tool's name and arguments
    thinking: str = ""  # it comes with SIGNATURE
    refusal: str | None = None
    filtered: bool = False
    cached: tuple = (0, 0)  # how many of the input tokens were read from the cache, and written to it
    finish: object = USUAL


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
        return self.messages[-1]["content"]

    @property
    def messages(self):
        return self.body.get("messages") or self.body["input"]


def _chat_completion(says):
    from openai.types.chat import ChatCompletion

    message = {"role": "assistant", "content": says.text, "refusal": says.refusal}
    if says.calls:
        functions = ({"name": name, "arguments": json.dumps(arguments)} for name, arguments in says.calls)
        message["tool_calls"] = [{"id": f"t{n}", "type": "function", "function": f} for n, f in enumerate(functions)]
    if says.thinking:
        message |= {"reasoning_content": says.thinking, "extra_content": {"google": {"thought_signature": SIGNATURE}}}
    reason = "length" if says.cut_off else "content_filter" if says.filtered else "tool_calls" if says.calls else "stop"
    reply = {"id": "1", "object": "chat.completion", "created": 1}
    reply["choices"] = [{"index": 0, "message": message, "finish_reason": reason}]
    if says.usage:
        counts = {"prompt_tokens": says.usage[0], "completion_tokens": says.usage[1], "total_tokens": sum(says.usage)}
        cached = dict(zip(("cached_tokens", "cache_write_tokens"), says.cached, strict=True))
        reply["usage"] = counts | {"prompt_tokens_details": cached}
    return ChatCompletion, reply


def _response(says):
    from openai.types.responses import Response

    thought = {"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": says.thinking}]}
    said = {"type": "output_text", "text": says.text, "annotations": []}
    content = [{"type": "refusal", "refusal": says.refusal} if says.refusal else said]
    items = [thought | {"encrypted_content": SIGNATURE}] if says.thinking else []
    items.append({"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": content})
    for n, (name, arguments) in enumerate(says.calls):
        items.append({"type": "function_call", "call_id": f"t{n}", "name": name, "arguments": json.dumps(arguments)})
    reply = {"id": "1", "object": "response", "created_at": 1, "status": "completed", "output": items}
    reply |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "error": None}
    if says.cut_off or says.filtered:
        reason = "max_output_tokens" if says.cut_off else "content_filter"
        reply |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    if says.usage:
        counts = {"input_tokens": says.usage[0], "output_tokens": says.usage[1], "total_tokens": sum(says.usage)}
        cached = dict(zip(("cached_tokens", "cache_write_tokens"), says.cached, strict=True))
        reply["usage"] = counts | {"input_tokens_details": cached, "output_tokens_details": {"reasoning_tokens": 0}}
    return Response, reply


def _message(says):
    from anthropic.types import Message

    blocks = [{"type": "thinking", "thinking": says.thinking, "signature": SIGNATURE}] if says.thinking else []
    blocks.append({"type": "text", "text": says.refusal or says.text})
    for n, (name, arguments) in enumerate(says.calls):
        blocks.append({"type": "tool_use", "id": f"t{n}", "name": name, "input": arguments})
    refused = says.filtered or says.refusal
    reason = "max_tokens" if says.cut_off else "refusal" if refused else "tool_use" if says.calls else "end_turn"
    sent, received = says.usage or (0, 0)
    usage = dict(zip(("cache_read_input_tokens", "cache_creation_input_tokens"), says.cached, strict=True))
    usage |= {"input_tokens": sent - sum(says.cached), "output_tokens": received}
    reply = {"id": "1", "type": "message", "role": "assistant", "content": blocks, "stop_reason": reason}
    return Message, reply | {"usage": usage}


def completion(says, model, path):
    """The SDK's own type checks each reply, before the changes that only other servers would make."""
    route = path.partition("?")[0].rpartition("/")[2]
    kind, reply = {"messages": _message, "responses": _response}.get(route, _chat_completion)(says)
    reply = kind.model_validate(reply | {"model": model}).to_dict(mode="json")
    if not says.usage:
        reply.pop("usage", None)
    if says.finish is not USUAL:
        ending = reply["choices"][0] if "choices" in reply else reply
        ending[{"messages": "stop_reason", "responses": "status"}.get(route, "finish_reason")] = says.finish
    return json.dumps(reply | says.raw)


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
            step = Fails(200, completion(step, self.server.served or body["model"], self.path))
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
