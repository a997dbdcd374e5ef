"""A model on loopback that speaks OpenAI's, Anthropic's and Gemini's APIs, streamed or not."""

import gzip
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


def _chat(text, model, stream):
    head = {"id": "c1", "created": 1, "model": model}
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    if not stream:
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
        return head | {"object": "chat.completion", "choices": [choice], "usage": usage}
    head["object"] = "chat.completion.chunk"
    return [
        head | {"choices": [{"index": 0, "delta": {"role": "assistant", "content": text}}]},
        head | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": usage},
        "[DONE]",
    ]


def _responses(text, model, stream):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    response = {
        "id": f"resp_{time.monotonic_ns()}",
        "object": "response",
        "status": "completed",
        "error": None,
        "model": model,
        "output": [{"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}],
        "usage": {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15},
    }
    started = {"type": "response.created", "response": response | {"status": "in_progress", "usage": None}}
    return [started, {"type": "response.completed", "response": response}] if stream else response


def _messages(text, model, stream):
    message = {"id": "m1", "type": "message", "role": "assistant", "model": model, "stop_reason": "end_turn"}
    if not stream:
        return message | {
            "content": [{"type": "text", "text": text}],
            "usage": {"input_tokens": 10, "output_tokens": 5},
        }
    return [
        {
            "type": "message_start",
            "message": message | {"content": [], "usage": {"input_tokens": 10, "output_tokens": 1}},
        },
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 5}},
        {"type": "message_stop"},
    ]


def _embeddings(text, model, stream):
    data = [{"object": "embedding", "index": 0, "embedding": [0.5, 0.25]}]
    return {"object": "list", "model": model, "data": data, "usage": {"prompt_tokens": 10, "total_tokens": 10}}


def _gemini(text, model, stream):
    reply = {
        "candidates": [{"content": {"role": "model", "parts": [{"text": text}]}, "finishReason": "STOP"}],
        "modelVersion": model,
        "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15},
    }
    return [reply] if stream else reply


_ROUTES = {"completions": _chat, "responses": _responses, "messages": _messages, "embeddings": _embeddings}


def _event(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        model, body = self.server, json.loads(self.rfile.read(int(self.headers["content-length"])))
        model.requests.append(body)
        time.sleep(model.seconds)
        route, said = self.path.partition("?")[0].rpartition("/")[2], model.says(body)
        stream = body.get("stream") or "streamGenerate" in route
        reply = _ROUTES.get(route, _gemini)(said, model.served or body.get("model") or route.partition(":")[0], stream)
        status, reply = (said, {"error": {"message": "no"}}) if isinstance(said, int) else (200, reply)
        self.send_response(status)
        if isinstance(reply, list):
            self.send_header("content-type", "text/event-stream")
            data = b"".join(map(_event, reply[: model.events]))
        else:
            self.send_header("content-type", "application/json")
            data = json.dumps(reply).encode()
            if "gzip" in self.headers.get("accept-encoding", ""):
                self.send_header("content-encoding", "gzip")
                data = gzip.compress(data)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class ModelServer(ThreadingHTTPServer):
    """`says(body)` gives the reply's text, or an HTTP status. `events` cuts a stream short."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.requests = f"http://127.0.0.1:{self.server_port}", []
        self.says, self.served, self.seconds, self.events = lambda body: "yes", None, 0, None

    def take(self):
        """The number of requests since this was last called."""
        count, self.requests = len(self.requests), []
        return count

    def handle_error(self, request, client_address):
        pass


@pytest.fixture
def model(monkeypatch):
    with ModelServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name, address in {
            "OPENAI": f"{server.url}/v1",
            "ANTHROPIC": server.url,
            "GOOGLE_GEMINI": server.url,
        }.items():
            monkeypatch.setenv(f"{name}_BASE_URL", address)
        for name in ("OPENAI", "ANTHROPIC", "GEMINI"):
            monkeypatch.setenv(f"{name}_API_KEY", "a-key-for-tests")
        yield server
        server.shutdown()
