from typing import Annotated

from typer import Argument, Option

from evreg.console import options as o
from evreg.console.output import REVIEW, emit_runs, progress_bar
from evreg.workflows.measuring import RunOptions
from evreg.workflows.rescore import rescore

PANEL = REVIEW


def command(
    revision: Annotated[str, Argument(help="The revision or run whose stored outputs to grade.")],
    suites: o.Suites = None,
    suite_from: o.SuiteFrom = None,
    holdout: o.Holdout = False,
    if_needed: Annotated[
        bool, Option("--if-needed", help="Only what the gate needs, policies' anchors included.")
    ] = False,
    resume: o.Resume = False,
    budget: o.Budget = None,
    concurrency: o.Concurrency = None,
    no_cache: o.NoCache = False,
    key: o.Key = None,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """Grade a revision's stored outputs with the work tree's checks, without calling the system.

    Example: evreg rescore main
    """
    with progress_bar() as progress:
        conditions = RunOptions(
            concurrency=concurrency, budget=budget, no_cache=no_cache, resume=resume, key=key, progress=progress
        )
        result = rescore(
            revision,
            suites=suites or (),
            suite_from=suite_from,
            holdout=holdout,
            if_needed=if_needed,
            conditions=conditions,
            offline=offline,
        )
    emit_runs(result, as_json)
