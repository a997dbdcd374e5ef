"""An `http` system's server-sent events, joined into one output."""

import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import starmap
from typing import Any

from evreg.systems.base import CallFailed
from evreg.systems.dialogue import as_prose
from evreg.systems.outputs import parse_json
from evreg.systems.providers.endings import ending

_TEXT_KEYS = ("delta", "textDelta", "token", "chunk", "content", "text", "answer", "response", "output", "message")
_WRAPPERS = ("data", "candidates", "parts")
_OUTPUT_KEYS = ("usage", "cost", "model", "retrieved", "citations", "trace", "messages", "state", "refusal")
_REASON_KEYS = ("finish_reason", "finishReason", "stop_reason")
_THINKING = re.compile("reasoning|thinking", re.I)
_NOT_THE_ANSWER = re.compile(r"^(ping|heartbeat|keep.?alive|status|progress|metadata|sources?)$|tool|function", re.I)
_LAST_EVENT = re.compile(r"(^|[._-])(done|end|close|finish(ed)?|final|completed?)$", re.I)
_END_MARKS = ("[DONE]", "[END]")


def _piece(event: Any, keys: tuple[str, ...] = ()) -> tuple[tuple[str, ...], str] | None:
    """The keys that lead to the text in an event, and that text."""
    if isinstance(event, str):
        return keys, event
    if isinstance(event, list):
        pieces = [piece for item in event if isinstance(item, dict) and (piece := _piece(item, keys))]
        return (pieces[0][0], "".join(text for _, text in pieces)) if pieces else None
    if not isinstance(event, dict) or len(keys) > 4:
        return None
    inner = (_piece(event[key], (*keys, key)) for key in (*_TEXT_KEYS, *_WRAPPERS) if event.get(key))
    return next(filter(None, inner), None)


def _parsed(name: str, data: str) -> tuple[str, Any]:
    """An event's kind, and its object or its text."""
    event: Any = data
    with suppress(ValueError, RecursionError):
        event = value if isinstance(value := parse_json(data), dict | str) else data
    if not isinstance(event, dict):
        return name, event
    if isinstance(choices := event.get("choices"), list) and choices and isinstance(choices[0], dict):
        event = {"finish_reason": None} | event | choices[0]
    return str(event.get("type") or event.get("event") or name), event


def _finish_reasons(kind: str, fields: dict[str, Any]) -> list[Any]:
    """None shows a protocol that always says how a reply ended, so that a stream which does not was cut short."""
    if kind in ("message_start", "response.created", "response.completed"):
        return ["completed" if kind == "response.completed" else None]
    parts = [part for part in (fields, fields.get("delta")) if isinstance(part, dict)]
    return [part[key] and str(part[key]).replace("-", "_") for part in parts for key in _REASON_KEYS if key in part][:1]


def joined(events: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """`events` are names and data. A stream that reports an error, or holds no text that can be found, is an error."""
    output: dict[str, Any] = {}
    text, thinking, reasons = list[str](), list[str](), list[Any]()
    last_source = None
    for kind, event in starmap(_parsed, events):
        if event in _END_MARKS:
            reasons.insert(0, "stop")
            break
        fields = event if isinstance(event, dict) else {}
        if fields.get("error") or kind in ("error", "response.failed"):
            raise CallFailed("reported", as_prose(fields.get("error") or event), reported=output)
        output |= {key: fields[key] for key in _OUTPUT_KEYS if fields.get(key) is not None}
        reasons += _finish_reasons(kind, fields)
        if not (piece := _piece(event)) or _NOT_THE_ANSWER.search(kind):
            continue
        (keys, said), pieces = piece, thinking if _THINKING.search(kind) else text
        is_sign_off = keys in ((), ("message",)) and len(said.split()) < 3  # such as "Stream finished"
        if _LAST_EVENT.search(kind) and (is_sign_off or (pieces and kind.startswith("response."))):
            continue
        # Many servers end with the whole answer, in an event of another kind.
        if (kind, keys) == last_source or said != "".join(pieces):
            pieces.append(said)
            last_source = kind, keys
    if reasons:
        output |= ending(next(filter(None, reversed(reasons)), None), output)
    if not (text or "messages" in output or "refusal" in output):
        raise CallFailed("malformed", f"no event holds text, as plain data or under {', '.join(_TEXT_KEYS)}")
    if text or "messages" not in output:
        output["text"] = "".join(text)
    return output | ({"thinking": "".join(thinking)} if thinking else {})
