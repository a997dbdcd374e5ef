"""`evreg run` and `evreg rescore`."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evreg.console import options as o
from evreg.console.commands import EVERY_DAY, REVIEW, command
from evreg.console.output import emit, emit_runs, progress_bar
from evreg.errors import UsageError
from evreg.workflows.options import RunOptions
from evreg.workflows.run import RunRequest, plan_request, run_with


def _shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if match := re.fullmatch(r"(\d+)/(\d+)", text):
        return int(match[1]), int(match[2])
    raise UsageError(f"--shard {text} is not a part of a whole", fix="Write it like --shard 1/4")


@command(EVERY_DAY)
def run_command(
    suites: Annotated[list[str] | None, Argument(help="Suites to run.", show_default="all")] = None,
    at: Annotated[str | None, Option(metavar="REV", help="Run this commit, in a temporary checkout.")] = None,
    suite_from: o.SuiteFrom = None,
    if_needed: Annotated[bool, Option("--if-needed", help="Reuse a healthy run of the same inputs.")] = False,
    retry_errors: Annotated[
        bool, Option("--retry-errors", help="Redo only the errors of the run that counts.")
    ] = False,
    where: o.Where = None,
    limit: Annotated[
        int | None, Option(min=1, metavar="N", help="Only so many cases of each suite; a partial run.")
    ] = None,
    holdout: o.Holdout = False,
    shard: Annotated[str | None, Option(metavar="I/N", help="Run part I of N, counting from 1.")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Call the system on this Dask cluster.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Count calls and estimate cost; call nothing.")] = False,
    metrics: Annotated[
        Path | None, Option(metavar="FILE", help="Write each suite's metrics as JSON, for `dvc metrics`.")
    ] = None,
    resume: o.Resume = False,
    budget: o.Budget = None,
    concurrency: o.Concurrency = None,
    no_cache: o.NoCache = False,
    environment: o.Environment = None,
    key: o.Key = None,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """Run suites and record the results.

    Example: evreg run support --if-needed
    """
    with progress_bar() as progress:
        options = RunRequest(
            at=at,
            suite_from=suite_from,
            if_needed=if_needed,
            retry_errors=retry_errors,
            where=o.filters(where),
            limit=limit,
            holdout=holdout,
            shard=_shard(shard),
            scheduler=scheduler,
            metrics=metrics,
            resume=resume,
            budget=budget,
            concurrency=concurrency,
            no_cache=no_cache,
            environment=environment,
            key=key,
            offline=offline,
            progress=progress,
        )
        result = None if dry_run else run_with(suites or (), options)
    if result:
        emit_runs(result, as_json)
    else:
        from evreg.render.estimate import render_estimate
        from evreg.workflows.estimate import estimate_plans

        emit(estimate_plans(plan_request(suites or (), options)), as_json, render_estimate)


@command(REVIEW)
def rescore_command(
    revision: Annotated[str, Argument(help="The revision or run whose stored outputs to grade.")],
    suites: o.Suites = (),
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
    from evreg.workflows.rescore import rescore

    with progress_bar() as progress:
        options = RunOptions(
            concurrency=concurrency, budget=budget, no_cache=no_cache, resume=resume, key=key, progress=progress
        )
        result = rescore(
            revision,
            suites=suites,
            suite_from=suite_from,
            holdout=holdout,
            if_needed=if_needed,
            options=options,
            offline=offline,
        )
    emit_runs(result, as_json)
