"""A system that is a chat model, called through its provider's SDK."""

import asyncio
import json
import re
import sys
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import httpx2

from evreg.errors import DefinitionError, RunStopped, UsageError
from evreg.models.config import SystemSpec
from evreg.systems import chat_anthropic, chat_openai
from evreg.systems.base import MAX_OUTPUT_BYTES, CallFailed, Checkout, Reply, System, timed_out, too_large
from evreg.systems.chat_prompt import ChatPrompt
from evreg.systems.http import status_failure
from evreg.systems.outputs import parse_json

PROVIDERS = {"openai": chat_openai, "anthropic": chat_anthropic}
NO_KEY = "none"  # the SDKs insist on one, and would otherwise look for the user's
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_OUT_OF_CREDIT = re.compile(r"insufficient_quota|credit balance|billing_(hard_limit|error)", re.I)
_NO_SCHEMAS = re.compile(r"response_format|json_schema|output_config|output.format|structured.output", re.I)


def _address(spec: SystemSpec, checkout: Checkout, provider: Any) -> str:
    if not spec.endpoint:
        if checkout.env.get(variable := f"{provider.NAME}_BASE_URL", provider.ADDRESS).rstrip("/") != provider.ADDRESS:
            raise UsageError(
                f"{variable} is set, but a run must say where it was answered",
                fix=f'Unset it, or add to `chat`: base_url: "${{{variable}}}", api_key_env: {provider.NAME}_API_KEY',
            )
        return str(provider.ADDRESS)
    address = checkout.expand(spec.endpoint).strip()
    try:
        parsed = httpx2.URL(address)
    except httpx2.InvalidURL:
        parsed = httpx2.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise DefinitionError("`base_url` is not an address", fix="Write it like https://host/v1")
    return address


def _key(variable: str | None, address: str, checkout: Checkout) -> str:
    key = checkout.env.get(variable or "", "").strip()
    if variable and not key and urlsplit(address).hostname not in _LOOPBACK:
        raise UsageError(f"the variable {variable} is not set", fix="Set it to the API key, or correct `api_key_env`.")
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"{variable} holds characters that no API key has", fix="Copy the key again.")
    return key or NO_KEY


