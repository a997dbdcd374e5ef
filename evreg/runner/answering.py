"""Putting one case to the system."""

from typing import Any

from evreg.models.suite import Case
from evreg.systems.caller import Call, Caller


async def answer(caller: Caller, case: Case, stimulus: dict[str, Any], repeat: int) -> Call:
    """The system gets the id and the stimulus, never the answer key or labels."""
    return await caller.call({"id": case.id, **stimulus}, repeat)
