"""Putting outputs to checks as a run does, without the cost of a repository."""

from types import SimpleNamespace

import pytest

from evreg.project.instruments import load_check
from evreg.runner.scoring import score
from evreg.systems.outputs import to_output
from evreg.systems.secrets import Redactor

_CONTEXT = SimpleNamespace(redactor=Redactor([], {}), advisory=())


def loaded(check):
    return load_check({"type": check} if isinstance(check, str) else check, None, "suite.yaml")


def applies(check, **case):
    return loaded(check).check.covers({"id": "c", "input": "question", **case})


def graded(check, output, **case):
    """The score and the message of an instant check."""
    check, case = loaded(check), {"id": "c", "input": "question", **case}
    assert check.check.covers(case)
    output = to_output(output if isinstance(output, str) or "messages" in output else {"text": "Done."} | output)
    # An instant check waits for nothing, so it needs no event loop.
    with pytest.raises(StopIteration) as finished:
        score([check], case, output, _CONTEXT, {}).send(None)
    done = finished.value.value[check.name]
    return done["score"], done.get("message", "")


def scored(check, output, **case):
    return graded(check, output, **case)[0]


def call(name, result="ok", **arguments):
    return {"name": name, "arguments": arguments, "result": result}


def values(run, *names):
    return {name: run["metrics"][name]["value"] for name in names}
