from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from evreg.console import options as o
from evreg.console.output import SUITES, emit, progress_bar
from evreg.features.judging.calibrate import calibrate
from evreg.features.judging.view import render_calibration
from evreg.workflows.measuring import RunOptions

PANEL = SUITES


def command(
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
        conditions = RunOptions(concurrency=concurrency, budget=budget, key=key, progress=progress)
        report = calibrate(rubric, judge=judge, labels=labels, conditions=conditions)
    emit(report, as_json, partial(render_calibration, everything=everything))
    raise Exit(0 if report.qualified else 1)
