from functools import partial
from typing import Annotated

from typer import Option

from evreg.console import options as o
from evreg.console.output import REVIEW, emit, progress_bar
from evreg.features.judging.prefer import prefer
from evreg.features.judging.view import render_preferences
from evreg.workflows.measuring import RunOptions

PANEL = REVIEW


def command(
    candidate: o.Candidate = "HEAD",
    baseline: o.Baseline = None,
    rubric: Annotated[
        str | None,
        Option(metavar="FILE|NAME", help="A pairwise rubric.", show_default="the policies', or the only one"),
    ] = None,
    judge: Annotated[
        str | None, Option(metavar="NAME", help="A judge from the config.", show_default="the rubric's")
    ] = None,
    suites: o.Suites = None,
    stage: o.Stage = "merge",
    model_hashes: o.ModelHashes = None,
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
            suites=suites or (),
            stage=stage,
            model_hashes=model_hashes or (),
            conditions=RunOptions(
                concurrency=concurrency, budget=budget, no_cache=no_cache, key=key, progress=progress
            ),
            offline=offline,
        )
    emit(result, as_json, partial(render_preferences, everything=everything))
