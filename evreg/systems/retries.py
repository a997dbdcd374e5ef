"""Which HTTP failures are worth another try, and how long the server wants us to wait first."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime

from evreg.patterns import lazy_pattern
from evreg.systems.base import CallFailed

_GATEWAY_TIME_OUTS = (408, 504, 524)  # the work behind them may have gone on, and been billed
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_NUMBER = r"\d{1,20}(?:\.\d{1,20})?"
_PART = lazy_pattern(rf"({_NUMBER}) ?(ms|millis|[smh])")
# Google's RetryInfo, and the sentences of OpenAI, Azure and Groq.
_IN_BODY = lazy_pattern(
    rf'(?:"retryDelay":\s*"|(?:try again|retry) (?:in|after) )((?:{_NUMBER} ?(?:ms|millis|[smh]))+)', re.I
)
_YEAR_SECONDS = 365 * 86400


def _seconds(written: str) -> float | None:
    """From now until a time that is given as seconds, as a span such as 1m30s, or as a date or timestamp."""
    if re.fullmatch(_NUMBER, written := written.strip()):
        number, now = float(written), time.time()
        if number < _YEAR_SECONDS:
            return number
        return (number / 1000 if number > 100 * now else number) - now
    if _PART.match(written):
        return sum(float(n) * _UNITS.get(unit, 0.001) for n, unit in _PART.findall(written))

    from email.utils import mktime_tz, parsedate_tz

    if date := parsedate_tz(written):
        return mktime_tz(date) - time.time()
    with suppress(ValueError):
        return datetime.fromisoformat(written).timestamp() - time.time()
    return None


def _hints(status: int, headers: Mapping[str, str], body: str) -> Iterator[str]:
    """The most exact first."""
    yield from (f"{headers[name]}ms" for name in ("retry-after-ms", "x-ms-retry-after-ms") if name in headers)
    yield headers.get("retry-after", "")
    yield from (found.lower() for found in _IN_BODY.findall(body))
    if status == 429:
        # A server states when each of its limits is reset. Only one that is used up says when to come back.
        resets = (name for name in headers if re.search("rate-?limit.*reset", name))
        yield from (headers[name] for name in resets if headers.get(name.replace("reset", "remaining"), "0") == "0")


def status_failure(status: int, headers: Mapping[str, str], body: str, message: str = "") -> CallFailed:
    """`headers` are looked up in lower case. `message` replaces the body in what is stored."""
    wait = next((s for s in map(_seconds, _hints(status, headers, body)) if s is not None), None)
    retryable = status in (408, 429) or status >= 500 or (status in (402, 409) and wait is not None)
    return CallFailed(
        "http",
        message or f"HTTP {status}: {body}",
        retryable={"true": True, "false": False}.get(headers.get("x-should-retry", ""), retryable),
        retry_after=wait if wait and wait > 0 else None,
        free=status not in _GATEWAY_TIME_OUTS,
        maybe_shared=status in (401, 402, 403, 404, 405, 407) or 300 <= status < 400,
    )
