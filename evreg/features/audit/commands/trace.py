from functools import partial
from typing import Annotated

from typer import Argument, Exit, Option

from evreg.console import options as o
from evreg.console.output import SHARING, emit
from evreg.features.audit.cards.trace import trace
from evreg.features.audit.cards.view import render_trace

PANEL = SHARING


def command(
    target: Annotated[
        str, Argument(metavar="FILE_OR_CITATION", help="A rendered card, or a citation such as evreg:3f9a1c2b/correct.")
    ],
    everything: Annotated[bool, Option("--all", help="Also print every case, rubric, prompt and policy.")] = False,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """Prove where a card's numbers came from, by working them out again. Exits 1 on any mismatch.

    Example: evreg trace reports/model-card.md
    """
    result = trace(target, every_case=everything, offline=offline)
    emit(result, as_json, partial(render_trace, everything=everything))
    raise Exit(0 if result.verified else 1)
