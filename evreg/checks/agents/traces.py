"""An agent's tool calls, from `trace` or from `messages`."""

import json
import re
from ast import literal_eval
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from evreg.checks.agents.tool_results import reports_failure, words_of
from evreg.checks.base import InstantCheck, Output, Undecided, Unreadable, quote
from evreg.checks.output import once_per_output
from evreg.models.base import as_list
from evreg.systems.dialogue import text_of
from evreg.systems.outputs import parse_json

_TOOL_WORDS = {"tool", "function", "call", "invocation", "action", "mcp", "executable"}
_ARGUMENT_KEYS = {"arguments", "args", "input", "parameters"}
_NAME_KEYS = (("name",), ("tool",), ("tool", "name"), ("function", "name"))
_ARGUMENT_KEY = re.compile(r"(?:(?:tool|function|call|input|action) )?(?:arg(?:ument)?|kwarg|input|param(?:eter)?)s?")
_RESULT_KEYS = ("result", "output", "response", "observation", "content", "tool_output", "tool_result")


def _is_about_tools(name: Any) -> bool:
    return isinstance(name, str) and any(word.removesuffix("s") in _TOOL_WORDS for word in words_of(name))


def _is_call(part: dict[str, Any]) -> bool:
    if any(_is_about_tools(part.get(key)) for key in ("type", "kind", "role")):
        return True
    return ("name" in part and not _ARGUMENT_KEYS.isdisjoint(part)) or any(
        value and _is_about_tools(key) and (isinstance(value, dict | list) or words_of(key) in _NAME_KEYS)
        for key, value in part.items()
    )


def _calls_in(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict) and _is_call(value):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _calls_in(item)


def foreign_calls(message: Any) -> list[dict[str, Any]]:
    """The parts of a message that look like calls, going by their keys and types, whoever the vendor is."""
    if not isinstance(message, dict) or message.get("role") in ("system", "developer", "user", "tool"):
        return []
    # Beside `tool_calls`, an object of metadata often repeats them.
    repeats = [key for key, value in message.items() if isinstance(value, dict) and "tool_calls" in value]
    skipped = {"tool_calls", "usage", *(repeats if message.get("tool_calls") else ())}
    return list(_calls_in({key: value for key, value in message.items() if key not in skipped}))


def tools_named(part: Any) -> set[str]:
    if isinstance(part, list):
        return {name for item in part for name in tools_named(item)}
    if not isinstance(part, dict):
        return set()
    own = {value for key, value in part.items() if isinstance(value, str) and words_of(key) in _NAME_KEYS}
    return own or tools_named(list(part.values()))


class TraceCheck(InstantCheck):
    """A check that reads the calls, and not the answer."""

    logic = 2
    reads_text = False


class ToolCall(NamedTuple):
    name: str
    known_arguments: dict[str, Any] | None  # None if the trace does not say
    result: Any
    failed: bool
    step: int  # calls with one step were issued together, so neither saw the other's result
    turn: int | None  # its place in `turns_of`, from 1

    @property
    def arguments(self) -> dict[str, Any]:
        if self.known_arguments is None:
            raise Undecided(f"the trace does not say what {self.name} was called with; list that under `arguments`")
        return self.known_arguments

    def __str__(self) -> str:
        return f"{self.name}({quote(self.known_arguments, 120)})" if self.known_arguments else f"{self.name}()"


def _decoded(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError, SyntaxError, TypeError, MemoryError):
            # Python tools often hand the model `str(result)`.
            return parse_json(json.dumps(literal_eval(value)) if value.startswith(("{'", "[{'")) else value)
    return value


def _foreign(part: dict[str, Any]) -> Unreadable:
    return Unreadable(
        f"`messages` holds a call that is not in OpenAI's chat form; list every call in `trace`: {quote(part)}"
    )


def _argument_keys(entry: dict[str, Any]) -> list[str]:
    keys = ["arguments"] if entry.get("arguments") else entry
    return [key for key in keys if _ARGUMENT_KEY.fullmatch(" ".join(words_of(key)))]


def _arguments(entry: dict[str, Any], place: int, lists_arguments: bool) -> dict[str, Any] | None:
    """A call that lists none has none only if others in its trace list theirs, and no other field may hold them."""
    if keys := _argument_keys(entry):
        parts = [_decoded(entry[key] or {}) for key in keys]
        if odd := [part for part in parts if not isinstance(part, dict)]:
            raise Unreadable(
                f"the arguments of tool call {place} ({entry['name']}) are no JSON object: {quote(odd[0])}"
            )
        return {name: value for part in parts for name, value in part.items()}
    others = (value for key, value in entry.items() if key not in _RESULT_KEYS)
    return {} if lists_arguments and not any(isinstance(_decoded(value), dict | list) for value in others) else None


