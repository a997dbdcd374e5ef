"""`evreg log` and `evreg show`."""

from functools import partial
from typing import Annotated

from typer import Argument, Option

from evreg.console import options as o
from evreg.console.commands import EVERY_DAY, command
from evreg.console.output import emit
from evreg.features.history.log import log
from evreg.features.history.metric_view import render_history
from evreg.features.history.run_view import render_detail, render_log
from evreg.features.history.series import MOST_COMMITS, metric_history
from evreg.features.history.show import show

_SCREENFUL = 30


@command(EVERY_DAY)
def log_command(
    revision: Annotated[
        str | None, Argument(help="Only the runs of this revision's inputs; with --metric, the branch to follow.")
    ] = None,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="Follow this metric and its thresholds along the branch.")
    ] = None,
    suite: o.Suite = None,
    limit: Annotated[
        int | None,
        Option(
            min=1,
            metavar="N",
            help=f"At most so many runs; with --metric, so many commits ({MOST_COMMITS} unless given).",
            show_default="30, or all with --json",
        ),
    ] = None,
    everything: o.Everything = False,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """List recorded runs, or one metric's history, newest first.

    Example: evreg log main --metric grounded
    """
    if metric:
        commits = limit or (None if everything else MOST_COMMITS)
        history = metric_history(metric, revision or "HEAD", suite=suite, limit=commits, offline=offline)
        emit(history, as_json, render_history)
    else:
        most = limit or (None if everything or as_json else _SCREENFUL)
        emit(log(revision, suite=suite, limit=most, offline=offline), as_json, render_log)


@command(EVERY_DAY)
def show_command(
    run: Annotated[
        str, Argument(help="A revision, for the run that counts, or the id of a run or an approval.")
    ] = "HEAD",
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
