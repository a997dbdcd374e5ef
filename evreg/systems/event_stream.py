"""An `http` system's server-sent events, joined into one output."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from evreg.systems.base import CallFailed
from evreg.systems.outputs import parse_json
from evreg.systems.providers.endings import ending
from evreg.systems.templates import as_prose

_TEXT_KEYS = (
    "delta",
    "textDelta",
    "token",
    "chunk",
    "content",
    "text",
    "answer",
    "response",
    "output",
    "message",
    "data",
)
_OUTPUT_KEYS = ("usage", "cost", "model", "retrieved", "citations", "trace", "messages", "state", "refusal")
_THINKING = re.compile("reasoning|thinking", re.I)
_NOT_THE_ANSWER = re.compile(r"^(ping|heartbeat|keep.?alive|status|progress|metadata|sources?)$|tool|function", re.I)
# These protocols always say how the reply ended, so a stream that does not was cut short.
_PROMISES_AN_ENDING = ("message_start", "response.created")
_END_MARKS = ("[DONE]", "[END]")


def _piece(event: Any, path: tuple[str, ...] = ()) -> tuple[tuple[str, ...], str] | None:
    """The text in an event, and the keys that lead to it."""
    if isinstance(event, str):
        return path, event
    if not isinstance(event, dict) or len(path) > 3:
        return None
    return next(filter(None, (_piece(event[key], (*path, key)) for key in _TEXT_KEYS if event.get(key))), None)


def _parsed(events: Iterable[tuple[str, str]]) -> Iterator[tuple[str, Any]]:
    """Each event's kind, and its object or its text."""
    for name, data in events:
        event: Any = data
        with suppress(ValueError, RecursionError):
            event = value if isinstance(value := parse_json(data), dict | str) else data
        if isinstance(event, dict):
            name = str(event.get("type") or event.get("event") or name)
            if isinstance(choices := event.get("choices"), list) and choices and isinstance(choices[0], dict):
                event = {"finish_reason": None} | event | choices[0]
        yield name, event


def joined(events: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """`events` are names and data. A stream that reports an error, or holds no text that can be found, is an error."""
    output: dict[str, Any] = {}
    text, thinking, reasons = list[str](), list[str](), list[Any]()
    last_source = None
    for kind, event in _parsed(events):
        if event in _END_MARKS:
            reasons.insert(0, "stop")
            break
        fields = event if isinstance(event, dict) else {}
        if fields.get("error") or kind in ("error", "response.failed"):
            raise CallFailed("reported", as_prose(fields.get("error") or event), reported=output)
        output |= {key: fields[key] for key in _OUTPUT_KEYS if fields.get(key) is not None}
        for part in (fields, fields.get("delta")):
            if isinstance(part, dict):
                reasons += [part[key] for key in ("finish_reason", "finishReason", "stop_reason") if key in part][:1]
        if kind in (*_PROMISES_AN_ENDING, "response.completed"):
            reasons.append("completed" if kind == "response.completed" else None)
        if not (piece := _piece(event)) or _NOT_THE_ANSWER.search(kind):
            continue
        source, pieces = (kind, piece[0]), thinking if _THINKING.search(kind) else text
        # Many servers end with the whole answer, in an event of another kind.
        if source == last_source or not pieces or piece[1] != "".join(pieces):
            pieces.append(piece[1])
            last_source = source
    if reasons:
        last = next(filter(None, reversed(reasons)), None)
        output |= ending(last.replace("-", "_") if isinstance(last, str) else last, output)
    if not (text or "messages" in output or "refusal" in output):
        raise CallFailed("malformed", f"no event holds text, as plain data or under {', '.join(_TEXT_KEYS)}")
    if text or "messages" not in output:
        output["text"] = "".join(text)
    return output | ({"thinking": "".join(thinking)} if thinking else {})