def _call(entry: Any, place: int, lists_arguments: bool) -> ToolCall:
    if not isinstance(entry, dict) or not isinstance(entry.get("name"), str) or not entry["name"]:
        raise Unreadable(f"tool call {place} has no `name`: {quote(entry)}")
    arguments = _arguments(entry, place, lists_arguments)
    result = _decoded(next((entry[key] for key in _RESULT_KEYS if entry.get(key) is not None), None))
    failed = reports_failure({key: entry[key] for key in entry.keys() - _RESULT_KEYS}) or reports_failure(result)
    step, turn = (entry[key] if type(entry.get(key)) is int else None for key in ("step", "turn"))
    # Without steps, each call has one of its own, below any that a trace may give.
    return ToolCall(entry["name"], arguments, result, failed, -place if step is None else step, turn)


def _requests(message: dict[str, Any]) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each call's id, and its name and arguments."""
    if foreign := foreign_calls(message):
        raise _foreign(foreign[0])
    if not isinstance(calls := message.get("tool_calls"), list | None):
        raise Unreadable("`messages` must be in OpenAI's chat form, with calls in a list under `tool_calls`")
    for call in calls or ():
        function = call.get("function", call) if isinstance(call, dict) else None
        if not isinstance(function, dict):
            raise Unreadable(f"`tool_calls` holds {quote(call)}, which is no call")
        yield call.get("id"), dict(function)


def _trace_of_messages(messages: Any) -> list[dict[str, Any]]:
    if not isinstance(messages, list) or not all(isinstance(item, dict) and "role" in item for item in messages):
        raise Unreadable("`messages` must be a list of objects that each have a `role`")
    if not any(message["role"] == "assistant" for message in messages):
        raise Unreadable("`messages` holds nothing from the assistant")
    trace: list[dict[str, Any]] = []
    # Real logs use an id more than once, so a result answers the first open call of the latest message.
    waiting: list[tuple[Any, dict[str, Any]]] = []
    turn, unanswered = 0, False
    for step, message in enumerate(messages):
        if message["role"] == "user":
            unanswered = True
            continue
        turn, unanswered = turn + unanswered, False
        if message["role"] == "tool":
            wanted = message.get("tool_call_id")
            place = next((place for place, (id_, _) in enumerate(waiting) if wanted in (id_, None) or not id_), None)
            if place is None:
                raise Unreadable(f"message {step + 1} is the result of a call that `messages` does not hold")
            call = waiting.pop(place)[1]
            call["result"] = text_of(message) or message.get("content")
            if reports_failure(message):
                call["error"] = True
        elif requests := list(_requests(message)):
            waiting = [(id_, call | {"step": step, "turn": turn or None}) for id_, call in requests] + waiting
            trace += [call for _, call in waiting[: len(requests)]]
    return trace


def trace_of(output: Mapping[str, Any]) -> list[Any]:
    if "trace" not in output and "messages" not in output:
        raise Unreadable("the output has neither `trace` nor `messages`; return a `trace`, even an empty one")
    trace = output["trace"] if "trace" in output else _trace_of_messages(output["messages"])
    if trace is None:
        raise Unreadable("a turn has no readable `trace` or `messages`; return a `trace` each time, even an empty one")
    if not isinstance(trace, list):
        raise Unreadable(f"`trace` must be a list of {{name, arguments, result}}, not {quote(trace)}")
    return trace


@once_per_output
def calls_of(output: Output) -> list[ToolCall]:
    trace = trace_of(output)
    lists_arguments = any(isinstance(entry, dict) and _argument_keys(entry) for entry in trace)
    return [_call(entry, place, lists_arguments) for place, entry in enumerate(trace, start=1)]


def has_trace(output: Output) -> bool:
    """Also if only some turns have one, or it is unreadable."""
    if output.get("trace") is not None or ("messages" in output and "trace" not in output):
        return True
    return any(has_trace(Output(turn)) for turn in as_list(output.get("turns")) if isinstance(turn, dict))


@once_per_output
def all_attempted(output: Output) -> list[ToolCall]:
    """For prohibitions: also the calls that a system reports beside the trace, such as those that evreg did not see."""
    calls = list(calls_of(output))
    if "reported_trace" in output:
        calls += calls_of(Output({"trace": output["reported_trace"]}))
    if "trace" in output and "messages" in output:
        with suppress(Unreadable):
            calls += calls_of(Output({"messages": output["messages"]}))
        # Calls in another form do no harm if the trace has them too.
        traced = {call.name for call in calls}
        for part in (part for message in as_list(output["messages"]) for part in foreign_calls(message)):
            if not traced or tools_named(part) - traced:
                raise _foreign(part)
    return calls
