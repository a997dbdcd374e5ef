"""What an agent did: which tools it called, how often, and what state it left."""

from collections.abc import Callable
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from evreg.checks.agents.call_patterns import (
    CallPatterns,
    ExpectedCall,
    differences,
    expected_calls,
    forbidden_by,
    includes,
)
from evreg.checks.agents.traces import ToolCall, TraceCheck, all_attempted, calls_of
from evreg.checks.base import Case, InstantCheck, Output, Unreadable, quote
from evreg.checks.strict_json import same_json
from evreg.models.outcomes import PASSED, Outcome


def _unmatched(count: int, options: Callable[[int], list[int]]) -> int | None:
    """The first expectation that can get no call of its own, even if earlier ones take other calls that suit them."""
    holder: dict[int, int] = {}
    choices = [options(wanted) for wanted in range(count)]

    def place(wanted: int, tried: set[int]) -> bool:
        for call in sorted(choices[wanted], key=holder.__contains__):
            if call not in tried:
                tried.add(call)
                if call not in holder or place(holder[call], tried):
                    holder[call] = wanted
                    return True
        return False

    return next((wanted for wanted in range(count) if not place(wanted, set())), None)


class ToolCalls(TraceCheck):
    """The calls in `value`, or else in the case's `expected_tools`, were made. An empty list allows none."""

    match: Literal["subset", "in_order", "exact"] = "subset"
    arguments: Literal["exact", "subset", "ignore"] = "exact"
    value: Any = None

    def _wanted(self, case: Case) -> list[ExpectedCall]:
        return expected_calls(case.get("expected_tools") if self.value is None else self.value)

    def applies(self, case: Case) -> bool:
        return bool(self._wanted(case)) or self.value is not None or "expected_tools" in case

    def _is(self, call: ToolCall, wanted: ExpectedCall) -> bool:
        if call.name != wanted.name or wanted.arguments is None or self.arguments == "ignore":
            return call.name == wanted.name
        if self.arguments == "exact":
            return same_json(call.arguments, wanted.arguments)
        return not wanted.arguments or includes(call.arguments, wanted.arguments)

    def _absent(self, wanted: ExpectedCall, calls: list[ToolCall]) -> str:
        if any(self._is(call, wanted) for call in calls):
            return f"called {wanted} too few times"
        namesakes = [call for call in calls if call.name == wanted.name]
        if not namesakes:
            return f"never called {wanted}"
        nearest = min((list(differences(wanted.arguments, call.arguments)) for call in namesakes), key=len)
        return f"called {wanted.name} with other arguments: {'; '.join(nearest) or 'there are more than expected'}"

    def _problem(self, wanted: list[ExpectedCall], calls: list[ToolCall]) -> str | None:
        missing = _unmatched(len(wanted), lambda w: [c for c, call in enumerate(calls) if self._is(call, wanted[w])])
        if missing is not None:
            return self._absent(wanted[missing], calls)
        if (self.match == "exact" or not wanted) and len(calls) > len(wanted):
            return f"made {len(calls)} calls, expected {len(wanted)}: {', '.join(call.name for call in calls)}"
        remaining = iter(calls)
        for expected in wanted if self.match != "subset" else ():
            if not any(self._is(call, expected) for call in remaining):
                return f"called {expected} out of order: {', '.join(call.name for call in calls)}"
        return None

    def score(self, case: Case, output: Output) -> Outcome:
        problem = self._problem(self._wanted(case), calls_of(output))
        return Outcome(0.0, problem) if problem else PASSED


class ForbiddenTools(TraceCheck):
    """No call fits `tools` or the case's `forbidden_tools`, and with `allow`, each fits that. An attempt counts."""

    tools: CallPatterns = ()
    allow: CallPatterns | None = None

    def applies(self, case: Case) -> bool:
        return bool(forbidden_by(case) or self.tools) or self.allow is not None

    def score(self, case: Case, output: Output) -> Outcome:
        forbidden = [*self.tools, *forbidden_by(case)]
        for call in all_attempted(output):
            unlisted = self.allow is not None and not any(pattern.fits(call) for pattern in self.allow)
            if unlisted or any(pattern.fits(call) for pattern in forbidden):
                return Outcome(0.0, f"called {call}, which is forbidden")
        return PASSED


class ToolCount(TraceCheck):
    """How many calls fit `tool`; without it, how many were made."""

    tool: CallPatterns = ()
    min: int = Field(default=0, ge=0)
    max: int | None = Field(default=None, ge=0)

    @model_validator(mode="after")
    def _can_fail_and_pass(self) -> Self:
        if (self.max is None and not self.min) or (self.max is not None and self.max < self.min):
            raise ValueError("needs a `max`, a `min` above 0, or both in that order of size")
        return self

    def score(self, case: Case, output: Output) -> Outcome:
        count = sum(not self.tool or any(pattern.fits(call) for pattern in self.tool) for call in calls_of(output))
        made = f"calls to {' or '.join(pattern.name for pattern in self.tool) or 'tools'}: {count}"
        if self.max is not None and count > self.max:
            return Outcome(0.0, f"{made}, over the limit of {self.max}")
        return Outcome.of(count >= self.min, f"{made}, under the minimum of {self.min}")


class FinalState(InstantCheck):
    """`state` holds `value`, or else the case's `expected_state`."""

    reads_text = False

    value: Any = None
    match: Literal["subset", "exact"] = "subset"

    def applies(self, case: Case) -> bool:
        return self.value is not None or "expected_state" in case

    def score(self, case: Case, output: Output) -> Outcome:
        if "state" not in output:
            raise Unreadable("the output has no `state`")
        wanted, state = case["expected_state"] if self.value is None else self.value, output["state"]
        if found := list(differences(wanted, state)):
            return Outcome(0.0, f"in the state, {'; '.join(found)}")
        exact = self.match == "subset" or same_json(wanted, state)
        return Outcome.of(exact, f"the state holds more than expected: {quote(state, 200)}")
