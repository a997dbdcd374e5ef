"""A system that is a chat model, called through its provider."""

import asyncio
import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import httpx2

from evreg.errors import DefinitionError, RunStopped
from evreg.models.config import SystemSpec
from evreg.models.outcomes import one_line
from evreg.systems.base import CallFailed, Checkout, Reply, System, timed_out
from evreg.systems.chat_prompt import ChatPrompt
from evreg.systems.dialogue import NATIVE, text_of
from evreg.systems.http_client import StatusError
from evreg.systems.outputs import is_amount, parse_json, require_within_limit
from evreg.systems.prices import CHARACTERS_PER_TOKEN, NO_TOKENS, list_price
from evreg.systems.providers.base import ChatRequest, Completion, find_provider
from evreg.systems.providers.connection import body_params, connect
from evreg.systems.providers.endings import CALLING, ServerError, ending
from evreg.systems.retries import status_failure
from evreg.systems.secrets import Redactor

_SCHEMA_SETTING = re.compile(r"response_format|json_schema|output_config|(output|text).format|structured.output", re.I)
_WRONG_SHAPE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class _SchemaRefused(Exception):
    """The server has no structured output."""


def _output(completion: Completion) -> dict[str, Any]:
    fields = {
        "model": completion.model,
        "usage": {name: count for name, count in completion.usage.items() if count is not None},
        "tool_calls": list(completion.tool_calls),
        "thinking": completion.thinking,
        "refusal": completion.refusal,
    }
    return {"text": completion.text} | {name: value for name, value in fields.items() if value}


def _well_formed(messages: list[Any]) -> list[Any]:
    """An output can hold half of a surrogate pair, which cannot be sent to its judge."""
    text = json.dumps(messages, ensure_ascii=False)
    return messages if text.isascii() else json.loads(re.sub("[\ud800-\udfff]", "\ufffd", text))


