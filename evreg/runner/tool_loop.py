"""A chat model calling fake tools until it answers."""

import json
from collections.abc import Mapping
from typing import Any

from evreg.models.outcomes import Failure
from evreg.runner.tally import tally
from evreg.systems.caller import Call, Caller
from evreg.systems.dialogue import Message
from evreg.systems.fake_tools import Backend

MAX_STEPS = 20


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _step(reply: Mapping[str, Any], backend: Backend, step: int) -> list[Message]:
    """The model's message with its calls, then their results."""
    requests, results = [], []
    for call in reply["tool_calls"]:
        entry = backend.answer(call["name"], call["arguments"])
        entry["step"] = step
        function = {"name": call["name"], "arguments": _as_text(call["arguments"])}
        requests.append({"id": call["id"], "type": "function", "function": function})
        results.append({"role": "tool", "tool_call_id": call["id"], "content": _as_text(entry["result"])})
    return [{"role": "assistant", "content": reply["text"] or None, "tool_calls": requests}, *results]


async def run_tool_loop(caller: Caller, request: Mapping[str, Any], backend: Backend, repeat: int) -> Call:
    messages: list[Message] = list(request["messages"])
    calls: list[Call] = []
    limit = MAX_STEPS
    for step in range(1, limit + 1):
        calls.append(call := await caller.call({**request, "messages": messages, "tool_specs": backend.specs}, repeat))
        if call.output is None:
            return tally(calls, backend.witnessed({"messages": messages}), call.error, f"step {step}")
        if not call.output.get("tool_calls"):
            reply = {key: value for key, value in call.output.items() if key != "tool_calls"}
            messages = [*messages, {"role": "assistant", "content": reply["text"]}]
            return tally(calls, backend.witnessed(reply | {"messages": messages}))
        messages = [*messages, *_step(call.output, backend, step)]
    endless = Failure(kind="tool_loop", message="the model is still calling tools, and has given no answer")
    return tally(calls, backend.witnessed({"messages": messages}), endless, f"step {limit}")
