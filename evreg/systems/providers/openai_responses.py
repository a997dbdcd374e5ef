"""OpenAI's Responses API, translated from and to the form of Chat Completions."""

from collections.abc import Iterator, Mapping
from typing import Any

from evreg.systems.dialogue import NATIVE, Message, image_of
from evreg.systems.outputs import call_arguments
from evreg.systems.providers.base import ChatRequest, Completion, Connection
from evreg.systems.providers.openai_chat import OpenAIClient, counted_tokens, described_schema
from evreg.systems.templates import as_prose


def _part(part: Mapping[str, Any], role: str) -> Mapping[str, Any]:
    if part["type"] == "text":
        return {"type": "output_text" if role == "assistant" else "input_text", "text": part["text"]}
    if part["type"] == "image_url":
        image = image_of(part)
        return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail", "auto")}
    return {"type": "input_file", **part["file"]} if part["type"] == "file" else part


def _items(message: Message) -> Iterator[Any]:
    if NATIVE in message:
        yield from message[NATIVE]
        return
    role, content = message["role"], message.get("content")
    content = [_part(part, role) for part in content] if isinstance(content, list) else as_prose(content)
    if role == "tool":
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": content}
    elif content or role != "assistant":
        yield {"role": role, "content": content}
    for call in message.get("tool_calls") or ():
        name, arguments = call["function"]["name"], as_prose(call["function"].get("arguments") or "{}")
        yield {"type": "function_call", "call_id": call["id"], "name": name, "arguments": arguments}


class OpenAIResponses(OpenAIClient):
    path = "/responses"

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self.responses = self.client.responses.with_raw_response
        self.token_limit: int | None = None

    async def send(self, request: ChatRequest) -> bytes:
        settings, self.token_limit = dict(request.params), request.params.get("max_output_tokens")
        if request.tools:
            # This API's default is strict, which would make every optional parameter a required one.
            settings["tools"] = [{"type": "function", "strict": False, **tool} for tool in request.tools]
        if request.schema:
            wanted = {"type": "json_schema", **described_schema(request.schema)}
            settings["text"] = {"format": wanted, **settings.get("text", {})}
        items = [item for message in request.messages for item in _items(message)]
        response = await self.responses.create(
            model=self.model, input=items, extra_body=settings, extra_headers=self.omitted
        )
        return response.http_response.content

    def read(self, reply: Any) -> Completion:
        items = reply["output"]
        messages = [item for item in items if item["type"] == "message"]
        said = [part for message in messages for part in message["content"]]
        reasoning = (item for item in items if item["type"] == "reasoning")
        thoughts = [part["text"] for item in reasoning for part in item.get("content") or item.get("summary") or ()]
        texts = ("".join(part.get("text") or part.get("refusal") or "" for part in m["content"]) for m in messages)
        usage = counted_tokens(reply.get("usage") or {}, "input_tokens", "output_tokens")
        reason = (reply.get("incomplete_details") or {}).get("reason") or reply.get("status")
        if reason == "completed" and self.token_limit and usage["output_tokens"] == self.token_limit:
            reason = "max_output_tokens"  # llama.cpp calls a reply that it cut off completed
        return Completion(
            text="\n\n".join(filter(None, texts)),
            finish_reason=reason,
            model=reply.get("model"),
            usage=usage | {"web_searches": sum(item["type"] == "web_search_call" for item in items) or None},
            tool_calls=[
                {"id": item["call_id"], "name": item["name"], "arguments": call_arguments(item)}
                for item in items
                if item["type"] == "function_call"
            ],
            thinking="\n\n".join(thoughts),
            refusal=any(part["type"] == "refusal" for part in said),
            native=items,
        )
