"""`evreg calibrate`, `evreg label`, `evreg prefer` and `evreg queue`."""

import shlex
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from evreg.console import options as o
from evreg.console.commands import REVIEW, SUITES, command
from evreg.console.output import emit, progress_bar
from evreg.describe import count
from evreg.features.judging.label import Merge, label
from evreg.features.judging.queue import Queue, queue
from evreg.features.judging.view import render_calibration, render_preferences
from evreg.render.escape import printable
from evreg.workflows.judging.calibrate import calibrate
from evreg.workflows.judging.prefer import prefer
from evreg.workflows.options import RunOptions


@command(SUITES)
def calibrate_command(
    rubric: Annotated[str, Argument(metavar="RUBRIC_FILE", help="The rubric's file, or its name in suites/rubrics.")],
    judge: Annotated[
        str | None, Option(metavar="NAME", help="A judge from the config.", show_default="the one that suites use")
    ] = None,
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="Other labels to measure against.", show_default="the rubric's")
    ] = None,
    budget: o.Budget = None,
    concurrency: o.Concurrency = None,
    key: o.Key = None,
    everything: o.Everything = False,
    as_json: o.Json = False,
) -> None:
    """Measure a judge against people's labels, and record it. Exits 1 if the judge may not gate.

    Example: evreg calibrate suites/rubrics/groundedness.yaml
    """
    with progress_bar() as progress:
        options = RunOptions(concurrency=concurrency, budget=budget, key=key, progress=progress)
        report = calibrate(rubric, judge=judge, labels=labels, options=options)
    emit(report, as_json, partial(render_calibration, everything=everything))
    raise Exit(0 if report.qualified else 1)


def _render_label(result: Merge) -> str:
    lines = [f"{f.file}: {f.added} added, {f.updated} updated, {f.unchanged} already there" for f in result.files]
    lines += [f"Passed over {count(result.blank, 'row')} with no label."] if result.blank else []
    lines.append("Labels hold the text of cases and outputs, so read them before you commit. Then run:")
    lines += [f"  evreg calibrate {shlex.quote(f.rubric)}" for f in result.files]
    return "\n".join(map(printable, lines))


@command(SUITES)
def label_command(
    file: Annotated[Path, Argument(help="A file from `evreg queue`, filled in: CSV, TSV, XLSX or JSONL.")],
    reviewer: Annotated[
        str | None, Option(metavar="NAME", help="Who labelled it.", show_default="its `reviewer` column, or you")
    ] = None,
    reveal: o.Reveal = False,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """Merge a filled-in review queue into the labels that calibrate its judges.

    Example: evreg label review.csv --reviewer lead@example.com
    """
    emit(label(file, reviewer=reviewer, reveal=reveal, offline=offline), as_json, _render_label)


@command(REVIEW)
def prefer_command(
    candidate: o.Candidate = "HEAD",
    baseline: o.Baseline = None,
    rubric: Annotated[
        str | None,
        Option(metavar="FILE|NAME", help="A pairwise rubric.", show_default="the policies', or the only one"),
    ] = None,
    judge: Annotated[
        str | None, Option(metavar="NAME", help="A judge from the config.", show_default="the rubric's")
    ] = None,
    suites: o.Suites = (),
    stage: o.Stage = "merge",
    model_hashes: o.ModelHash = (),
    budget: o.Budget = None,
    concurrency: o.Concurrency = None,
    no_cache: o.NoCache = False,
    key: o.Key = None,
    offline: o.Offline = False,
    everything: o.Everything = False,
    as_json: o.Json = False,
) -> None:
    """Have a judge compare two runs' stored outputs, in both orders, and record the win rate.

    Example: evreg prefer HEAD main --rubric preference
    """
    with progress_bar() as progress:
        result = prefer(
            candidate,
            baseline,
            rubric=rubric,
            judge=judge,
            suites=suites,
            stage=stage,
            model_hashes=model_hashes,
            options=RunOptions(concurrency=concurrency, budget=budget, no_cache=no_cache, key=key, progress=progress),
            offline=offline,
        )
    emit(result, as_json, partial(render_preferences, everything=everything))


def _render_queue(result: Queue) -> str:
    kinds = ", ".join(f"{kind}: {number}" for kind, number in result.counts.items())
    return (
        f"Wrote {count(result.rows, 'row')} to {printable(result.file)}, shuffled and without the judge's verdicts.\n"
        f"  {kinds}\nFill in the `label` column, then run: evreg label {printable(shlex.quote(result.file))}"
    )


@command(SUITES)
def queue_command(
    run: Annotated[str, Argument(help="A revision or a run id.")] = "HEAD",
    suite: o.Suite = None,
    check: Annotated[str | None, Option(metavar="NAME", help="Only this judged check.")] = None,
    passes: Annotated[int, Option("--passes", "--sample", min=0, metavar="N", help="How many passes to sample.")] = 20,
    failures: Annotated[
        int, Option(min=0, metavar="N", help="How many failures to sample, besides the high-impact ones.")
    ] = 0,
    seed: Annotated[int, Option(metavar="N", help="The same seed draws the same sample.")] = 0,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="A .csv or .jsonl file.", show_default="a CSV in reports/out"),
    ] = None,
    reveal: o.Reveal = False,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """Export a review queue: a run's uncertain verdicts, high-impact failures and sampled passes, for blind labelling.

    Example: evreg queue HEAD --passes 30 --output review.csv
    """
    result = queue(
        run,
        suite=suite,
        check=check,
        passes=passes,
        failures=failures,
        seed=seed,
        output=output,
        reveal=reveal,
        offline=offline,
    )
    emit(result, as_json, _render_queue)
