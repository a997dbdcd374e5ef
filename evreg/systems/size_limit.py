"""The limit on one output. It counts the output's own bytes, and not the escapes that JSON adds on the way."""

from collections.abc import AsyncIterable
from typing import Any

from evreg.systems.base import CallFailed

MAX_OUTPUT_BYTES = 16 * 2**20
_LONGEST_ESCAPE = len(r"\u0000")
_ENVELOPE_BYTES = 2**16
# Nothing longer than this can hold an output within the limit.
MAX_ESCAPED_BYTES = _LONGEST_ESCAPE * MAX_OUTPUT_BYTES + _ENVELOPE_BYTES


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
