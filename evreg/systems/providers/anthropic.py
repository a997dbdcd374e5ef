"""Anthropic's Messages API, translated from and to the form of OpenAI's Chat Completions."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from anthropic import AsyncAnthropic, Omit, transform_schema
from anthropic.types import ToolParam, ToolUseBlockParam

from evreg.errors import DefinitionError
from evreg.systems.dialogue import NATIVE, Message, as_prose, image_of
from evreg.systems.outputs import call_arguments
from evreg.systems.prices import counted_usage
from evreg.systems.providers.base import ChatRequest, Completion, Connection
from evreg.systems.providers.endings import stated

MAX_TOKENS = 4096  # the API demands a limit
_DATA_URL = re.compile(r"data:([^;,]+)[^,]*;base64,(.*)", re.DOTALL)


def _source(url: str) -> dict[str, str]:
    if inline := _DATA_URL.fullmatch(url):
        return {"type": "base64", "media_type": inline[1].replace("image/jpg", "image/jpeg"), "data": inline[2]}
    return {"type": "url", "url": url}


def _block(part: Mapping[str, Any]) -> Mapping[str, Any]:
    if part["type"] == "image_url":
        return {"type": "image", "source": _source(image_of(part)["url"])}
    return {"type": "document", "source": _source(part["file"]["file_data"])} if part["type"] == "file" else part


def _content(content: Any) -> list[Any]:
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        return list(map(_block, content))
    return [{"type": "text", "text": as_prose(content)}] if content else []


def _shortened(blocks: list[Any], joint: str = "") -> Any:
    """Plain text, unless a block holds more than that."""
    is_plain = all(block.keys() == {"type", "text"} for block in blocks)
    return joint.join(block["text"] for block in blocks) if is_plain and (joint or len(blocks) < 2) else blocks


def _tool_use(call: Mapping[str, Any]) -> ToolUseBlockParam:
    function = call.get("function", call)
    arguments = call_arguments(function)
    given = arguments if isinstance(arguments, dict) else {}
    return {"type": "tool_use", "id": call["id"], "name": function["name"], "input": given}


def _blocks(message: Message) -> list[Any]:
    if NATIVE in message:
        return [block for block in message[NATIVE] if block.get("text") != ""]  # the API refuses an empty text
    content = _content(message.get("content"))
    if message["role"] == "tool":
        return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": _shortened(content)}]
    return [*content, *map(_tool_use, message.get("tool_calls") or ())]


def _turns(messages: Sequence[Message]) -> list[Any]:
    """The results of one turn's tool calls must arrive together, as the next user turn."""
    turns: list[tuple[bool, list[Any]]] = []
    for message in messages:
        is_assistant, blocks = message["role"] == "assistant", _blocks(message)
        if turns and turns[-1][0] == is_assistant:
            turns[-1][1].extend(blocks)
        elif blocks:
            turns.append((is_assistant, blocks))
    return [{"role": "assistant" if said else "user", "content": _shortened(blocks)} for said, blocks in turns]


def _tool(tool: Mapping[str, Any]) -> ToolParam:
    schema = tool.get("parameters") or {"type": "object"}
    return {"name": tool["name"], "description": tool.get("description") or "", "input_schema": schema}


def _accepted_schema(schema: Mapping[str, Any]) -> dict[str, Any]:
    """The SDK closes objects, and moves limits that the API cannot enforce into descriptions."""
    newer = json.loads(json.dumps(schema).replace('"#/definitions/', '"#/$defs/'))
    if "definitions" in newer:
        newer["$defs"] = newer.pop("definitions")
    try:
        return transform_schema(newer)
    except (ValueError, TypeError, AssertionError) as error:
        raise DefinitionError(f"Anthropic cannot take this schema: {error}", fix="Give each part a `type`.") from error


class Anthropic:
    default_address = "https://api.anthropic.com"
    variable_prefix = "ANTHROPIC"

    def __init__(self, connection: Connection) -> None:
        self.model = connection.model
        address = connection.address.removesuffix("/messages").removesuffix("/v1")
        self.messages = AsyncAnthropic(base_url=address, **connection.sdk_options(Omit())).messages.with_raw_response

    async def send(self, request: ChatRequest) -> bytes:
        settings, instructing = dict(request.params), ("system", "developer")
        instructions = [message.get("content") for message in request.messages if message["role"] in instructing]
        if system := [block for content in (settings.get("system"), *instructions) for block in _content(content)]:
            settings["system"] = _shortened(system, "\n\n")
        if request.tools:
            settings["tools"] = list(map(_tool, request.tools))
        if request.schema:
            wanted = {"type": "json_schema", "schema": _accepted_schema(request.schema)}
            settings["output_config"] = {"format": wanted, **settings.get("output_config", {})}
        response = await self.messages.create(
            model=self.model,
            messages=_turns([message for message in request.messages if message["role"] not in instructing]),
            max_tokens=MAX_TOKENS + (settings.get("thinking") or {}).get("budget_tokens", 0),
            extra_body=settings,
        )
        return response.http_response.content

    def read(self, reply: Any) -> Completion:
        blocks = stated(reply.get("content"), reply.get("stop_reason"), [])
        return Completion(
            text="".join(block["text"] for block in blocks if block["type"] == "text"),
            finish_reason=reply.get("stop_reason"),
            model=reply.get("model"),
            usage=counted_usage(reply.get("usage"), "anthropic"),
            tool_calls=[
                {"id": block["id"], "name": block["name"], "arguments": block["input"]}
                for block in blocks
                if block["type"] == "tool_use"
            ],
            thinking="\n\n".join(block["thinking"] for block in blocks if block["type"] == "thinking"),
            native=blocks,
        )
