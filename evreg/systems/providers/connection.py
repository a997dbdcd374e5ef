"""A `chat` system's settings, as the address, key, headers and parameters that its provider is given."""

from collections.abc import Mapping
from typing import Any

import httpx2

from evreg.errors import DefinitionError, UsageError
from evreg.models.config import SystemSpec
from evreg.systems.base import Checkout
from evreg.systems.http_client import expanded_headers, http_client, parse_address
from evreg.systems.providers.base import Connection, Provider

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_ACCOUNT_HEADERS = ("OpenAI-Organization", "OpenAI-Project")
_SDK_OPTIONS = ("extra_body", "extra_headers", "extra_query")


def _option(params: Mapping[str, Any], name: str) -> dict[str, Any]:
    if not isinstance(value := params.get(name) or {}, dict):
        raise DefinitionError(f"`{name}` must be names with their values", fix=f"Write it as {name}: {{name: value}}.")
    return value


def body_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """The model's `params`, with `extra_body` unwrapped as the SDKs do it."""
    extra = _option(params, "extra_body")
    if extra.keys() == {"google"}:
        extra = {"extra_body": extra}  # Gemini's compatible route has a field of this very name
    sent = {name: value for name, value in params.items() if name not in _SDK_OPTIONS} | extra
    if taken := {"model", "messages", "input", "stream", "background"} & {name for name in sent if sent[name]}:
        raise DefinitionError(f"evreg itself sets `{min(taken)}`", fix="Take it out of the model's `params`.")
    return sent


def _address(spec: SystemSpec, provider: type[Provider], checkout: Checkout) -> httpx2.URL:
    if spec.endpoint:
        return parse_address(checkout.expand(spec.endpoint), "base_url")
    prefix, default = provider.variable_prefix, provider.default_address
    if not default:
        raise DefinitionError("this provider needs a `base_url`", fix="Add the address of your resource to `chat`.")
    if (checkout.env.get(variable := f"{prefix}_BASE_URL") or default).rstrip("/") != default:
        raise UsageError(
            f"{variable} is set, but a run must say where it was answered",
            fix=f'Unset it, or add to `chat`: base_url: "${{{variable}}}", api_key_env: {prefix}_API_KEY',
        )
    return httpx2.URL(default)


def _key(variable: str | None, checkout: Checkout, *, needed: bool) -> str | None:
    key = checkout.env.get(variable or "", "").strip()
    if variable and needed and not key:
        raise UsageError(f"the variable {variable} is not set", fix="Set it to the API key, or correct `api_key_env`.")
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"{variable} holds characters that no API key has", fix="Copy the key again.")
    return key or None


def connect(spec: SystemSpec, provider: type[Provider], checkout: Checkout) -> tuple[Connection, str | None]:
    """The connection, and the variable that its key is read from."""
    assert spec.chat
    url, home = _address(spec, provider, checkout), httpx2.URL(provider.default_address)
    # The account's key and headers, which the SDKs find in the environment, are for the provider alone.
    at_home = (url.scheme, url.netloc) == (home.scheme, home.netloc)
    variable = spec.chat.api_key_env or (f"{provider.variable_prefix}_API_KEY" if at_home or not home.host else None)
    custom = "\n".join(value for name, value in checkout.env.items() if name.endswith("_CUSTOM_HEADERS"))
    withheld = [] if at_home else [*_ACCOUNT_HEADERS, *(line.partition(":")[0].strip() for line in custom.splitlines())]
    headers = expanded_headers({**_option(spec.model.params, "extra_headers"), **spec.chat.headers}, checkout)
    has_token = "authorization" in map(str.lower, headers)
    query = url.params.merge(_option(spec.model.params, "extra_query"))
    connection = Connection(
        address=str(url.copy_with(query=None, fragment=None)).rstrip("/"),
        query=query,
        model=spec.model.id,
        key=_key(variable, checkout, needed=url.host not in _LOOPBACK and not has_token),
        headers={**dict.fromkeys(withheld), **headers},
        http=http_client(url, query),  # the SDKs would rename a key that is repeated
    )
    return connection, variable
