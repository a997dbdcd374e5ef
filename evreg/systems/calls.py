"""The result of a call, and how the usage and cost of several attempts or calls add up."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from evreg.models.outcomes import Attempt, Failure, total
from evreg.systems.outputs import UNFINISHED

_TOKENS = ("input_tokens", "output_tokens")


class Call(NamedTuple):
    """Either an output or an error, after all retries."""

    output: dict[str, Any] | None
    error: Failure | None
    latency_ms: float | None
    attempts: list[Attempt]

    @property
    def cost(self) -> float | None:
        return self.output.get("cost") if self.output else total(attempt.get("cost", 0.0) for attempt in self.attempts)

    def after(self, failed: Sequence[Attempt]) -> "Call":
        """This call with earlier attempts before it, and their cost and tokens added to its own.

        An attempt that may have been billed, but did not say for what, counts as much as one that was answered.
        """
        output, billed = self.output, [attempt for attempt in failed if "cost" in attempt]
        if output and billed:
            answered = max(1, sum("error" not in attempt for attempt in self.attempts))

            def plus(own: float, others: Iterable[float | None]) -> float:
                return own + sum(own / answered if amount is None else amount for amount in others)

            output = dict(output)
            if "cost" in output:
                output["cost"] = plus(output["cost"], (attempt["cost"] for attempt in billed))
            if usage := output.get("usage"):
                output["usage"] = usage | {
                    name: round(plus(usage[name], (attempt.get("usage", {}).get(name) for attempt in billed)))
                    for name in _TOKENS
                    if usage.get(name) is not None
                }
        return self._replace(output=output, attempts=[*failed, *self.attempts])


def combined(calls: Sequence[Call], output: dict[str, Any], error: Failure | None = None, at: str = "") -> Call:
    """`output` with the calls' usage, cost, latency and attempts added up. With `error`, it broke off `at` a step."""
    parts = [call.output or {} for call in calls]
    usage = {key: total(part.get("usage", {}).get(key) for part in parts) for key in _TOKENS}
    totals = {
        "usage": {key: round(count) for key, count in usage.items() if count is not None} or None,
        "cost": total(call.cost for call in calls),
        "model": ", ".join(sorted({part["model"] for part in parts if part.get("model")})) or None,
    }
    whole = {key: value for key, value in output.items() if key not in totals}
    whole |= {key: value for key, value in totals.items() if value is not None}
    if error:
        error = Failure(kind=error["kind"], message=f"{at}: {error['message']}")
        whole |= {"text": "", UNFINISHED: at}
    latency_ms = total(call.latency_ms for call in calls)
    attempts = [attempt for call in calls for attempt in call.attempts]
    return Call(whole, error, latency_ms and round(latency_ms, 3), attempts)
