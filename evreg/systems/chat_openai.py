"""OpenAI's Chat Completions, which most other servers also speak."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from evreg.systems.outputs import parse_json

NAME = "OPENAI"
ADDRESS = "https://api.openai.com/v1"
PATH = "/chat/completions"
ACCOUNT_HEADERS = ("OpenAI-Organization", "OpenAI-Project")


def client(address: str, withheld: Sequence[str], headers: Mapping[str, str], **options: Any) -> Any:
    from openai import AsyncOpenAI, Omit

    sent: dict[str, Any] = {**dict.fromkeys(withheld, Omit()), **headers}
    return AsyncOpenAI(base_url=address.rstrip("/").removesuffix(PATH), default_headers=sent, **options)


def _is_closed(schema: Any) -> bool:
    """Strict mode is refused unless every object requires all of its properties and allows no others."""
    if isinstance(schema, list):
        return all(map(_is_closed, schema))
    if not isinstance(schema, dict):
        return True
    if schema.get("type") == "object":
        optional = set(schema.get("properties", ())) - set(schema.get("required", ()))
        if optional or schema.get("additionalProperties") is not False:
            return False
    return all(map(_is_closed, schema.values()))


def body(
    params: Mapping[str, Any],
    messages: Sequence[Mapping[str, Any]],
    tools: Sequence[Mapping[str, Any]],
    schema: Mapping[str, Any] | None,
) -> dict[str, Any]:
    sent = {**params, "messages": messages}
    if tools:
        sent["tools"] = [{"type": "function", "function": tool} for tool in tools]
    if schema:
        described = {"name": "reply", "strict": _is_closed(schema), "schema": schema}
        sent.setdefault("response_format", {"type": "json_schema", "json_schema": described})
    return sent


def arguments(written: Any) -> Any:
    """Arguments that are not JSON stay text, for checks to find fault with."""
    try:
        return parse_json(written or "{}") if isinstance(written, str | None) else written
    except (ValueError, RecursionError):
        return written


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part.get("type") == "text")
    return content if isinstance(content, str) else "" if content is None else json.dumps(content)


def output(reply: Mapping[str, Any]) -> dict[str, Any]:
    choice, usage = reply["choices"][0], reply.get("usage") or {}
    message, finish = choice["message"], choice.get("finish_reason")
    calls = [
        {
            "id": call.get("id") or f"call_{number}",
            "name": call["function"]["name"],
            "arguments": arguments(call["function"].get("arguments")),
        }
        for number, call in enumerate(message.get("tool_calls") or ())
    ]
    return {
        "text": _text(message.get("content") or message.get("refusal")),
        "tool_calls": calls,
        "finish_reason": finish,
        "truncated": finish == "length",
        "refusal": bool(message.get("refusal")) or finish == "content_filter",
        "usage": {
            "input_tokens": usage.get("prompt_tokens"),
            "output_tokens": usage.get("completion_tokens"),
            "cache_read_tokens": (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or None,
        },
    }
