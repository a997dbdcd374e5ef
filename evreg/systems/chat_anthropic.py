"""Anthropic's Messages API, translated from and to OpenAI's form."""

from collections.abc import Mapping, Sequence
from typing import Any

from evreg.systems.chat_openai import arguments
from evreg.systems.templates import as_prose

NAME = "ANTHROPIC"
ADDRESS = "https://api.anthropic.com"
PATH = "/v1/messages"
ACCOUNT_HEADERS = ()
MAX_TOKENS = 4096  # the API demands a limit


def client(address: str, withheld: Sequence[str], headers: Mapping[str, str], **options: Any) -> Any:
    from anthropic import AsyncAnthropic, Omit

    sent: dict[str, Any] = {**dict.fromkeys(withheld, Omit()), **headers}
    base_url = address.rstrip("/").removesuffix("/messages").removesuffix("/v1")
    return AsyncAnthropic(base_url=base_url, default_headers=sent, **options)


def _tool_use(call: Mapping[str, Any]) -> dict[str, Any]:
    function = call.get("function", call)
    given = arguments(function.get("arguments"))
    return {
        "type": "tool_use",
        "id": call["id"],
        "name": function["name"],
        "input": given if isinstance(given, dict) else {},
    }


def _blocks(message: Mapping[str, Any]) -> list[Any]:
    content = message.get("content")
    if message["role"] == "tool":
        return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": as_prose(content)}]
    said = content if isinstance(content, list) else [{"type": "text", "text": as_prose(content)}] if content else []
    return [*said, *map(_tool_use, message.get("tool_calls") or ())]


def _turns(messages: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """The results of one turn's tool calls must arrive together, as the next user turn."""
    turns: list[dict[str, Any]] = []
    for message in messages:
        role = "assistant" if message["role"] == "assistant" else "user"
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += _blocks(message)
        elif blocks := _blocks(message):
            turns.append({"role": role, "content": blocks})
    for turn in turns:
        if len(turn["content"]) == 1 and set(turn["content"][0]) == {"type", "text"}:
            turn["content"] = turn["content"][0]["text"]
    return turns


def _tool(tool: Mapping[str, Any]) -> dict[str, Any]:
    schema = tool.get("parameters") or {"type": "object"}
    return {"name": tool["name"], "description": tool.get("description") or "", "input_schema": schema}


def body(
    params: Mapping[str, Any],
    messages: Sequence[Mapping[str, Any]],
    tools: Sequence[Mapping[str, Any]],
    schema: Mapping[str, Any] | None,
) -> dict[str, Any]:
    instructing = ("system", "developer")
    turns = _turns([message for message in messages if message["role"] not in instructing])
    sent = {"max_tokens": MAX_TOKENS, **params, "messages": turns}
    if system := [as_prose(message.get("content")) for message in messages if message["role"] in instructing]:
        sent["system"] = "\n\n".join(system)
    if tools:
        sent["tools"] = list(map(_tool, tools))
    if schema:
        sent["output_config"] = {"format": {"type": "json_schema", "schema": schema}, **sent.get("output_config", {})}
    return sent


def output(reply: Mapping[str, Any]) -> dict[str, Any]:
    blocks, usage, stop = reply["content"], reply.get("usage") or {}, reply.get("stop_reason")
    read, written = (usage.get(f"cache_{name}_input_tokens") or 0 for name in ("read", "creation"))
    uncached = usage.get("input_tokens")
    return {
        "text": "".join(block["text"] for block in blocks if block["type"] == "text"),
        "tool_calls": [
            {"id": block["id"], "name": block["name"], "arguments": block["input"]}
            for block in blocks
            if block["type"] == "tool_use"
        ],
        "finish_reason": stop,
        "truncated": stop in ("max_tokens", "model_context_window_exceeded"),
        "refusal": stop == "refusal",
        "usage": {
            # Anthropic counts cached tokens apart, where others include them.
            "input_tokens": None if uncached is None else uncached + read + written,
            "output_tokens": usage.get("output_tokens"),
            "cache_read_tokens": read or None,
            "cache_write_tokens": written or None,
        },
    }
