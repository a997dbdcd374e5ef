"""OpenAI's Chat Completions, which most other servers also speak, its Responses API, and both on Azure."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, cast
from urllib.parse import quote, urlsplit

from openai import AsyncOpenAI, Omit
from openai.types.chat import ChatCompletionMessageParam

from evreg.systems.dialogue import NATIVE, Message, as_prose, image_of
from evreg.systems.outputs import call_arguments
from evreg.systems.prices import counted_usage
from evreg.systems.providers.base import ChatRequest, Completion, Connection
from evreg.systems.providers.endings import stated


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


def _described(schema: Mapping[str, Any]) -> dict[str, Any]:
    return {"name": "reply", "strict": _is_closed(schema), "schema": schema}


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


class _Client:
    """What the two APIs of OpenAI's SDK share."""

    default_address = "https://api.openai.com/v1"
    variable_prefix = "OPENAI"
    path: str

    def __init__(self, connection: Connection) -> None:
        self.model = connection.model
        # The SDK leaves this header out only if each call says so.
        self.omitted = {"Authorization": Omit()} if connection.headers.get("Authorization", "") is None else {}
        self.client = AsyncOpenAI(base_url=connection.address.removesuffix(self.path), **connection.sdk_options(Omit()))


class OpenAIChat(_Client):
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
            wanted = {"type": "json_schema", "json_schema": _described(request.schema)}
            settings.setdefault("response_format", wanted)
        messages = [cast(ChatCompletionMessageParam, message.get(NATIVE, message)) for message in request.messages]
        response = await self.completions.create(
            model=self.model, messages=messages, extra_body=settings, extra_headers=self.omitted
        )
        return response.http_response.content

    def read(self, reply: Any) -> Completion:
        choice, usage = reply["choices"][0], reply.get("usage") or {}
        turn = _turn(stated(choice.get("message"), choice.get("finish_reason"), {}))
        content, refusal = turn["content"], turn.get("refusal") or _text(turn["content"], "refusal")
        functions = [(call["id"], call["function"]) for call in turn.get("tool_calls", ())]
        return Completion(
            text=_text(content) or _text(refusal),
            finish_reason=choice.get("finish_reason"),
            model=reply.get("model"),
            usage=counted_usage(usage, "openai", "chat"),
            # OpenRouter's. With the user's own key for the model, it is only OpenRouter's fee.
            cost=None if usage.get("is_byok") else usage.get("cost"),
            tool_calls=[{"id": id_, "name": f["name"], "arguments": call_arguments(f)} for id_, f in functions],
            thinking=as_prose(turn.get("reasoning_content") or turn.get("reasoning")) or _text(content, "thinking"),
            refusal=bool(refusal),
            error=choice.get("error"),
            native=turn,
        )


def _part(part: Mapping[str, Any], role: str) -> Mapping[str, Any]:
    if part["type"] == "text":
        return {"type": "output_text" if role == "assistant" else "input_text", "text": part["text"]}
    if part["type"] == "image_url":
        image = image_of(part)
        return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail", "auto")}
    return {"type": "input_file", **part["file"]} if part["type"] == "file" else part


def _items(message: Message) -> Iterator[Any]:
    """A message of Chat Completions, in the form of the Responses API."""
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


class OpenAIResponses(_Client):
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
            wanted = {"type": "json_schema", **_described(request.schema)}
            settings["text"] = {"format": wanted, **settings.get("text", {})}
        items = [item for message in request.messages for item in _items(message)]
        response = await self.responses.create(
            model=self.model, input=items, extra_body=settings, extra_headers=self.omitted
        )
        return response.http_response.content

    def read(self, reply: Any) -> Completion:
        reason = (reply.get("incomplete_details") or {}).get("reason") or reply.get("status")
        items = stated(reply.get("output"), reason, [])
        messages = [item for item in items if item["type"] == "message"]
        calls = [item for item in items if item["type"] == "function_call"]
        said = [part for message in messages for part in message["content"]]
        reasoning = (item for item in items if item["type"] == "reasoning")
        thoughts = [part["text"] for item in reasoning for part in item.get("content") or item.get("summary") or ()]
        texts = ("".join(part.get("text") or part.get("refusal") or "" for part in m["content"]) for m in messages)
        searches = sum(item["type"] == "web_search_call" for item in items)
        usage = counted_usage(reply.get("usage"), "openai", "responses", searches)
        if reason == "completed" and self.token_limit and usage.get("output_tokens") == self.token_limit:
            reason = "max_output_tokens"  # llama.cpp calls a reply that it cut off completed
        elif reason == "completed" and messages:
            reason = messages[-1].get("status") or reason
        elif reason == "completed" and items and items[-1]["type"] not in ("reasoning", "function_call"):
            reason = "tool_calls"  # it waits for an approval, or for a kind of tool that evreg does not run
        if reason == "completed" and any(item.get("status") == "incomplete" for item in calls):
            reason = "incomplete"
        return Completion(
            text="\n\n".join(filter(None, texts)),
            finish_reason=reason,
            model=reply.get("model"),
            usage=usage,
            tool_calls=[
                {"id": item["call_id"], "name": item["name"], "arguments": call_arguments(item)} for item in calls
            ],
            thinking="\n\n".join(thoughts),
            refusal=any(part["type"] == "refusal" for part in said),
            native=items,
        )


class _Azure(_Client):
    """The same APIs at a resource's own address. The model's id is the name of a deployment."""

    default_address = ""
    variable_prefix = "AZURE_OPENAI"

    def __init__(self, connection: Connection) -> None:
        address = connection.address
        if urlsplit(address).path in ("", "/openai"):
            address = f"{address.removesuffix('/openai')}/openai"
            # The v1 API has no dated versions. The older one has the deployment in the path of chat completions.
            if not connection.query.get("api-version", "")[:1].isdigit():
                address += "/v1"
            elif isinstance(self, OpenAIChat):
                address += f"/deployments/{quote(connection.model, safe='')}"
        # An Entra ID token is given under `headers`, and then takes the key's place.
        has_token = any(name.lower() == "authorization" and value for name, value in connection.headers.items())
        key = {} if has_token else {"api-key": connection.key, "Authorization": None}
        super().__init__(replace(connection, address=address, headers={**key, **connection.headers}))


class AzureChat(_Azure, OpenAIChat):
    pass


class AzureResponses(_Azure, OpenAIResponses):
    pass
