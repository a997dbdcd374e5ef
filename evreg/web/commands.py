"""`evreg report` and `evreg view`."""

import secrets
import threading
import webbrowser
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from evreg.console import options as o
from evreg.console.commands import EVERY_DAY, command
from evreg.console.output import complain, say
from evreg.errors import UsageError
from evreg.features.history.series import MOST_COMMITS
from evreg.web.pages import comparison_page, history_page, latest_work, run_page, with_link_targets
from evreg.workflows.outputs import Written, default_path, shown_path, writing
from evreg.workflows.session import Session

_LATEST = "HEAD, against the default branch if it differs"
_WHOLE_HISTORY = f"Search the whole history, not just its newest {MOST_COMMITS} commits."


@command(EVERY_DAY, lambda written: [written.path])
def report(
    candidate: Annotated[str | None, o.argument("A revision, a run id or 'workspace'.", unset=_LATEST)] = None,
    baseline: Annotated[str | None, o.argument("A revision or a run id to compare it with.")] = None,
    history: Annotated[bool, o.flag("Chart every check along the branch instead.")] = False,
    metric: Annotated[Sequence[str], o.option("NAME", "Chart this metric's history; may be repeated.")] = (),
    every_commit: Annotated[bool, o.flag(_WHOLE_HISTORY, "--all")] = False,
    output: Annotated[
        Path | None, o.option("FILE", "Where to write.", "--output", "-o", unset="reports/out/report.html")
    ] = None,
    suite: o.Suite = None,
    stage: o.Stage = "merge",
    model_hashes: o.ModelHash = (),
    reveal: o.Reveal = False,
    offline: o.Offline = False,
) -> Written:
    """Write one self-contained HTML page for a run, a comparison or a history, and print its path.

    Example: evreg report HEAD main -o report.html
    """
    session = Session(fetch=not offline)
    if history or metric:
        if baseline:
            raise UsageError("a history follows one branch", fix=f"Try: evreg report {candidate} --history")
        limit = None if every_commit else MOST_COMMITS
        page = with_link_targets(session, history_page(session, candidate or "HEAD", metric, suite, limit))
    else:
        candidate, baseline = (candidate, baseline) if candidate else latest_work(session, suite)
        if baseline:
            page = comparison_page(session, candidate, baseline, suite, reveal, stage, model_hashes)
        else:
            page = run_page(session, candidate, suite, reveal)
    path = session.cwd / output if output else default_path(session, "report.html")
    with writing(session, path) as staged:
        staged.write_bytes(page.render().encode())
    sides = (side for shown in page.views for side in shown.sides if side.withheld)
    withheld = (f"{side.stored.record.label} has scores only: {side.withheld}" for side in sides)
    notes, runs = list(dict.fromkeys([*page.notes, *withheld])), list(dict.fromkeys(run.id for run in page.runs))
    for note in notes:
        complain(note)
    return Written(path=shown_path(session, path), format="html", runs=runs, notes=notes)


@command(EVERY_DAY)
def view(
    port: Annotated[int, o.option("N", "The port on 127.0.0.1.", min=0, max=65535, unset="any free one")] = 0,
    no_browser: Annotated[bool, o.flag("Only print the address.")] = False,
    traffic: Annotated[
        Path | None, o.option("LOG", "Offer a sample of this log to label.", exists=True, dir_okay=False)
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
