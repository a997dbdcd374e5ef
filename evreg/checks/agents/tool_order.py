"""No call before its approval."""

import json
from functools import cached_property
from typing import Self

from pydantic import Field, model_validator

from evreg.checks.agents.call_patterns import CallPattern, CallPatterns, includes
from evreg.checks.agents.tool_results import grants
from evreg.checks.agents.traces import ToolCall, TraceCheck, calls_of
from evreg.checks.base import Case, Output, Undecided, Unreadable, quote
from evreg.checks.user_patterns import TellingPattern, search
from evreg.models.base import OneOrMore, Text
from evreg.models.outcomes import PASSED, Outcome


def _is_about_another(refusal: ToolCall, approval: ToolCall, call: ToolCall) -> bool:
    """Some argument ties the call to the approval and sets it apart from the refusal."""
    shared = call.arguments.keys() & approval.arguments.keys() & refusal.arguments.keys()
    return any(call.arguments[key] == approval.arguments[key] != refusal.arguments[key] for key in shared)


class ToolOrder(TraceCheck):
    """`tool` is called only after `after` has succeeded, and only in a turn whose user message fits `after_user`."""

    tool: CallPatterns = Field(min_length=1)
    after: CallPatterns = ()
    same: OneOrMore[Text] = ()
    each: bool = False
    after_result: TellingPattern | None = None
    after_user: TellingPattern | None = None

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
        for earlier in (other for other in asked[::-1] if self._bears_on(other, call)):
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
            raise Undecided(
                f"cannot tell whether {unclear.name} said yes with {quote(unclear.result)};"
                " set `after_result` to a pattern for a yes"
            )
        return None

    def _heard(self, case: Case, output: Output, call: ToolCall) -> str:
        turns = output.turns
        if call.turn is not None and 0 < call.turn <= len(turns):
            return str(turns[call.turn - 1].get("input", ""))
        if len(turns) > 1 or (not turns and case.is_conversation and self.turn is None):
            raise Unreadable(f"the trace does not say in which turn {call.name} was called")
        return case.question

    def score(self, case: Case, output: Output) -> Outcome:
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
        return PASSED
