"""OpenAI's Chat Completions, which most other servers also speak."""

from collections.abc import Mapping
from typing import Any, cast

from openai import AsyncOpenAI, Omit
from openai.types.chat import ChatCompletionMessageParam

from evreg.systems.dialogue import NATIVE, Message
from evreg.systems.outputs import call_arguments
from evreg.systems.providers.base import ChatRequest, Completion, Connection
from evreg.systems.templates import as_prose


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


def described_schema(schema: Mapping[str, Any]) -> dict[str, Any]:
    return {"name": "reply", "strict": _is_closed(schema), "schema": schema}


def counted_tokens(usage: Mapping[str, Any], prompt: str, reply: str) -> dict[str, Any]:
    """`prompt` and `reply` are the API's names for the two counts."""
    sent, received, total = usage.get(prompt), usage.get(reply), usage.get("total_tokens")
    if sent is not None and total is not None and total > sent + (received or 0):
        received = total - sent  # Gemini and xAI count thinking in the total alone
    cached, written = (usage.get(f"{name}_details") or {} for name in (prompt, reply))
    return {
        "input_tokens": sent,
        "output_tokens": received,
        "cache_read_tokens": cached.get("cached_tokens") or None,
        "cache_write_tokens": cached.get("cache_write_tokens") or None,
        "output_reasoning_tokens": written.get("reasoning_tokens") or None,
    }


def _text(content: Any, kind: str = "text") -> str:
    """Some servers give a list of parts, with the model's thinking among them."""
    if isinstance(content, list):
        return "".join(_text(part[kind]) for part in content if part.get("type") == kind)
    return as_prose(content) if kind == "text" else ""


def _turn(message: Message) -> Message:
    """What goes back to the server. Some refuse the empty fields and annotations that they themselves sent."""
    turn: Message = {"role": "assistant", "content": message.get("content")}
    turn |= {name: value for name, value in message.items() if value and name != "annotations"}
    if calls := turn.get("tool_calls"):
        turn["tool_calls"] = [call | {"id": call.get("id") or f"call_{n}"} for n, call in enumerate(calls)]
    elif turn["content"] is None:
        turn["content"] = ""
    return turn


class OpenAIClient:
    """What the two APIs of OpenAI's SDK share."""

    default_address = "https://api.openai.com/v1"
    variable_prefix = "OPENAI"
    path: str

    def __init__(self, connection: Connection) -> None:
        self.model = connection.model
        # The SDK leaves this header out only if each call says so.
        self.omitted = {"Authorization": Omit()} if connection.headers.get("Authorization", "") is None else {}
        self.client = AsyncOpenAI(base_url=connection.address.removesuffix(self.path), **connection.sdk_options(Omit()))


class OpenAIChat(OpenAIClient):
    path = "/chat/completions"

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        # The SDK loads this on first use, which must not count as a call's latency.
        self.completions = self.client.chat.completions.with_raw_response

    async def send(self, request: ChatRequest) -> bytes:
        settings = dict(request.params)
        if request.tools:
            settings["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
        if request.schema:
            wanted = {"type": "json_schema", "json_schema": described_schema(request.schema)}
            settings.setdefault("response_format", wanted)
        messages = [cast(ChatCompletionMessageParam, message.get(NATIVE, message)) for message in request.messages]
        response = await self.completions.create(
            model=self.model, messages=messages, extra_body=settings, extra_headers=self.omitted
        )
        return response.http_response.content

    def read(self, reply: Any) -> Completion:
        choice, usage = reply["choices"][0], reply.get("usage") or {}
        turn = _turn(choice["message"])
        content, refusal = turn["content"], turn.get("refusal") or _text(turn["content"], "refusal")
        functions = [(call["id"], call["function"]) for call in turn.get("tool_calls", ())]
        return Completion(
            text=_text(content) or _text(refusal),
            finish_reason=choice.get("finish_reason"),
            model=reply.get("model"),
            usage=counted_tokens(usage, "prompt_tokens", "completion_tokens"),
            # OpenRouter's. With the user's own key for the model, it is only OpenRouter's fee.
            cost=None if usage.get("is_byok") else usage.get("cost"),
            tool_calls=[{"id": id_, "name": f["name"], "arguments": call_arguments(f)} for id_, f in functions],
            thinking=as_prose(turn.get("reasoning_content") or turn.get("reasoning")) or _text(content, "thinking"),
            refusal=bool(refusal),
            error=choice.get("error"),
            native=turn,
        )