class ChatSystem(System):
    """A request may carry `messages` in place of its input, `tool_specs`, and a `response_schema`."""

    takes_tools = True

    def __init__(self, spec: SystemSpec, checkout: Checkout) -> None:
        assert spec.chat
        if not spec.model.id:
            raise DefinitionError("`chat` needs a model", fix="Add: model: {id: NAME}")
        self.spec, self.chat, self.params = spec, spec.chat, body_params(spec.model.params)
        self.prompt = ChatPrompt(spec.chat, checkout.root)
        self.redactor = Redactor([spec], checkout.env)
        provider = find_provider(spec.chat.provider)
        self.connection, self.key_variable = connect(spec, provider, checkout)
        self.provider = provider(self.connection)
        self.takes_schemas = spec.chat.structured_output
        self.has_answered = False
        # Loading the price list after the first reply would add to the latency of every call in flight.
        list_price(NO_TOKENS, [spec.model.id], spec.chat.provider, self.connection.address)

    def _stop(self, error: ServerError, failure: CallFailed) -> tuple[str, str] | None:
        """What is wrong and how to mend it, if every case would meet this error."""
        if error.rejects_key(self.has_answered):
            if self.key_variable:
                return f"rejected the key in {self.key_variable}", f"Correct {self.key_variable}."
            return "wants a key", "Name its variable with `api_key_env`."
        if error.is_out_of_credit and not (error.status == 402 and failure.retryable):
            return "says that the quota is used up", "Add credit, then use --resume."
        if self.has_answered or failure.retryable or error.concerns_one_case:
            return None
        if error.status == 404 or "model_not_found" in error.codes:
            return (
                "does not offer it there",
                "Check the model's id, `provider` and `base_url`, which usually ends in /v1.",
            )
        if setting := error.rejected_setting({*self.params, "model"}):
            return f"rejects `{setting}`", "Correct it under the system's `model`."
        if self.chat.response_schema and _SCHEMA_SETTING.search(f"{error.message} {error.param}"):
            return "rejects the `response_schema`", "Correct it, or take it out."
        return None

    def _failed(
        self, request: ChatRequest, response: httpx2.Response | None, body: str, reported: Any = None
    ) -> dict[str, Any]:
        """The output if the error is a refusal. Any other is raised. Without `response`, it came inside a success."""
        error = ServerError.of(response.status_code if response else 200, body)
        if error.is_refusal:
            # A filtered prompt may be billed, and comes with no usage.
            size = sum(len(text_of(message)) for message in request.messages) // CHARACTERS_PER_TOKEN
            refusal = {"text": "", "usage": {"input_tokens": size, "output_tokens": 0}, "refusal_reason": error.message}
            return refusal | (reported or {}) | ending("content_filter")
        failure = status_failure(error.status, response.headers if response else {}, body, str(error))
        if request.schema and not self.chat.response_schema and not failure.retryable and _SCHEMA_SETTING.search(body):
            raise _SchemaRefused
        if stop := self._stop(error, failure):
            reason = one_line(self.redactor.text(str(error)))
            raise RunStopped(f"the server of {self.spec.model.id} {stop[0]} ({reason})", fix=stop[1])
        failure.maybe_shared = not (failure.retryable or error.concerns_one_case)
        failure.free, failure.reported = failure.free and response is not None, reported
        raise failure

    async def _send(self, request: ChatRequest) -> bytes:
        try:
            async with asyncio.timeout(self.spec.timeout):
                return await self.provider.send(request)
        except TimeoutError:
            raise timed_out(self.spec.timeout, retryable=True) from None
        except _WRONG_SHAPE as error:
            what = f"the case's messages are not in OpenAI's form: {error!r}"
            raise CallFailed("malformed", what, free=True) from error
        except Exception as error:
            # An SDK may wrap what the HTTP client raised.
            raise (error.__cause__ if isinstance(error.__cause__, CallFailed | StatusError) else error) from None

    def _read(self, request: ChatRequest, body: bytes) -> dict[str, Any]:
        reply = completion = None
        with suppress(*_WRONG_SHAPE):
            completion = self.provider.read(reply := parse_json(body))
        output = _output(completion) if completion else {}
        if completion and is_amount(completion.cost) and not self.spec.price:
            output["cost"] = completion.cost
        if error := (isinstance(reply, dict) and reply.get("error")) or (completion and completion.error):
            return self._failed(request, None, json.dumps({"error": error}), output)
        if not completion:
            what = f"the reply is not a chat completion: {body.decode(errors='replace')}"
            raise CallFailed("malformed", what, retryable=True, maybe_shared=True)
        self.has_answered = True
        require_within_limit(output, len(body))
        output |= ending(completion.finish_reason, output)
        has_text = bool(completion.text.strip())
        if output.get("refusal"):
            output.pop("tool_calls", None)
        elif "truncated" in output and (completion.tool_calls or not has_text):
            output["error"] = "the token limit was reached before any answer; raise it in the model's `params`"
        elif completion.finish_reason in CALLING and not (completion.tool_calls or has_text):
            output["error"] = "the reply ends in a call to a tool, but holds none"
        return output | {NATIVE: completion.native}

    async def call(self, request: Mapping[str, Any], repeat: int) -> Reply:
        schema = self.chat.response_schema or (request.get("response_schema") if self.takes_schemas else None)
        messages = _well_formed(self.prompt.messages(request))
        asked = ChatRequest(messages, self.params, request.get("tool_specs", ()), schema)
        started = time.perf_counter()
        try:
            try:
                output = self._read(asked, await self._send(asked))
            except StatusError as error:
                output = self._failed(asked, error.response, error.response.text)
        except _SchemaRefused:
            # A judge's schema only backs up its prompt, so a server without the feature can do without it.
            self.takes_schemas = False
            return await self.call(request, repeat)
        return Reply(output, (time.perf_counter() - started) * 1000)

    async def close(self) -> None:
        await self.connection.http.aclose()
