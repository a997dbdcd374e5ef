"""Keeps credentials out of everything that evreg stores or prints."""

import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from evreg.models.config import VARIABLE, SystemSpec
from evreg.patterns import lazy_pattern

MASK = "[secret]"
SECRET_NAME = lazy_pattern(
    r"(^|[_-])(api)?(keys?|credentials?|authorization|cookie|webhook)($|[_-])"
    r"|(token|secrets?|password|passwd|passphrase|(access|account|private)key)($|[_-])|(^|[_-])pass$|[_-](pwd?|pat)$",
    re.I,
)
# Such a setting is as often a plain word, like `auth=required`.
_PERHAPS_SECRET_NAME = lazy_pattern(r"(^|[_-])(auth|sig|signature)$", re.I)
_SHORTEST = 8  # anything shorter would mask ordinary words
_URL_LOGIN = lazy_pattern(r"""(\w*)://([^\s/@:]*)(?::(?!\d+/)([^\s"']+?))?@(?=[^\s@/,;]*(?:[\s/,;]|$))""")
# In a query, a connection string, a command's options or JSON.
_SETTING = lazy_pattern(
    r"""(?<![\w-])([\w-]+)(?:\s*=\s*|"\s*:\s*(?="))"""
    r"""(?=("(?:[^"\\]|\\.)*"|'[^']*'|\{[^{}"]*\}|[^\s;&,"']+))"""
)
_BY_SHAPE = lazy_pattern(
    r"(?:(?i:bearer|basic) |(?<![\w-])(?=sk-|gh[oprsu]_|github_pat_|glpat-|xox[abpr]-|hf_|AIza|eyJ))([\w.~+/=-]{20,})"
)


def _is_secret(name: str, value: str) -> bool:
    return bool(SECRET_NAME.search(name) or (_PERHAPS_SECRET_NAME.search(name) and not value.isalpha()))


def _within(value: str) -> Iterator[str]:
    """The credentials that a longer value holds, whatever it is called. A short one is masked with its label."""
    for scheme, user, password in _URL_LOGIN.findall(value):
        if password:
            yield from (password, unquote(password))
        if 0 < len(password) < _SHORTEST:
            yield f"://{user}:{password}@"
        if not password and scheme.endswith(("http", "https")):
            yield user
    for name, setting in _SETTING.findall(value):
        secret = setting[1:-1] if setting[0] in "\"'{" else setting
        if secret and (_is_secret(name, secret) or name.lower() == "pwd"):
            yield from (secret, unquote(secret), secret.replace("\\n", "\n"))
            if len(secret) < _SHORTEST:
                yield f"{name}={setting}"
    yield from _BY_SHAPE.findall(value)


def _in_environment(environ: Mapping[str, str]) -> Iterator[str]:
    for name, value in environ.items():
        yield from _within(value)
        if _is_secret(name, value):
            # A variable may list several keys.
            yield from (value, *(part for part in value.split(",") if re.fullmatch(r"\s*[\w-]+\s*", part)))


def _in_env_file(file: Path) -> set[str]:
    """Without plain words, such as the `postgres` that a laptop's database has for a password."""
    from dotenv.parser import parse_stream

    settings = parse_stream(io.StringIO(file.read_text("utf-8-sig", errors="replace")))
    found = (_in_environment({setting.key: setting.value}) for setting in settings if setting.key and setting.value)
    return {secret for secrets in found for secret in secrets if not secret.isalpha()}


def _configured(spec: SystemSpec, environ: Mapping[str, str]) -> Iterable[str]:
    def expand(text: str) -> str:
        return VARIABLE.sub(lambda match: environ.get(match[1], ""), text)

    if spec.chat and spec.chat.api_key_env:
        yield environ.get(spec.chat.api_key_env, "")
    headers = spec.http.headers if spec.http else spec.chat.headers if spec.chat else {}
    if isinstance(extra := spec.model.params.get("extra_headers"), dict):
        headers = headers | {name: str(value) for name, value in extra.items()}
    for name, value in headers.items():
        yield from (environ.get(variable, "") for variable in VARIABLE.findall(value))
        if SECRET_NAME.search(name):
            yield from expand(value).split()[-1:]
    yield from _within(expand(spec.endpoint))


def _forms(secret: str) -> tuple[str, ...]:
    """How a server may echo it: as it is, inside JSON, or inside a URL."""
    escaped = json.dumps(secret)[1:-1]
    return secret, escaped, escaped.replace("/", "\\/"), quote(secret, safe="", errors="replace")


def is_masked(stored: Any) -> bool:
    """Grading such an output again would miss the very leak that the mask hides."""
    return MASK in json.dumps(stored)


class Redactor:
    def __init__(self, specs: Iterable[SystemSpec], environ: Mapping[str, str], env_files: Iterable[Path] = ()) -> None:
        values = set(_in_environment(environ)).union(*map(_in_env_file, env_files))
        values.update(value for spec in specs for value in _configured(spec, environ))
        secrets = {value.strip() for value in values if len(value.strip()) >= _SHORTEST}
        self._secrets = sorted({form for secret in secrets for form in _forms(secret)}, key=len, reverse=True)
        self._escaped = [json.dumps(secret)[1:-1].encode() for secret in self._secrets]

    def found_in(self, canonical_json: bytes) -> bool:
        return any(map(canonical_json.__contains__, self._escaped))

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