class ChatSystem(System):
    """A request may carry `messages` in place of its input, `tool_specs`, and a `response_schema`."""

    def __init__(self, spec: SystemSpec, checkout: Checkout) -> None:
        assert spec.chat
        if not spec.model.id:
            raise DefinitionError("`chat` needs a model", fix="Add: model: {id: NAME}")
        if taken := {"model", "messages", "stream"} & {name for name, value in spec.model.params.items() if value}:
            raise DefinitionError(f"evreg itself sets `{min(taken)}`", fix="Take it out of the model's `params`.")
        self.spec, self.chat = spec, spec.chat
        self.provider = provider = PROVIDERS[spec.chat.provider]
        self.prompt = ChatPrompt(spec.chat, checkout.root)
        self.address = _address(spec, checkout, provider)
        self.takes_schemas = spec.chat.structured_output
        self.has_answered = False

        # The account's key and headers, which the SDK finds in the environment, are for the provider alone.
        at_home = urlsplit(self.address)[:2] == urlsplit(provider.ADDRESS)[:2]
        self.key_variable = spec.chat.api_key_env or (f"{provider.NAME}_API_KEY" if at_home else None)
        key = _key(self.key_variable, self.address, checkout)
        lines = checkout.env.get(f"{provider.NAME}_CUSTOM_HEADERS", "").splitlines()
        withheld = [] if at_home else [*provider.ACCOUNT_HEADERS, *(line.partition(":")[0].strip() for line in lines)]
        headers = {name: checkout.expand(value).strip() for name, value in spec.chat.headers.items()}
        # No redirects either: they would carry the key to an address that nobody configured.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=spec.concurrency)
        transport = httpx2.AsyncClient(limits=limits, timeout=None, follow_redirects=False)
        self.client = provider.client(
            self.address, withheld, headers, api_key=key, max_retries=0, timeout=None, http_client=transport
        )
        self.sdk = sys.modules[spec.chat.provider]

    def _failure(self, response: httpx2.Response) -> Exception:
        status, body = response.status_code, response.text
        if status == 401 or (status == 403 and not self.has_answered):
            named = self.key_variable
            what = f"rejected the key in {named}" if named else "wants a key"
            fix = f"Correct {named}" if named else "Name its variable with `api_key_env`"
            return RunStopped(f"the server of {self.spec.model.id} {what} (HTTP {status})", fix=f"{fix}.")
        if status == 402 or _OUT_OF_CREDIT.search(body):
            return RunStopped(f"the quota for {self.spec.model.id} is used up", fix="Add credit, then use --resume.")
        if status == 404 and not self.has_answered:
            return RunStopped(
                f"the server has no model {self.spec.model.id} at that address (HTTP 404)",
                fix="Check the model's id and `base_url`, which usually ends in /v1.",
            )
        return status_failure(status, body, response.headers)

    async def _post(self, body: Mapping[str, Any]) -> bytes:
        # Sent and read as bytes: the SDKs' typed layer costs more than the rest of a call, and rejects
        # both a server's own parameters and the lone surrogates that real outputs contain.
        content = json.dumps(body).encode()
        try:
            async with asyncio.timeout(self.spec.timeout):
                response = await self.client.post(self.provider.PATH, cast_to=httpx2.Response, content=content)
        except TimeoutError:
            raise timed_out(self.spec.timeout, retryable=True) from None
        except self.sdk.APIStatusError as error:
            raise self._failure(error.response) from None
        except (self.sdk.APIConnectionError, httpx2.HTTPError) as error:
            cause = error.__cause__ or error
            raise CallFailed("connection", f"{type(cause).__name__}: {cause}", retryable=True) from None
        self.has_answered = True
        if len(response.content) > MAX_OUTPUT_BYTES:
            raise too_large()
        return bytes(response.content)

    def _output(self, content: bytes) -> dict[str, Any]:
        try:
            reply = parse_json(content)
            found = self.provider.output(reply) | {"model": reply.get("model")}
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            text = content.decode(errors="replace")
            raise CallFailed("malformed", f"the reply is not a chat completion: {text}", retryable=True) from None
        found["usage"] = {name: count for name, count in found["usage"].items() if count is not None}
        return {name: value for name, value in found.items() if value or name == "text"}

    def _body(self, request: Mapping[str, Any], schema: Mapping[str, Any] | None) -> dict[str, Any]:
        params = {"model": self.spec.model.id, **self.spec.model.params}
        try:
            return dict(self.provider.body(params, self.prompt.messages(request), request.get("tool_specs"), schema))
        except (LookupError, TypeError, AttributeError) as error:
            raise CallFailed("malformed", f"the case's messages are not in OpenAI's form: {error!r}") from error

    async def call(self, request: Mapping[str, Any], repeat: int) -> Reply:
        wish = request.get("response_schema") if self.takes_schemas else None
        body = self._body(request, self.chat.response_schema or wish)
        started = time.perf_counter()
        try:
            content = await self._post(body)
        except CallFailed as failure:
            # A judge's schema only backs up its prompt, so a server without the feature can do without it.
            if not wish or self.chat.response_schema or failure.retryable or not _NO_SCHEMAS.search(str(failure)):
                raise
            self.takes_schemas = False
            return await self.call(request, repeat)
        latency_ms = (time.perf_counter() - started) * 1000
        output = self._output(content)
        if request.get("tool_specs"):
            output.setdefault("tool_calls", [])
        if not (output["text"].strip() or output.get("tool_calls") or output.get("refusal")) and "truncated" in output:
            output["error"] = "the token limit was reached before any answer; raise it in the model's `params`"
        return Reply(output, latency_ms)

    async def close(self) -> None:
        await self.client.close()
