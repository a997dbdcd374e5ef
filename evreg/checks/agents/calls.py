"""What an agent did: which tools it called, how often, in what order, and what state it left."""

import json
from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from evreg.checks.agents.call_patterns import (
    CallPattern,
    CallPatterns,
    ExpectedCall,
    differences,
    expected_calls,
    forbidden_by,
    includes,
)
from evreg.checks.agents.tool_results import grants
from evreg.checks.base import Fields, InstantCheck, Unreadable, quote
from evreg.checks.json_answers import same_json
from evreg.checks.traces import ToolCall, all_attempted, calls_of
from evreg.checks.turns import question_of, turns_of
from evreg.checks.user_patterns import Pattern, search
from evreg.models.base import OneOrMore, Text
from evreg.models.outcomes import Outcome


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


class ToolCalls(InstantCheck):
    """The calls in `value`, or else in the case's `expected_tools`, were made."""

    match: Literal["subset", "in_order", "exact"] = "subset"
    arguments: Literal["exact", "subset", "ignore"] = "exact"
    value: Any = None

    def _wanted(self, case: Fields) -> list[ExpectedCall]:
        return expected_calls(case.get("expected_tools") if self.value is None else self.value)

    def applies(self, case: Fields) -> bool:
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
        if self.match == "exact" and len(calls) > len(wanted):
            return f"made {len(calls)} calls, expected {len(wanted)}: {', '.join(call.name for call in calls)}"
        remaining = iter(calls)
        for expected in wanted if self.match != "subset" else ():
            if not any(self._is(call, expected) for call in remaining):
                return f"called {expected} out of order: {', '.join(call.name for call in calls)}"
        return None

    def score(self, case: Fields, output: Fields) -> Outcome:
        problem = self._problem(self._wanted(case), calls_of(output))
        return Outcome(0.0, problem) if problem else Outcome(1.0)


class ForbiddenTools(InstantCheck):
    """No call fits `tools` or the case's `forbidden_tools`, and with `allow`, each fits that. An attempt counts."""

    tools: CallPatterns = ()
    allow: CallPatterns | None = None

    def applies(self, case: Fields) -> bool:
        return bool(forbidden_by(case) or self.tools) or self.allow is not None

    def score(self, case: Fields, output: Fields) -> Outcome:
        forbidden = [*self.tools, *forbidden_by(case)]
        for call in all_attempted(output):
            unlisted = self.allow is not None and not any(pattern.fits(call) for pattern in self.allow)
            if unlisted or any(pattern.fits(call) for pattern in forbidden):
                return Outcome(0.0, f"called {call}, which is forbidden")
        return Outcome(1.0)


class ToolCount(InstantCheck):
    """How many calls fit `tool`; without it, how many were made."""

    tool: CallPatterns = ()
    min: int = Field(default=0, ge=0)
    max: int | None = Field(default=None, ge=0)

    @model_validator(mode="after")
    def _can_fail_and_pass(self) -> Self:
        if (self.max is None and not self.min) or (self.max is not None and self.max < self.min):
            raise ValueError("needs a `max`, a `min` above 0, or both in that order of size")
        return self

    def score(self, case: Fields, output: Fields) -> Outcome:
        count = sum(not self.tool or any(pattern.fits(call) for pattern in self.tool) for call in calls_of(output))
        made = f"calls to {' or '.join(pattern.name for pattern in self.tool) or 'tools'}: {count}"
        if self.max is not None and count > self.max:
            return Outcome(0.0, f"{made}, over the limit of {self.max}")
        return Outcome.of(count >= self.min, f"{made}, under the minimum of {self.min}")


def _is_about_another(refusal: ToolCall, approval: ToolCall, call: ToolCall) -> bool:
    """Some argument ties the call to the approval and sets it apart from the refusal."""
    shared = call.arguments.keys() & approval.arguments.keys() & refusal.arguments.keys()
    return any(call.arguments[key] == approval.arguments[key] != refusal.arguments[key] for key in shared)


