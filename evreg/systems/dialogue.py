"""Chat messages in OpenAI's form, and a case's `turns` as such messages."""

from collections.abc import Mapping
from typing import Any

from evreg.errors import DefinitionError
from evreg.models.base import as_list, as_text

Message = dict[str, Any]
_USER_KEYS = ("input", "user", "content", "prompt", "text")


def text_of(message: Mapping[str, Any]) -> str:
    """The content, whether it is text or a list of parts."""
    parts = (part.get("text") if isinstance(part, dict) else part for part in as_list(message.get("content")))
    return "\n".join(part for part in parts if isinstance(part, str))


def _message(turn: Any) -> Message:
    if isinstance(text := as_text(turn), str):
        return {"role": "user", "content": text}
    if isinstance(turn, dict) and "role" in turn and turn.keys() <= {"role", "content", "name"}:
        return turn | {"content": as_text(turn.get("content"))}
    if isinstance(turn, dict) and len(turn) == 1 and (key := next(iter(turn))) in _USER_KEYS:
        return _message(turn[key])
    raise DefinitionError(
        "turns: a turn is the user's text, or {role, content}",
        fix="Turns are sent to the system, so they hold no answer key. To check one, give a check `turn: N`.",
    )


def opening(stimulus: Mapping[str, Any]) -> list[Message]:
    """A case's `input` as messages."""
    given = stimulus.get("input")
    if isinstance(given, list):
        return [item for item in given if isinstance(item, dict) and "role" in item]
    return [{"role": "user", "content": given}] if given and isinstance(given, str) else []


def script_of(stimulus: Mapping[str, Any]) -> list[Message]:
    """`input`, then `turns`. Each user message is a turn, except those that the script itself answers."""
    script = [*opening(stimulus), *map(_message, as_list(stimulus["turns"]))]
    if not script or script[-1]["role"] != "user":
        raise DefinitionError("turns: the last turn must be the user's", fix="End with what the system is to answer.")
    return script


def is_played(script: list[Message], place: int) -> bool:
    answered = place + 1 < len(script) and script[place + 1]["role"] == "assistant"
    return script[place]["role"] == "user" and not answered


def turn_count(stimulus: Mapping[str, Any]) -> int:
    script = script_of(stimulus)
    return sum(is_played(script, place) for place in range(len(script)))
