"""Putting one case to the system: a single request, a conversation of `turns`, or a loop over fake tools."""

import secrets
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from evreg.checks.base import Unreadable
from evreg.models.base import as_list, text_or_json
from evreg.models.outcomes import Failure
from evreg.models.suite import Case
from evreg.project.resources import located_at
from evreg.systems.caller import Caller
from evreg.systems.calls import Call, combined
from evreg.systems.chat_prompt import opening_messages
from evreg.systems.dialogue import NATIVE, TURN_COUNT, Message, is_played, script_of, text_of, turn_count
from evreg.systems.fake_tools import BACKEND, Backend
from evreg.systems.tool_script import read_script

MAX_STEPS = 20
Request = dict[str, Any]
# Puts one request to the system, given the tool calls of earlier turns.
Ask = Callable[[Request, list[Any]], Awaitable[Call]]


def _own_messages(output: Mapping[str, Any]) -> list[Message] | None:
    """A system may return the whole transcript, or only what it added after the user spoke."""
    messages = output.get("messages")
    if not isinstance(messages, list) or not all(isinstance(item, dict) and "role" in item for item in messages):
        return None
    return messages[
        max((position + 1 for position, item in enumerate(messages) if item["role"] == "user"), default=0) :
    ]


class _Conversation:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.turns: list[dict[str, Any]] = []
        self.trace: list[Any] = []
        self.traced = True
        self.last: dict[str, Any] = {}
        self.memory: dict[str, Any] = {}

    def add(self, call: Call) -> None:
        assert call.output is not None
        self.last = call.output
        asked = {"input": text_of(self.messages[-1]), "at": len(self.messages) - 1, "latency_ms": call.latency_ms}
        turn = call.output | asked
        own = _own_messages(turn)
        if own is not None:
            turn["messages"] = own
        self.messages += own or []
        if self.messages[-1]["role"] != "assistant" or text_of(self.messages[-1]) != turn["text"]:
            self.messages.append({"role": "assistant", "content": turn["text"]})
        self.turns.append(turn)
        if (state := turn.get("reported_state", turn.get("state"))) is not None:
            self.memory = {"state": state}
        from evreg.checks.agents.traces import trace_of  # on use, since most runs have no conversation

        try:
            self.trace += [self._numbered(entry) for entry in trace_of(turn)]
        except Unreadable:
            self.traced = False

    def _numbered(self, entry: Any) -> Any:
        return entry | {"turn": len(self.turns)} if isinstance(entry, dict) else entry

    def output(self) -> dict[str, Any]:
        # A null trace says that it is unknown; without it, `messages` would pass for a record of no calls.
        whole = self.last | {
            "messages": self.messages,
            "turns": self.turns,
            "trace": self.trace if self.traced else None,
        }
        if reported := [turn["reported_trace"] for turn in self.turns if "reported_trace" in turn]:
            whole["reported_trace"] = [entry for trace in reported for entry in as_list(trace)]
        return whole | ({} if "state" in whole else self.memory)


async def _play(request: Request, ask: Ask) -> Call:
    """Each request holds the conversation so far, and none of the turns to come."""
    script, conversation, calls = script_of(request), _Conversation(), []
    # For servers that keep sessions: no two repeats or runs share one.
    request = request | {"conversation": secrets.token_hex(16)}
    for position, message in enumerate(script):
        conversation.messages.append(message)
        if not is_played(script, position):
            continue
        said = [*(turn["input"] for turn in conversation.turns), text_of(message)]
        now = {"input": said[-1], "turn": len(said), "turns": said, "messages": list(conversation.messages)}
        calls.append(call := await ask(request | now | conversation.memory, conversation.trace))
        if call.output is not None:
            conversation.add(call)
        if call.error:
            return combined(calls, conversation.output(), call.error, f"turn {len(said)}")
    return combined(calls, conversation.output())


def _step(reply: Mapping[str, Any], backend: Backend, step: int) -> list[Message]:
    """The model's message with its calls, then their results."""
    requests, results = [], []
    for call in reply["tool_calls"]:
        entry = backend.answer(call["name"], call["arguments"])
        entry["step"] = step
        function = {"name": call["name"], "arguments": text_or_json(call["arguments"])}
        requests.append({"id": call["id"], "type": "function", "function": function})
        results.append({"role": "tool", "tool_call_id": call["id"], "content": text_or_json(entry["result"])})
    return [{"role": "assistant", "content": reply["text"] or None, "tool_calls": requests}, *results]


async def _tool_loop(call_model: Callable[[Request], Awaitable[Call]], request: Request, backend: Backend) -> Call:
    """A chat model calls fake tools until it answers."""
    messages, calls = opening_messages(request), list[Call]()
    for step in range(1, MAX_STEPS + 1):
        calls.append(call := await call_model({**request, "messages": messages, "tool_specs": backend.specs}))
        if call.output is None:
            return combined(calls, backend.with_trace({"messages": messages}), call.error, f"step {step}")
        if not call.output.get("tool_calls"):
            messages = [*messages, {"role": "assistant", "content": call.output["text"]}]
            return combined(calls, backend.with_trace(call.output | {"messages": messages}))
        messages = [*messages, *_step(call.output, backend, step)]
    endless = Failure(kind="tool_loop", message="the model is still calling tools, and has given no answer")
    return combined(calls, backend.with_trace({"messages": messages}), endless, f"step {MAX_STEPS}")


def _script(caller: Caller, case: Case) -> list[dict[str, Any]] | None:
    """The case's fake tools, if this system can be given them. Any other gets `tools` as it is written."""
    if "tools" not in case.stimulus or not caller.system.takes_tools:
        return None
    with located_at(case.where):
        return read_script(case.stimulus["tools"])


def require_playable(caller: Caller, cases: Iterable[Case]) -> None:
    """Fail on a faulty script before any case is paid for."""
    for case in cases:
        _script(caller, case)
        if "turns" in case.stimulus and not caller.spec.replay:
            with located_at(case.where):
                script_of(case.stimulus)


async def answer(caller: Caller, case: Case, stimulus: Mapping[str, Any], repeat: int) -> Call:
    """The system gets the id and the stimulus, never the answer key or labels."""
    request = {"id": case.id, **stimulus}
    if not (caller.spec.chat or "tools" in stimulus or "turns" in stimulus):
        return await caller.call(request, repeat)
    script = _script(caller, case)
    # The model's turns as its provider gave them, by their position among the messages. They are never stored.
    native_turns: dict[int, Any] = {}

    async def call_model(request: Request) -> Call:
        turns = {TURN_COUNT: turn_count(stimulus)} if "turns" in stimulus else {}
        call = await caller.call(request | turns | {NATIVE: native_turns}, repeat)
        if call.output is not None:
            native_turns[len(request.get("messages", ()))] = call.output.pop(NATIVE, None)
        return call

    async def ask(request: Request, earlier: list[Any]) -> Call:
        if script is None:
            return await (call_model(request) if caller.spec.chat else caller.call(request, repeat))
        backend = Backend(script, earlier)
        request = request | {"tools": backend.specs}
        if caller.spec.chat:
            return await _tool_loop(call_model, request, backend)
        return await caller.call(request | {BACKEND: {"script": script, "earlier": earlier}}, repeat)

    # A replayed row is a whole conversation already.
    if "turns" in stimulus and not caller.spec.replay:
        with located_at(case.where):
            return await _play(request, ask)
    return await ask(request, [])
