"""Putting one case to the system."""

from collections.abc import Iterable
from typing import Any

from evreg.models.suite import Case
from evreg.project.resources import located_at
from evreg.runner.conversation import Request, play
from evreg.runner.tool_loop import run_tool_loop
from evreg.systems.caller import Caller, CostLog
from evreg.systems.calls import Call
from evreg.systems.dialogue import NATIVE, TURN_COUNT, script_of, turn_count
from evreg.systems.fake_tools import BACKEND, Backend
from evreg.systems.tool_script import read_script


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


async def answer(caller: Caller, case: Case, stimulus: dict[str, Any], repeat: int, log: CostLog | None = None) -> Call:
    """The system gets the id and the stimulus, never the answer key or labels."""
    request = {"id": case.id, **stimulus}
    if not (caller.spec.chat or "tools" in stimulus or "turns" in stimulus):
        return await caller.call(request, repeat, log=log)
    script = _script(caller, case)
    # The model's turns as its provider gave them, by their position among the messages. They are never stored.
    native_turns: dict[int, Any] = {}

    async def call_model(request: Request) -> Call:
        turns = {TURN_COUNT: turn_count(stimulus)} if "turns" in stimulus else {}
        call = await caller.call(request | turns | {NATIVE: native_turns}, repeat, log=log)
        if call.output is not None:
            native_turns[len(request.get("messages", ()))] = call.output.pop(NATIVE, None)
        return call

    async def ask(request: Request, earlier: list[Any]) -> Call:
        if script is None:
            return await (call_model(request) if caller.spec.chat else caller.call(request, repeat, log=log))
        backend = Backend(script, earlier)
        request = request | {"tools": backend.specs}
        if caller.spec.chat:
            return await run_tool_loop(call_model, request, backend)
        return await caller.call(request | {BACKEND: {"script": script, "earlier": earlier}}, repeat, log=log)

    # A replayed row is a whole conversation already.
    if "turns" in stimulus and not caller.spec.replay:
        with located_at(case.where):
            return await play(request, ask)
    return await ask(request, [])
