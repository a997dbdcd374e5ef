"""What a run's samples called, reused and spent."""

from collections import Counter, defaultdict
from dataclasses import astuple, dataclass
from typing import Any

from evreg.models.outcomes import Evidence, RecordedCall, paid_share
from evreg.models.records import CallCounts

# Stands for the model of a system whose own calls cannot be seen.
WHOLE_SYSTEM = "system"


def calls_of(row: Evidence) -> list[RecordedCall]:
    """The row's calls. Where no model call of the system was seen, each call of the system itself counts as one."""
    calls = row.get("calls", [])
    if any(call["role"] == "system" for call in calls):
        return calls
    whole = RecordedCall(role="system", asked=WHOLE_SYSTEM)
    if served := (row["output"] or {}).get("model"):
        whole["served"] = served
    if origin := row.get("replays"):
        whole["reused"] = True
    # An attempt that an interruption cut short may have made no call.
    tried = (attempt.get("error", {}).get("kind") for attempt in row["attempts"])
    return [whole] * sum(kind is None or (kind != "interrupted" and not origin) for kind in tried) + calls


def _system_spend(row: Evidence, calls: list[RecordedCall]) -> float | None:
    if not (calls and (share := paid_share(calls))):
        return 0.0
    if (cost := (row["output"] or {}).get("cost")) is not None:
        return float(cost * share)
    paid = [call for call in calls if not call.get("reused")]
    if all("cost" in call for call in paid):
        return sum(call["cost"] for call in paid)
    return None if row["output"] else sum(attempt.get("cost") or 0.0 for attempt in row["attempts"])


@dataclass(frozen=True)
class Bill:
    made: int = 0
    reused: int = 0
    dollars: float = 0.0
    unpriced: int = 0

    def minus(self, other: "Bill") -> "Bill":
        return Bill(*(max(0, ours - theirs) for ours, theirs in zip(astuple(self), astuple(other), strict=True)))

    @property
    def calls(self) -> CallCounts:
        return CallCounts(made=self.made, reused=self.reused)

    @property
    def spent(self) -> float | None:
        return None if self.unpriced else self.dollars


def _add_cost(totals: Any, cost: float | None, sign: int) -> None:
    totals["unpriced" if cost is None else "dollars"] += sign * (1 if cost is None else cost)


class Spending:
    def __init__(self) -> None:
        # The fields of a `Bill`, for model calls and for calls of the whole system.
        self._models, self._whole = Counter[str](), Counter[str]()
        self.model_calls_of_system = 0
        self.stored_replies = 0
        self.sources: set[str] = set()
        self.reused_since: str | None = None
        self.fresh_models: defaultdict[str, set[str]] = defaultdict(set)
        self.reused_models: set[tuple[str, str]] = set()

    def add(self, row: Evidence, sign: int = 1) -> None:
        output = row["output"]
        if output and len(row["attempts"]) == 1 and not ("calls" in row or "replays" in row or "model" in output):
            # The commonest row of a very large suite, counted without building its list of calls.
            self._whole["made"] += sign
            _add_cost(self._whole, output.get("cost"), sign)
            return
        calls = calls_of(row)
        own = [call for call in calls if call["role"] == "system"]
        is_whole = not own or own[0]["asked"] == WHOLE_SYSTEM
        self.model_calls_of_system += 0 if is_whole else sign * len(own)
        if origin := row.get("replays"):
            self.sources.add(origin[0])
        if sign > 0 and (origin or any("source" in call for call in calls)):
            times = (self.reused_since, row.get("answered"), *(call.get("made") for call in calls))
            self.reused_since = min(filter(None, times), default=None)
        of_system = self._whole if is_whole else self._models
        _add_cost(of_system, _system_spend(row, own), sign)
        for call in calls:
            totals, reused = of_system if call["role"] == "system" else self._models, call.get("reused")
            totals["reused" if reused else "made"] += sign
            self.stored_replies += sign * ("reply" in call)
            if "source" in call:
                self.sources.add(call["source"])
            if "served" in call and reused:
                self.reused_models.add((call["asked"], call["served"]))
            elif "served" in call:
                self.fresh_models[call["asked"]].add(call["served"])
            if call["role"] == "judge" and not reused:
                _add_cost(totals, call.get("cost"), sign)

    def bill(self, *, system_is_free: bool) -> Bill:
        """Where the system's model calls are seen, a case that needed none counts for nothing."""
        return Bill(**self._models if self.model_calls_of_system or system_is_free else self._models + self._whole)
