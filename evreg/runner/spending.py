"""What a run's samples called, reused and spent."""

from collections import Counter, defaultdict
from typing import Any

from evreg.models.outcomes import Evidence, RecordedCall, paid_share
from evreg.models.records import CallCounts

# Stands for the model of a system whose own calls cannot be seen.
WHOLE_SYSTEM = "system"
# Calls `made` and `reused`, the `dollars` that they cost, and how many are `unpriced`.
Bill = Counter[str]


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


def bill_fields(bill: Bill) -> dict[str, Any]:
    calls = CallCounts(made=bill["made"], reused=bill["reused"])
    return {"calls": calls, "spent": None if bill["unpriced"] else float(bill["dollars"])}


def _add_cost(totals: Any, cost: float | None, sign: int) -> None:
    totals["unpriced" if cost is None else "dollars"] += sign * (1 if cost is None else cost)


class Spending:
    def __init__(self) -> None:
        self._models, self._whole = Bill(), Bill()  # for model calls, and for calls of the whole system
        self.model_calls_of_system = 0
        self.stored_replies = 0
        self.sources: set[str] = set()
        self.reused_since: str | None = None
        self.fresh_models: defaultdict[str, set[str]] = defaultdict(set)
        self.reused_models: set[tuple[str, str]] = set()

    def add(self, row: Evidence, sign: int = 1) -> None:
        output = row["output"]
        if output and len(row["attempts"]) == 1 and not ("calls" in row or "replays" in row):
            # The commonest row of a very large suite, counted without building its list of calls.
            self._whole["made"] += sign
            _add_cost(self._whole, output.get("cost"), sign)
            if served := output.get("model"):
                self.fresh_models[WHOLE_SYSTEM].add(served)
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

    def bill(self, more_dollars: float, *, system_is_free: bool) -> Bill:
        """Where the system's model calls are seen, a case that needed none counts for nothing."""
        bill = self._models + (Bill() if self.model_calls_of_system or system_is_free else self._whole)
        _add_cost(bill, more_dollars, 1)
        return bill
