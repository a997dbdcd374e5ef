from typing import Annotated

from typer import Argument, Option

from evreg.api.log import log
from evreg.cli import options as o
from evreg.cli.output import EVERY_DAY, emit
from evreg.reports.runs import render_log

PANEL = EVERY_DAY
_SCREENFUL = 30


def command(
    revision: Annotated[str | None, Argument(help="Only the runs of this revision's inputs.")] = None,
    suite: o.Suite = None,
    limit: Annotated[
        int | None, Option(min=1, help="At most so many runs.", show_default="30, or all with --json")
    ] = None,
    everything: o.Everything = False,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """List recorded runs, newest first.

    Example: evreg log main --suite support
    """
    most = limit or (None if everything or as_json else _SCREENFUL)
    emit(log(revision, suite=suite, limit=most, offline=offline), as_json, render_log)
