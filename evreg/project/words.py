"""A case's text, as the searches for duplicates, leaks and personal data see it."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any

from evreg.hashing import digest
from evreg.models.base import as_text

ASKED = ("input", "turns")
# Chinese and Japanese put no spaces between words, so each of their characters stands as one.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_NOT_THE_USER = ("system", "developer", "assistant", "tool")


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def words(text: str) -> list[str]:
    return _WORD.findall(folded(text))


def texts(value: Any) -> Iterator[str]:
    """Every key, string and number within a value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from (text for item in (*value, *value.values()) for text in texts(item))
    elif isinstance(value, list | tuple):
        yield from (text for item in value for text in texts(item))
    elif value is not None:
        yield str(as_text(value))


def _said(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        if value.get("role") not in _NOT_THE_USER:
            yield from _said([item for name, item in value.items() if name not in ("role", "type")])
    elif isinstance(value, list | tuple):
        yield from (text for item in value for text in _said(item))
    elif isinstance(value, str):
        yield value


def questions(stimulus: Mapping[str, Any]) -> list[str]:
    """What the user says. Instructions and context rightly recur, in other cases and in the system's own files."""
    own = [value for name, value in stimulus.items() if name not in ("context", "context_ref", "tools")]
    return list(_said([stimulus[name] for name in ASKED if name in stimulus] or own))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return " ".join(folded(str(as_text(value))).split())


def likeness(stimulus: Mapping[str, Any]) -> str:
    """Equal for stimuli that differ only in letter case and spacing."""
    return digest(_plain(dict(stimulus)))
