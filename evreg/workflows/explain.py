"""A verdict as text, for a test's failure message."""

from evreg.models.verdict import GateResult
from evreg.render.text import unstyled
from evreg.render.verdict import render_verdict


def explain(result: GateResult) -> str:
    """What `evreg gate` prints, without its colours."""
    return unstyled(render_verdict(result))
