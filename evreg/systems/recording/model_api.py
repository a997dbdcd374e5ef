"""What evreg knows of model APIs: which requests are the same, and whether a reply is whole."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from evreg.hashing import digest, short
from evreg.patterns import lazy_pattern
from evreg.systems.dialogue import reason_in
from evreg.systems.prices import NO_TOKENS, counted_usage, list_price
from evreg.systems.providers.endings import ENDINGS
from evreg.systems.recording.intercept import RECORDED_ROUTE

# Credentials, and what differs from one call or SDK version to the next. Any other header is part of the request.
_IGNORED = lazy_pattern(
    r"(proxy-)?authorization|cookie|key|.*api[-_]?key|.*subscription-key|.*(auth|access|security)[-_]token"
    r"|host|connection|content-length|accept-encoding|user-agent|x-stainless-.*|x-goog-api-client|x-server-timeout"
    r"|traceparent|tracestate|baggage|sentry-trace|x-(datadog|b3)-.*|x-amzn-trace-id|x-amz-date"
    r"|idempotency-key|(.*-)?(request|correlation)-id"
)
# With these, the provider consults something that can change while the request stays the same.
_SERVER_STATE = {"conversation", "background", "prompt", "mcp_servers", "container", "web_search_options"}
_SERVER_STATE |= {"data_sources", "search_parameters", "plugins"}
_APPS_OWN_TOOLS = {"function", "custom", "functionDeclarations", "function_declarations"}
# The end of a route -> its provider and kind of API, as genai-prices names them.
_APIS = {
    "/chat/completions": ("openai", "chat"),
    "/responses": ("openai", "responses"),
    "/embeddings": ("openai", "embeddings"),
    "/messages": ("anthropic", "default"),
    "": ("google", "default"),
}


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _in_any_order(body: Mapping[str, Any]) -> list[Any]:
    """Deeper keys keep their order: a model sees a schema's properties in the order that they are written."""
    messages = [sorted(message.items()) for message in _objects(body.get("messages"))]
    is_plain = isinstance(body.get("messages"), list) and len(messages) == len(body["messages"])
    return sorted({**body, **({"messages": messages} if is_plain else {})}.items())


class ModelRequest(NamedTuple):
    address: str  # without credentials or query
    model: str
    identity: str | None  # all that decides the reply; None if that is more than the request
    cites_reply: bool  # whether it refers to an earlier reply that the provider keeps

    @classmethod
    def parse(cls, url: str, headers: list[list[str]], content: bytes) -> "ModelRequest | None":
        """None for another kind of server, whose route only has the same name."""
        parts = urlsplit(url)
        address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        try:
            body = json.loads(content)
        except (ValueError, RecursionError):
            body = None
        if not isinstance(body, dict):
            return cls(address, "", None, False)
        in_route = re.search(r"/models/([^/]+):|/model/([^/]+)/(?:converse|invoke)", parts.path)
        model = in_route[1] or in_route[2] if in_route else str(body.get("model") or "")
        if not (model or "/deployments/" in address or "messages" in body):
            return None
        kinds = (
            {str(tool.get("type") or "function")} if {"type", "name"} & tool.keys() else tool.keys()
            for tool in _objects(body.get("tools"))
        )
        has_state = any(body.get(name) for name in _SERVER_STATE) or any(kind - _APPS_OWN_TOOLS for kind in kinds)
        named = [(name.lower(), value) for name, value in (*headers, *parse_qsl(parts.query, keep_blank_values=True))]
        settings = sorted((name, value) for name, value in named if not _IGNORED.fullmatch(name))
        may_keep = RECORDED_ROUTE.search(address) and not has_state
        identity = json.dumps([address, settings, _in_any_order(body)]) if may_keep else None
        cites = body.get("previous_response_id") or any(item.get("id") for item in _objects(body.get("input")))
        return cls(address, model, identity, bool(cites))

    @property
    def asked(self) -> str:
        """Names the model that was asked for, without giving the address away."""
        return short(digest([urlsplit(self.address).netloc, self.model]))

    @property
    def api(self) -> tuple[str, str]:
        return next(api for ending, api in _APIS.items() if self.address.endswith(ending))


def _events(body: bytes) -> tuple[list[dict[str, Any]], bool]:
    """A reply's JSON objects, and whether they came as a stream."""
    if body.lstrip()[:1] in (b"{", b"["):
        parsed = json.loads(body)
        return (_objects(parsed), True) if isinstance(parsed, list) else ([parsed], False)
    data = [line[5:].strip() for line in body.splitlines() if line.startswith(b"data:")]
    return _objects([{"type": "done"} if item == b"[DONE]" else json.loads(item) for item in data]), True


def _parts(events: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """The events, and the messages that they wrap."""
    for event in events:
        yield event
        yield from _objects([event.get("message"), event.get("response")])


class ModelReply(NamedTuple):
    is_whole: bool = False
    served: str | None = None
    usage: Mapping[str, int] | None = None
    cost: float | None = None  # at the provider's list price

    @classmethod
    def parse(cls, request: ModelRequest, status: int, body: bytes) -> "ModelReply":
        if status != 200:
            return cls(usage=NO_TOKENS, cost=0.0)
        try:
            events, is_stream = _events(body)
        except (ValueError, RecursionError):
            return cls()
        parts = list(_parts(events))
        answers = [
            answer for part in parts for name in ("choices", "candidates") for answer in _objects(part.get(name))
        ]
        reasons = {reason_in(answer.get("finish_reason") or answer.get("finishReason")) for answer in answers}
        failed = any(part.get("error") or part.get("type") == "error" for part in (*parts, *answers))
        if is_stream:
            endings = ("done", "message_stop", "response.completed")
            ended = any(part.get("type") in endings for part in parts) or any(a.get("finishReason") for a in answers)
        else:
            content = ("choices", "candidates", "content", "output", "data", "embedding", "embeddings")
            ended = any(events[0].get(name) for name in content)
        statuses = [part["status"] for part in parts if "status" in part]
        unfinished = statuses[-1:] not in ([], ["completed"]) or not reasons <= {"", *ENDINGS}
        served = next((str(name) for part in parts if (name := part.get("model") or part.get("modelVersion"))), None)
        usage = _usage(request, parts)
        cost = list_price(usage, (served, request.model), request.api[0], request.address)
        return cls(ended and not (failed or unfinished), served, usage or None, cost)


def _usage(request: ModelRequest, parts: list[dict[str, Any]]) -> dict[str, int]:
    """A stream may state its counts in several events."""
    reported = _objects([part.get("usage") or part.get("usageMetadata") for part in parts])
    merged = {name: count for usage in reported for name, count in usage.items() if count is not None}
    searches = sum(item.get("type") == "web_search_call" for part in parts for item in _objects(part.get("output")))
    return counted_usage(merged, *request.api, searches)
