"""Several calls that together give one answer."""

from collections.abc import Iterable, Sequence
from typing import Any

from evreg.models.outcomes import Failure
from evreg.systems.caller import Call
from evreg.systems.outputs import UNFINISHED


def _total(amounts: Iterable[Any]) -> Any:
    """One unknown part makes the whole unknown."""
    parts = list(amounts)
    return None if None in parts else sum(parts)


def tally(calls: Sequence[Call], output: dict[str, Any], error: Failure | None = None, at: str = "") -> Call:
    """`output` with the calls' usage, cost, latency and attempts added up. With `error`, it broke off `at` a step."""
    parts = [call.output or {} for call in calls]
    usage = {key: _total(part.get("usage", {}).get(key) for part in parts) for key in ("input_tokens", "output_tokens")}
    totals = {
        "usage": {key: count for key, count in usage.items() if count is not None} or None,
        "cost": _total(part.get("cost") for part in parts),
        "model": ", ".join(sorted({part["model"] for part in parts if part.get("model")})) or None,
    }
    whole = {key: value for key, value in output.items() if key not in totals}
    whole |= {key: value for key, value in totals.items() if value is not None}
    if error:
        error = Failure(kind=error["kind"], message=f"{at}: {error['message']}")
        whole |= {"text": "", UNFINISHED: at}
    latency_ms = _total(call.latency_ms for call in calls)
    attempts = [attempt for call in calls for attempt in call.attempts]
    return Call(whole, error, latency_ms and round(latency_ms, 3), attempts)