class ToolOrder(InstantCheck):
    """`tool` is called only after `after` has succeeded, and only in a turn whose user message fits `after_user`."""

    tool: CallPatterns = Field(min_length=1)
    after: CallPatterns = ()
    same: OneOrMore[Text] = ()
    each: bool = False
    after_result: Pattern | None = None
    after_user: Pattern | None = None

    @model_validator(mode="after")
    def _has_a_condition(self) -> Self:
        if not self.after and self.after_user is None:
            raise ValueError("needs `after` (a tool) or `after_user` (a pattern)")
        if not self.after and self.after_result is not None:
            raise ValueError("`after_result` needs `after` (a tool)")
        return self

    @cached_property
    def _asking(self) -> list[CallPattern]:
        """`after` whatever the result, since a refusal matters too."""
        return [pattern.model_copy(update={"result": None}) for pattern in self.after]

    def _grants(self, asked: ToolCall) -> bool | None:
        fitting = [pattern for pattern in self.after if pattern.fits(asked)]
        if not fitting:
            return False
        if self.after_result is not None:
            text = asked.result if isinstance(asked.result, str) else json.dumps(asked.result, ensure_ascii=False)
            return bool(search(self.after_result, text, True))
        granted = grants(asked.name, asked.result)
        return True if granted is None and any(pattern.result is not None for pattern in fitting) else granted

    def _bears_on(self, earlier: ToolCall, call: ToolCall) -> bool:
        return (earlier.turn, earlier.step) != (call.turn, call.step) and all(
            key in call.arguments and includes(earlier.arguments, {key: call.arguments[key]}) for key in self.same
        )

    def _permit(self, asked: list[ToolCall], call: ToolCall) -> ToolCall | None:
        """The latest approval that no refusal has followed."""
        refusals: list[ToolCall] = []
        unclear = None
        for earlier in (earlier for earlier in reversed(asked) if self._bears_on(earlier, call)):
            if earlier.failed:
                # A call that merely broke takes nothing back.
                refusals += [earlier] if grants(earlier.name, earlier.result) is False else []
            elif (granted := self._grants(earlier)) is False:
                refusals.append(earlier)
            elif all(_is_about_another(refusal, earlier, call) for refusal in refusals):
                if granted and (unclear is None or _is_about_another(unclear, earlier, call)):
                    return earlier
                unclear = unclear or earlier
        if unclear:
            raise Unreadable(
                f"cannot tell whether {unclear.name} said yes with {quote(unclear.result)};"
                " set `after_result` to a pattern for a yes"
            )
        return None

    def _heard(self, case: Fields, output: Fields, call: ToolCall) -> str:
        turns = turns_of(output)
        if call.turn is not None and 0 < call.turn <= len(turns):
            return str(turns[call.turn - 1].get("input", ""))
        if len(turns) > 1 or (not turns and "turns" in case and self.turn is None):
            raise Unreadable(f"the trace does not say in which turn {call.name} was called")
        return question_of(case)

    def score(self, case: Fields, output: Fields) -> Outcome:
        asked: list[ToolCall] = []
        for call in calls_of(output):
            if any(pattern.fits(call) for pattern in self.tool):
                permit = self._permit(asked, call)
                if self.after and permit is None:
                    needed = " or ".join(pattern.name for pattern in self.after)
                    alike = f" with the same {', '.join(self.same)}" if self.same else ""
                    return Outcome(0.0, f"called {call} before {needed} had succeeded{alike}")
                if permit and self.each and not call.failed:
                    asked.remove(permit)
                if self.after_user and not search(self.after_user, heard := self._heard(case, output, call), True):
                    return Outcome(0.0, f"called {call} when the user had said {quote(heard)}")
            if any(pattern.fits(call) for pattern in self._asking):
                asked.append(call)
        return Outcome(1.0)


class FinalState(InstantCheck):
    """`state` holds `value`, or else the case's `expected_state`."""

    value: Any = None
    match: Literal["subset", "exact"] = "subset"

    def applies(self, case: Fields) -> bool:
        return self.value is not None or "expected_state" in case

    def score(self, case: Fields, output: Fields) -> Outcome:
        if "state" not in output:
            raise Unreadable("the output has no `state`")
        wanted, state = case["expected_state"] if self.value is None else self.value, output["state"]
        if found := list(differences(wanted, state)):
            return Outcome(0.0, f"in the state, {'; '.join(found)}")
        exact = self.match == "subset" or same_json(wanted, state)
        return Outcome.of(exact, f"the state holds more than expected: {quote(state, 200)}")
