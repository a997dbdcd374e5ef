"""An `http` system's server-sent events, joined into one output."""

import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import starmap
from typing import Any

from evreg.systems.base import CallFailed
from evreg.systems.dialogue import as_prose
from evreg.systems.outputs import parse_json
from evreg.systems.prices import counted_usage
from evreg.systems.providers.endings import ending

_TEXT_KEYS = ("delta", "textDelta", "token", "chunk", "content", "text", "answer", "response", "output", "message")
_WRAPPERS = ("data", "parts")
_OUTPUT_KEYS = ("cost", "model", "retrieved", "citations", "trace", "messages", "state", "refusal")
_REASON_KEYS = ("finish_reason", "finishReason", "stop_reason", "done_reason", "blockReason")
# The first events of protocols that always say how a reply ended, so that a stream which does not was cut short.
_OPENINGS = ("message_start", "response.created", "text-start")
# A count that only one provider's usage has -> that provider and API.
_USAGE_FORMS = {
    "prompt_tokens": ("openai", "chat"),
    "input_tokens_details": ("openai", "responses"),
    "cache_read_input_tokens": ("anthropic", "default"),
    "cache_creation_input_tokens": ("anthropic", "default"),
    "promptTokenCount": ("google", "default"),
}
_THINKING = re.compile("reasoning|thinking", re.I)
_NOT_THE_ANSWER = re.compile(
    r"^(ping|heartbeat|keep.?alive|status|progress|metadata|sources?)$|tool|function|_call", re.I
)
_FAILURE = re.compile(r"(^|[._-])(error|exception|failed|abort(ed)?|cancell?ed)$", re.I)
_LAST_EVENT = re.compile(r"(^|[._-])(done|end|close|finish(ed)?|final|(in)?completed?)$", re.I)
_END_MARKS = ("[DONE]", "[END]")


def _piece(event: Any, keys: tuple[str, ...] = ()) -> tuple[tuple[str, ...], str] | None:
    """The keys that lead to the text in an event, and that text."""
    if isinstance(event, str):
        return keys, event
    if isinstance(event, list):
        pieces = [piece for item in event if isinstance(item, dict) and (piece := _piece(item, keys))]
        return (pieces[0][0], "".join(text for _, text in pieces)) if pieces else None
    if not isinstance(event, dict) or event.get("thought") or len(keys) > 4:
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
    choices = event.get("choices") or event.get("candidates")
    if isinstance(choices, list) and choices and isinstance(choices[0], dict):
        event = {"finish_reason": None} | event | choices[0]
    if isinstance(delta := event.get("delta"), dict) and delta.get("refusal"):
        event = event | {"delta": delta["refusal"], "refusal": True}
    return str(event.get("type") or event.get("event") or name), event


def _with_inner(fields: dict[str, Any], *keys: str) -> list[dict[str, Any]]:
    return [fields, *(fields[key] for key in keys if isinstance(fields.get(key), dict))]


def _finish_reasons(kind: str, fields: dict[str, Any]) -> list[Any]:
    """None says that a reason is still to come."""
    if kind in _OPENINGS:
        return [None]
    if kind in ("response.completed", "response.incomplete"):
        response = _with_inner(fields, "response")[-1]
        details = _with_inner(response, "incomplete_details")[-1]
        return [details.get("reason") or response.get("status") or kind.removeprefix("response.")]
    parts = _with_inner(fields, "delta", "promptFeedback")
    return [part[key] and str(part[key]).replace("-", "_") for part in parts for key in _REASON_KEYS if key in part]


def _add_reported(output: dict[str, Any], usage: dict[str, Any], fields: dict[str, Any]) -> None:
    """`usage` gathers the counts as they were stated, since some providers spread them over several events."""
    output |= {key: fields[key] for key in _OUTPUT_KEYS if fields.get(key) is not None}
    for part in _with_inner(fields, "message", "response"):
        if isinstance(stated := part.get("usage") or part.get("usageMetadata"), dict):
            usage |= {name: count for name, count in stated.items() if count is not None}
            form = next((form for name, form in _USAGE_FORMS.items() if name in usage), None)
            output["usage"] = (form and counted_usage(usage, *form)) or usage


def joined(events: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """`events` are names and data. A stream that reports an error, or holds no text that can be found, is an error."""
    output, usage = dict[str, Any](), dict[str, Any]()
    text, thinking, reasons = list[str](), list[str](), list[Any]()
    last_source: tuple[str, tuple[str, ...]] = "", ()
    for kind, event in starmap(_parsed, events):
        if event in _END_MARKS or kind == "finish":
            reasons.insert(0, "stop")
        if event in _END_MARKS:
            break
        fields = event if isinstance(event, dict) else {}
        if last_source[1] and isinstance(event, str) and event.startswith('{"'):
            raise CallFailed("unfinished", "the stream broke off inside an event", retryable=True)
        _add_reported(output, usage, fields)
        is_aside = _NOT_THE_ANSWER.search(kind)
        has_failed = _FAILURE.search(kind) or fields.get("status") in ("error", "failed")
        if fields.get("error") or (has_failed and not is_aside):
            # Until a reply ends, its counts may be those of its start.
            failed = _with_inner(fields, "response")[-1]
            reported = output if "cost" in output or "usage" in failed else None
            raise CallFailed("reported", as_prose(failed.get("error") or event or kind), reported=reported)
        if kind.startswith("response.refusal"):
            output["refusal"] = True
        reasons += _finish_reasons(kind, fields)
        if is_aside or not (piece := _piece(event)):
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
        reason = next(filter(None, reversed(reasons)), None)
        output |= ending(reason, output if reason else None)
    if not (text or "messages" in output or "refusal" in output):
        what = f"no event holds text, as plain data or under {', '.join(_TEXT_KEYS)}"
        raise CallFailed("malformed", what, reported=output)
    if text or "messages" not in output:
        output["text"] = "".join(text)
    return output | ({"thinking": "".join(thinking)} if thinking else {})
