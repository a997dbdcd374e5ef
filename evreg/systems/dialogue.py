"""Chat messages in OpenAI's form, and a case's values and `turns` as such messages."""

import json
from collections.abc import Mapping
from typing import Any, TypeGuard

from evreg.errors import DefinitionError
from evreg.models.base import as_list, as_text

Message = dict[str, Any]
_USER_KEYS = ("input", "user", "content", "prompt", "text")
_PARTS = ("text", "image_url", "file", "input_audio", "image", "document", "input_text", "input_image", "input_file")
# On an assistant's message: its turn as the provider gave it, with the reasoning state that must go back.
NATIVE = "native_turn"
# The finish reasons of a turn that a token limit ended, and of one that a content filter ended.
CUT_OFF = {"length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"}
REFUSED = {"content_filter", "refusal", "safety", "prohibited_content", "blocklist", "spii", "guardrail_intervened"}
REFUSED |= {"content_filtered", "image_safety"}


def reason_in(finish_reason: Any) -> str:
    return str(finish_reason or "").partition(":")[0].lower()  # Gemini's is like `content_filter: SAFETY`


TURN_COUNT = "turn_count"  # in a request to a chat model: how many turns its case has


def as_prose(value: Any) -> str:
    """Text as it is, chunks of text as paragraphs, and anything else as JSON."""
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        return "\n\n".join(value)
    return "" if value is None else json.dumps(value, ensure_ascii=False, default=list)


def lettered(choices: Any) -> str:
    """A case's choices, one on each line, as `A. plum`."""
    if isinstance(choices, dict) and choices.keys() == {"label", "text"}:  # as many public data sets have them
        choices = dict(zip(map(as_prose, as_list(choices["label"])), as_list(choices["text"]), strict=False))
    if isinstance(choices, list | tuple):
        choices = {chr(ord("A") + n) if len(choices) <= 26 else n + 1: text for n, text in enumerate(choices)}
    if not isinstance(choices, dict):
        return as_prose(choices)
    return "\n".join(f"{letter}. {as_prose(text)}" for letter, text in choices.items())


def text_of(message: Mapping[str, Any]) -> str:
    """The content, whether it is text or a list of parts, without the parts that are the model's thinking."""
    parts = (part if isinstance(part, dict) else {"text": part} for part in as_list(message.get("content")))
    said = (part for part in parts if not part.get("thought") and part.get("type") not in ("reasoning", "thinking"))
    return "\n".join(part["text"] for part in said if isinstance(part.get("text"), str))


def is_conversation(value: Any) -> TypeGuard[list[Message]]:
    return isinstance(value, list) and bool(value) and all(isinstance(m, dict) and "role" in m for m in value)


def is_parts(value: Any) -> TypeGuard[list[dict[str, Any]]]:
    """Whether this is the content of one message, as a list of texts, images and files."""
    return (
        isinstance(value, list) and bool(value) and all(isinstance(p, dict) and p.get("type") in _PARTS for p in value)
    )


def image_of(part: Mapping[str, Any]) -> Mapping[str, str]:
    """An `image_url` part's `url` and `detail`."""
    return {"url": image} if isinstance(image := part["image_url"], str) else image


def _message(turn: Any) -> Message:
    if isinstance(text := as_text(turn), str):
        return {"role": "user", "content": text}
    if is_parts(turn):
        return {"role": "user", "content": turn}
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
    if is_parts(given) or (given and isinstance(given, str)):
        return [{"role": "user", "content": given}]
    return [item for item in given if isinstance(item, dict) and "role" in item] if isinstance(given, list) else []


def script_of(stimulus: Mapping[str, Any]) -> list[Message]:
    """`input`, then `turns`. Each user message is a turn, except those that the script itself answers."""
    script = [*opening(stimulus), *map(_message, as_list(stimulus["turns"]))]
    if not script or script[-1]["role"] != "user":
        raise DefinitionError("turns: the last turn must be the user's", fix="End with what the system is to answer.")
    return script


def is_played(script: list[Message], position: int) -> bool:
    answered = position + 1 < len(script) and script[position + 1]["role"] == "assistant"
    return script[position]["role"] == "user" and not answered


def turn_count(stimulus: Mapping[str, Any]) -> int:
    script = script_of(stimulus)
    return sum(is_played(script, position) for position in range(len(script)))
