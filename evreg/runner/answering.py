"""Putting one case to the system."""

from collections.abc import Iterable
from typing import Any

from evreg.models.suite import Case
from evreg.project.resources import located_at
from evreg.runner.conversation import Request, play
from evreg.runner.tool_loop import run_tool_loop
from evreg.systems.caller import Call, Caller
from evreg.systems.dialogue import opening, script_of
from evreg.systems.fake_tools import BACKEND, Backend
from evreg.systems.tool_script import read_script


def _script(caller: Caller, case: Case) -> list[dict[str, Any]] | None:
    """The case's fake tools, if this system can be given them. Any other gets `tools` as it is written."""
    if "tools" not in case.stimulus or not (caller.spec.chat or getattr(caller.system, "takes_tools", False)):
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


async def answer(caller: Caller, case: Case, stimulus: dict[str, Any], repeat: int) -> Call:
    """The system gets the id and the stimulus, never the answer key or labels."""
    script = _script(caller, case)

    async def ask(request: Request, earlier: list[Any]) -> Call:
        if script is None:
            return await caller.call(request, repeat)
        backend = Backend(script, earlier)
        request = request | {"tools": backend.specs}
        if caller.spec.chat:
            return await run_tool_loop(caller, {"messages": opening(request)} | request, backend, repeat)
        return await caller.call(request | {BACKEND: {"script": script, "earlier": earlier}}, repeat)

    request = {"id": case.id, **stimulus}
    # A replayed row is a whole conversation already.
    if "turns" in stimulus and not caller.spec.replay:
        with located_at(case.where):
            return await play(request, ask)
    return await ask(request, [])
