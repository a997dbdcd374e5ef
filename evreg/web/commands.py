"""`evreg report` and `evreg view`."""

import secrets
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evreg.console import options as o
from evreg.console.commands import EVERY_DAY, command
from evreg.console.output import complain, emit, say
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
    model_hashes: o.ModelHash = (),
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
        model_hashes=model_hashes,
        reveal=reveal,
        offline=offline,
    )
    for note in written.notes:
        complain(note)
    emit(written, as_json, lambda result: printable(result.path))


@command(EVERY_DAY)
def view_command(
    port: Annotated[
        int, Option(min=0, max=65535, metavar="N", help="The port on 127.0.0.1.", show_default="any free one")
    ] = 0,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the address.")] = False,
    traffic: Annotated[
        Path | None, Option(metavar="LOG", exists=True, dir_okay=False, help="Offer a sample of this log to label.")
    ] = None,
    fields: o.LogFields = (),
    reveal: o.Reveal = False,
    offline: o.Offline = False,
) -> None:
    """Look at results and label outputs in a browser. It serves this machine only, until Ctrl-C.

    Example: evreg view --traffic logs/today.jsonl
    """
    from evreg.web.server import serve
    from evreg.web.viewer import Viewer

    def announce(address: str) -> None:
        say(address)
        if not no_browser:
            # A browser that runs in the terminal would hold up the server that it is waiting for.
            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()

    viewer = Viewer(Path.cwd(), secrets.token_urlsafe(24), reveal, offline, traffic, o.pairs("--field", fields))
    for note in viewer.catch_up():
        complain(note)
    with suppress(KeyboardInterrupt):
        serve(viewer, port, announce)
