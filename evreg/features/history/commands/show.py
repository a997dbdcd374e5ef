from functools import partial
from typing import Annotated

from typer import Argument, Option

from evreg.console import options as o
from evreg.console.output import EVERY_DAY, emit
from evreg.features.history.show import show
from evreg.render.runs import render_detail

PANEL = EVERY_DAY


def command(
    run: Annotated[str, Argument(help="A run id, or a revision for the run that counts.")] = "HEAD",
    case: Annotated[str | None, Option(metavar="ID", help="This case's input, output and checks.")] = None,
    suite: o.Suite = None,
    holdout: o.Holdout = False,
    reveal: o.Reveal = False,
    everything: o.Everything = False,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """Explain a run: its origin, metrics, slices and failed cases.

    Example: evreg show main --suite support --case refund-window
    """
    detail = show(run, suite=suite, case=case, holdout=holdout, reveal=reveal, offline=offline)
    emit(detail, as_json, partial(render_detail, everything=everything))
