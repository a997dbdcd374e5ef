"""Putting cases to a system as a run does, without the cost of a repository."""

from pathlib import Path

from evreg.models.config import SystemSpec
from evreg.models.suite import Case
from evreg.runner.answering import answer
from evreg.runner.pool import Pool
from evreg.systems.base import Checkout
from evreg.systems.caller import create_system
from evreg.systems.secrets import Redactor


def ask_each(settings, stimuli, *, root=Path(), pool=None):
    """The `Call` for each stimulus, in order."""
    spec, pool, calls = SystemSpec.model_validate(settings), pool or Pool(), {}
    checkout = Checkout(root.resolve(), root.resolve())

    async def ask_all():
        async with pool.context(checkout, Redactor([spec], checkout.env)) as run_context:
            caller = await run_context.caller(spec, system=create_system(spec, checkout))

            async def ask_one(n):
                calls[n] = await answer(caller, Case(f"c{n}", "", "", {}, (), stimuli[n]), stimuli[n], 0)

            await pool.each(range(len(stimuli)), ask_one, width=spec.concurrency)

    pool.run(ask_all())
    return [calls[n] for n in sorted(calls)]


def ask(settings, root=Path(), **stimulus):
    return ask_each(settings, [stimulus or {"input": "question"}], root=root)[0]


def dicts_in(value):
    """Every dict inside a JSON value."""
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [value] * isinstance(value, dict) + [found for item in inner for found in dicts_in(item)]
