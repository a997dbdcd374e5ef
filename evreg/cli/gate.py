"""`evreg gate`."""

import os
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from evreg.console import options as o
from evreg.console.commands import EVERY_DAY, command
from evreg.console.output import emit, progress_bar
from evreg.render.comment import SUMMARY_BYTES, render_comment
from evreg.render.verdict import render_verdict
from evreg.workflows.gate import gate


@command(EVERY_DAY)
def gate_command(
    candidate: o.Candidate = "HEAD",
    baseline: o.Baseline = None,
    run: Annotated[bool, Option("--run", help="First run, retry, re-score and sample whatever is needed.")] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="With --run: show the calls and their cost, and make none.")
    ] = False,
    budget: o.Budget = None,
    concurrency: o.Concurrency = None,
    no_cache: o.NoCache = False,
    push: Annotated[bool, Option("--push", help="Share each result before it is judged, and the verdict.")] = False,
    stage: o.Stage = "merge",
    suites: o.Suites = (),
    model_hashes: o.ModelHash = (),
    markdown: o.Markdown = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Also write it as JUnit XML.")] = None,
    record: Annotated[bool, Option("--record", help="Append the verdict to the ledger.")] = False,
    key: o.Key = None,
    everything: o.Everything = False,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """Say whether a change may ship. Exits 0 for pass, 1 for block, 3 for review and 4 for refused.

    Example: evreg gate --run
    """
    with progress_bar() if run and not dry_run else nullcontext() as progress:
        result = gate(
            candidate,
            baseline,
            run=run,
            dry_run=dry_run,
            budget=budget,
            concurrency=concurrency,
            no_cache=no_cache,
            push=push,
            stage=stage,
            suites=suites,
            model_hashes=model_hashes,
            offline=offline,
            record=record,
            key=key,
            markdown=markdown,
            junit=junit,
            progress=progress,
            figures=as_json,
        )
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(summary).open("ab") as file:
            file.write(render_comment(result, SUMMARY_BYTES - file.tell()).encode())
    emit(result, as_json, partial(render_verdict, everything=everything))
    raise Exit(result.exit_code)
