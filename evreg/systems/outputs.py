"""Whatever a system returned, as the dict that checks receive."""

import json
import math
from collections.abc import AsyncIterable, Mapping
from typing import Any

from evreg.systems.base import CallFailed
from evreg.systems.dialogue import text_of

# Marks the part of a tool loop or conversation that was played before it failed: kept as evidence, never graded.
UNFINISHED = "unfinished_at"
# The limit counts an output's own bytes, and not the escapes that JSON adds on the way.
MAX_OUTPUT_BYTES = 16 * 2**20
_LONGEST_ESCAPE = len(r"\u0000")
_ENVELOPE_BYTES = 2**16
# Nothing longer than this can hold an output within the limit.
MAX_ESCAPED_BYTES = _LONGEST_ESCAPE * MAX_OUTPUT_BYTES + _ENVELOPE_BYTES


def is_amount(value: Any) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool) and 0 <= value < math.inf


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
    for name, fields in (("cost", output), ("input_tokens", usage), ("output_tokens", usage)):
        if (amount := fields.get(name)) is not None and not is_amount(amount):
            raise _malformed(f"`{name}` must be a number of 0 or more, got {amount!r}")
    if not isinstance(output.get("model", ""), str):
        raise _malformed("`model` must be text")
    return output


def _finite(spelling: str) -> float | None:
    return value if math.isfinite(value := float(spelling)) else None


_DECODER = json.JSONDecoder(parse_constant=_finite, parse_float=_finite)


def parse_json(text: str | bytes) -> Any:
    """JSON from a system, in which NaN and infinity stand for an unknown value."""
    return _DECODER.decode(text if isinstance(text, str) else text.decode(errors="surrogatepass").lstrip("\ufeff"))


def call_arguments(function: Mapping[str, Any]) -> Any:
    """A tool call's arguments. Those that are not JSON stay text, for checks to find fault with."""
    written = function.get("arguments")
    try:
        return parse_json(written or "{}") if isinstance(written, str | None) else written
    except (ValueError, RecursionError):
        return written


def too_large(value: Any = None) -> CallFailed:
    return CallFailed("malformed", f"the output is larger than {MAX_OUTPUT_BYTES // 2**20} MiB", reported=value)


def require_within_limit(value: Any, received_bytes: int) -> None:
    """`value` was parsed from `received_bytes`, and so is no larger than that."""
    size, unread = 0, [value] if received_bytes > MAX_OUTPUT_BYTES else []
    while unread:
        if isinstance(item := unread.pop(), dict | list):
            unread += item.values() if isinstance(item, dict) else item
        else:
            size += len(str(item).encode(errors="surrogatepass"))
    if size > MAX_OUTPUT_BYTES:
        raise too_large(value)


async def read_limited(chunks: AsyncIterable[bytes], limit: int = MAX_OUTPUT_BYTES) -> bytes:
    """Stops reading as soon as what has come is over the limit, however much of it proves to be escapes."""
    data, overhead = bytearray(), _ENVELOPE_BYTES
    async for chunk in chunks:
        data += chunk
        # The most that they can add: `\n` one byte, `\u044f` four, and `\u0001` five.
        overhead += chunk.count(b"\\") + 3 * chunk.count(b"\\u") + chunk.count(b"\\u00")
        if len(data) > min(limit + overhead, MAX_ESCAPED_BYTES):
            raise too_large()
    return bytes(data)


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
