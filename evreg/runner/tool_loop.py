"""A chat model calling fake tools until it answers."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from evreg.models.base import text_or_json
from evreg.models.outcomes import Failure
from evreg.systems.calls import Call, combined
from evreg.systems.dialogue import Message
from evreg.systems.fake_tools import Backend

MAX_STEPS = 20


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


async def run_tool_loop(
    call_model: Callable[[dict[str, Any]], Awaitable[Call]], request: Mapping[str, Any], backend: Backend
) -> Call:
    from evreg.systems.chat_prompt import opening_messages  # brings Jinja2, which other systems do without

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
