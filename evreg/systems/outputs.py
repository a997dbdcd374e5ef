"""Whatever a system returned, as the dict that checks receive."""

import json
from collections.abc import Mapping
from typing import Any

from evreg.systems.base import CallFailed
from evreg.systems.dialogue import text_of
from evreg.systems.size_limit import require_within_limit

# Marks the part of a tool loop or conversation that was played before it failed: kept as evidence, never graded.
UNFINISHED = "unfinished_at"


def is_amount(value: Any) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool) and 0 <= value < float("inf")


def _malformed(what: str) -> CallFailed:
    return CallFailed("malformed", what)


def _last_answer(messages: Any) -> Any:
    if not isinstance(messages, list):
        return None
    replies = [item for item in messages if isinstance(item, dict) and item.get("role") == "assistant"]
    return next(filter(None, map(text_of, reversed(replies))), "" if replies else None)


def to_output(value: Any) -> dict[str, Any]:
    if isinstance(value, str):
        return {"text": value}
    if not isinstance(value, dict):
        raise _malformed(f"expected text or an object with `text`, got {json.dumps(value)[:80]}")
    if value.get("error"):
        raise CallFailed("reported", str(value["error"]))
    output = {name: item for name, item in value.items() if item is not None}
    if "text" not in output:
        output["text"] = _last_answer(output.get("messages"))
    if not isinstance(output["text"], str):
        raise _malformed(f"expected text under `text`, got an object with: {', '.join(value)}")
    usage = output.get("usage", {})
    if not isinstance(usage, dict):
        raise _malformed("`usage` must be an object with input_tokens and output_tokens")
    amounts = {"cost": output.get("cost"), **{name: usage.get(name) for name in ("input_tokens", "output_tokens")}}
    for name, amount in amounts.items():
        if amount is not None and not is_amount(amount):
            raise _malformed(f"`{name}` must be a number of 0 or more, got {amount!r}")
    if not isinstance(output.get("model", ""), str):
        raise _malformed("`model` must be text")
    return output


def parse_json(text: str | bytes) -> Any:
    """JSON from a system, in which NaN and infinity stand for an unknown value."""

    def finite(spelling: str) -> float | None:
        return value if abs(value := float(spelling)) < float("inf") else None

    return json.loads(text, parse_constant=lambda _: None, parse_float=finite)


def call_arguments(function: Mapping[str, Any]) -> Any:
    """A tool call's arguments. Those that are not JSON stay text, for checks to find fault with."""
    written = function.get("arguments")
    try:
        return parse_json(written or "{}") if isinstance(written, str | None) else written
    except (ValueError, RecursionError):
        return written


def text_or_output(body: str) -> Any:
    """A body is an output object if it has one of an output's keys; any other JSON is the answer itself."""
    try:
        value = parse_json(body)
    except (ValueError, RecursionError):
        value = None
    is_output = isinstance(value, dict) and ("text" in value or "messages" in value or bool(value.get("error")))
    found = value if is_output or isinstance(value, str) else body
    require_within_limit(found, len(body.encode(errors="surrogatepass")))
    return found
