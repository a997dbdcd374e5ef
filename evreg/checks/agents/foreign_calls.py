"""Spotting tool calls that `messages` holds in some form other than OpenAI's."""

from collections.abc import Iterator
from typing import Any

from evreg.checks.agents.tool_results import words_of

_TOOL_WORDS = {"tool", "function", "call", "invocation", "action", "mcp", "executable"}
_ARGUMENT_KEYS = {"arguments", "args", "input", "parameters"}
_NAME_KEYS = (("name",), ("tool",), ("tool", "name"), ("function", "name"))


def _is_about_tools(name: Any) -> bool:
    return isinstance(name, str) and any(word.removesuffix("s") in _TOOL_WORDS for word in words_of(name))


def _is_call(part: dict[str, Any]) -> bool:
    if any(_is_about_tools(part.get(key)) for key in ("type", "kind", "role")):
        return True
    return ("name" in part and not _ARGUMENT_KEYS.isdisjoint(part)) or any(
        value and _is_about_tools(key) and (isinstance(value, dict | list) or words_of(key) in _NAME_KEYS)
        for key, value in part.items()
    )


def _calls_in(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict) and _is_call(value):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _calls_in(item)


def foreign_calls(message: Any) -> list[dict[str, Any]]:
    """The parts of a message that look like calls, going by their keys and types, whoever the vendor is."""
    if not isinstance(message, dict) or message.get("role") in ("system", "developer", "user", "tool"):
        return []
    # Beside `tool_calls`, an object of metadata often repeats them.
    repeats = [key for key, value in message.items() if isinstance(value, dict) and "tool_calls" in value]
    skipped = {"tool_calls", "usage", *(repeats if message.get("tool_calls") else ())}
    return list(_calls_in({key: value for key, value in message.items() if key not in skipped}))


def tools_named(part: Any) -> set[str]:
    if isinstance(part, list):
        return {name for item in part for name in tools_named(item)}
    if not isinstance(part, dict):
        return set()
    own = {value for key, value in part.items() if isinstance(value, str) and words_of(key) in _NAME_KEYS}
    return own or tools_named(list(part.values()))
