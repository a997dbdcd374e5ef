"""`evreg drift`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from evreg.console import options as o
from evreg.console.commands import SUITES, command
from evreg.console.output import emit
from evreg.errors import UsageError
from evreg.features.drift.action import drift, traffic_drift
from evreg.features.drift.view import render_drift


@command(SUITES)
def drift_command(
    revision: Annotated[str, Argument(help="A revision, or the id of a run.")] = "HEAD",
    traffic: Annotated[
        Path | None,
        Option(metavar="FILE", help="Score this JSONL sample of live traffic instead."),
    ] = None,
    suites: o.Suites = (),
    checks: Annotated[
        list[str] | None, Option("--check", metavar="NAME", help="Put traffic only to this check; may be repeated.")
    ] = None,
    fields: o.LogFields = (),
    budget: o.Budget = None,
    stage: o.Stage = "merge",
    model_hashes: o.ModelHash = (),
    everything: o.Everything = False,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """Compare the newest re-run with earlier runs of the same inputs, or live traffic with the gated run.

    Exits 0 for pass, 1 for block, 3 for review and 4 for refused.

    Example: evreg drift HEAD
    """
    if traffic is None and revision.lower().endswith((".jsonl", ".ndjson")):
        traffic, revision = Path(revision), "HEAD"
    if traffic:
        result = traffic_drift(
            traffic,
            revision,
            suites=suites,
            checks=checks or (),
            fields=o.pairs("--field", fields),
            stage=stage,
            model_hashes=model_hashes,
            budget=budget,
            offline=offline,
        )
    elif checks or fields or budget is not None:
        raise UsageError("--check, --field and --budget are for live traffic", fix="Add: --traffic FILE")
    else:
        result = drift(revision, suites=suites, stage=stage, model_hashes=model_hashes, offline=offline)
    emit(result, as_json, partial(render_drift, everything=everything))
    raise Exit(result.exit_code)
