from typing import Annotated

from typer import Option

from evreg.console import options as o
from evreg.console.output import SHARING, emit
from evreg.render.sharing import render_pull
from evreg.workflows.push import pull

PANEL = SHARING


def command(
    evidence: Annotated[bool, Option("--evidence", help="Also fetch every run's outputs.")] = False,
    accept_rewrite: Annotated[
        bool, Option("--accept-rewrite", help="Take a rewound or rewritten ledger as it now is.")
    ] = False,
    as_json: o.Json = False,
) -> None:
    """Fetch the whole ledger, for use offline. Other commands fetch what they need by themselves.

    Example: evreg pull --evidence
    """
    emit(pull(evidence=evidence, accept_rewrite=accept_rewrite), as_json, render_pull)
