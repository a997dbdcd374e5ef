"""What a run's finished samples say of its calls, and with its bill, what it spent."""

from collections import defaultdict

from evreg.models.outcomes import Evidence, RecordedCall, Sample, paid_share, total
from evreg.models.records import CallCounts
from evreg.systems.bill import Bill

# Stands for the model of a system whose own calls cannot be seen.
WHOLE_SYSTEM = "system"


def calls_of(row: Evidence) -> list[RecordedCall]:
    """The row's calls. Where no model call of the system was seen, each answer of the system counts as one."""
    calls = row.get("calls", [])
    if any(call["role"] == "system" for call in calls):
        return calls
    whole = RecordedCall(role="system", asked=WHOLE_SYSTEM, reused="replays" in row)
    if served := (row["output"] or {}).get("model"):
        whole["served"] = served
    return [whole] * sum("error" not in attempt for attempt in row["attempts"]) + calls


class Spending:
    """Where the system's model calls are seen, those count, and a case that needed none counts for nothing."""

    def __init__(self) -> None:
        self.served_models: set[str] = set()
        self.served_judges: defaultdict[str, set[str]] = defaultdict(set)  # by check
        self.fresh_models: defaultdict[str, set[str]] = defaultdict(set)  # by `RecordedCall.asked`
        self.reused_models: set[tuple[str, str]] = set()
        self.sources: set[str] = set()
        self.reused_since: str | None = None
        self.stored_replies = self.model_calls = self._reused_calls = self._reused_answers = 0
        self.has_verdicts = self.sees_generation = False
        self._saved = 0.0  # what the system's reused calls had cost
        self._answer_costs: list[float | None] = []
        self._verdict_costs: list[float] = []

    def add(self, row: Evidence, sample: Sample) -> None:
        if sample.error is None:
            self._answer_costs.append(sample.cost)
        if served := row["output"] and row["output"].get("model"):
            self.served_models.add(served)
        for name, check in row["checks"].items():
            if "details" in check and (judge := check["details"].get("model")):
                self.served_judges[name].add(judge)
        if served or "calls" in row or "replays" in row:
            self._add_calls(row, sample)

    def _add_calls(self, row: Evidence, sample: Sample) -> None:
        calls = calls_of(row)
        for call in calls:
            self._add_call(call)
        if own := [call for call in calls if call["role"] == "system"]:
            self._saved += (sample.cost or 0.0) * (1 - paid_share(own))
        sources = [call["source"] for call in calls if "source" in call] + list(row.get("replays", ())[:1])
        if sources:
            self.sources.update(sources)
            times = (self.reused_since, row.get("answered"), *(call.get("made") for call in calls))
            self.reused_since = min(filter(None, times), default=None)

    def _add_call(self, call: RecordedCall) -> None:
        is_reused = call.get("reused", False)
        if call["asked"] == WHOLE_SYSTEM:
            self._reused_answers += is_reused
        else:
            self._reused_calls += is_reused
            self.model_calls += call["role"] == "system"
            self.sees_generation |= call["role"] == "system" and not call.get("embeds")
        self.stored_replies += "reply" in call
        self.has_verdicts |= call["role"] == "judge"
        if call["role"] == "judge" and "reply" in call and "cost" in call:
            self._verdict_costs.append(call["cost"])
        if "served" in call and is_reused:
            self.reused_models.add((call["asked"], call["served"]))
        elif "served" in call:
            self.fresh_models[call["asked"]].add(call["served"])

    def _sees_models(self, bill: Bill) -> bool:
        return bool(self.model_calls or bill.made("model"))

    def calls(self, bill: Bill, *, system_is_free: bool) -> CallCounts:
        seen = CallCounts(made=bill.made("judge") + bill.made("model"), reused=self._reused_calls)
        whole = CallCounts(made=bill.made("system"), reused=self._reused_answers)
        return seen if system_is_free or self._sees_models(bill) else seen + whole

    def on_system(self, bill: Bill) -> float | None:
        """What the system said that its answers cost, or else the price of its model calls."""
        prices = [cost for cost in self._answer_costs if cost is not None]
        if not self._sees_models(bill):
            return bill.spent("system", prices)
        stated = bill.spent("system", prices, most_lost=bill.made("model"))
        return bill.spent("model") if stated is None else stated

    def on_judges(self, bill: Bill) -> float | None:
        return bill.spent("judge", self._verdict_costs)

    def spent(self, bill: Bill) -> float | None:
        return total([self.on_system(bill), self.on_judges(bill)])

    def system_cost(self, bill: Bill) -> float | None:
        """With the calls that were reused."""
        return None if None in self._answer_costs else total([self.on_system(bill), self._saved])
