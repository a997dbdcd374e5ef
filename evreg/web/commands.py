"""`evreg report` and `evreg view`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evreg.console import options as o
from evreg.console.commands import EVERY_DAY, command
from evreg.console.output import complain, emit
from evreg.features.history.series import MOST_COMMITS
from evreg.render.escape import printable
from evreg.web.report import report


@command(EVERY_DAY)
def report_command(
    candidate: Annotated[
        str | None,
        Argument(
            help="A revision, a run id or 'workspace'.", show_default="HEAD, against the default branch if it differs"
        ),
    ] = None,
    baseline: Annotated[str | None, Argument(help="A revision or a run id to compare it with.")] = None,
    history: Annotated[bool, Option("--history", help="Chart every check along the branch instead.")] = False,
    metrics: Annotated[
        list[str] | None, Option("--metric", metavar="NAME", help="Chart this metric's history; may be repeated.")
    ] = None,
    every_commit: Annotated[
        bool, Option("--all", help=f"Search the whole history, not just its newest {MOST_COMMITS} commits.")
    ] = False,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="Where to write.", show_default="reports/out/report.html"),
    ] = None,
    suite: o.Suite = None,
    stage: o.Stage = "merge",
    model_hashes: o.ModelHashes = None,
    reveal: o.Reveal = False,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """Write one self-contained HTML page for a run, a comparison or a history, and print its path.

    Example: evreg report HEAD main -o report.html
    """
    written = report(
        candidate,
        baseline,
        history=history,
        metrics=metrics or (),
        limit=None if every_commit else MOST_COMMITS,
        output=output,
        suite=suite,
        stage=stage,
        model_hashes=model_hashes or (),
        reveal=reveal,
        offline=offline,
    )
    for note in written.notes:
        complain(note)
    emit(written, as_json, lambda result: printable(result.path))
