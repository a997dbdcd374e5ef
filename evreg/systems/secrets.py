"""Keeps credentials out of everything that evreg stores or prints."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

from evreg.models.config import VARIABLE, SystemSpec

MASK = "[secret]"
_SECRET_NAME = re.compile(
    r"(^|[_-])(api)?(key|token|secret|password|passwd|credentials?|authorization|cookie)($|[_-])", re.I
)
_SHORTEST = 8  # anything shorter would mask ordinary words


def _configured(spec: SystemSpec, environ: Mapping[str, str]) -> Iterable[str]:
    def expand(text: str) -> str:
        return VARIABLE.sub(lambda match: environ.get(match[1], ""), text)

    if spec.chat and spec.chat.api_key_env:
        yield environ.get(spec.chat.api_key_env, "")
    for name, value in (spec.http.headers if spec.http else spec.chat.headers if spec.chat else {}).items():
        yield from (environ.get(variable, "") for variable in VARIABLE.findall(value))
        if _SECRET_NAME.search(name):
            yield from expand(value).split()[-1:]
    address = urlsplit(expand(spec.endpoint))
    yield address.password or address.username or ""
    yield from (value for name, value in parse_qsl(address.query) if _SECRET_NAME.search(name))


def _forms(secret: str) -> tuple[str, ...]:
    """How a server may echo it: as it is, inside JSON, or inside a URL."""
    escaped = json.dumps(secret)[1:-1]
    return secret, escaped, escaped.replace("/", "\\/"), quote(secret, safe="", errors="replace")


def is_masked(stored: Any) -> bool:
    """Grading such an output again would miss the very leak that the mask hides."""
    return MASK in json.dumps(stored)


class Redactor:
    def __init__(self, specs: Iterable[SystemSpec], environ: Mapping[str, str]) -> None:
        values = {value for name, value in environ.items() if _SECRET_NAME.search(name)}
        values.update(value for spec in specs for value in _configured(spec, environ))
        secrets = {value.strip() for value in values if len(value.strip()) >= _SHORTEST}
        self._secrets = sorted({form for secret in secrets for form in _forms(secret)}, key=len, reverse=True)
        self._escaped = [json.dumps(secret)[1:-1].encode() for secret in self._secrets]

    def found_in(self, canonical_json: bytes) -> bool:
        return any(secret in canonical_json for secret in self._escaped)

    def text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        return text

    def value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.value(name): self.value(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        return self.text(value) if type(value) is str else value
