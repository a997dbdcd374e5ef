"""Playing a case's `turns` in order."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from uuid import uuid4

from evreg.checks.base import Unreadable
from evreg.models.base import as_list
from evreg.systems.calls import Call, combined
from evreg.systems.dialogue import Message, is_played, script_of, text_of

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


async def play(request: Request, ask: Ask) -> Call:
    """Each request holds the conversation so far, and none of the turns to come."""
    script, conversation, calls = script_of(request), _Conversation(), []
    # For servers that keep sessions: no two repeats or runs share one.
    request = request | {"conversation": uuid4().hex}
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
