"""Settle what could be noise, by taking samples. It is `gate --run` with no other work."""

from evreg.console import options as o
from evreg.console.commands import REVIEW, command
from evreg.describe import count
from evreg.models.base import Result
from evreg.models.summaries import RunSummary
from evreg.models.verdict import GateResult
from evreg.render.verdict import render_verdict
from evreg.runner.pool import Progress
from evreg.workflows.gate_run import GateRun
from evreg.workflows.gate_sides import open_sides
from evreg.workflows.options import RunOptions
from evreg.workflows.session import Session


class Confirmation(Result):
    runs: list[RunSummary]
    gate: GateResult


def _view(result: Confirmation) -> str:
    done = f"Recorded {count(len(result.runs), 'fresh sample')}." if result.runs else "Nothing needed a fresh sample."
    return f"{done} The gate now says:\n\n{render_verdict(result.gate)}"


@command(REVIEW, _view)
def confirm(
    candidate: o.Candidate = "HEAD",
    baseline: o.Baseline = None,
    stage: o.Stage = "merge",
    model_hashes: o.ModelHash = (),
    resume: o.Resume = False,
    budget: o.Budget = None,
    concurrency: o.Concurrency = None,
    key: o.Key = None,
    offline: o.Offline = False,
    progress: Progress | None = None,
) -> Confirmation:
    """Settle a breach that could be noise, by taking fresh samples where the noise is.

    Example: evreg confirm HEAD main
    """
    sides = open_sides(Session(fetch=not offline), candidate, baseline, stage, model_hashes=model_hashes)
    options = RunOptions(concurrency=concurrency, budget=budget, resume=resume, key=key, progress=progress)
    sampling = GateRun(sides, options, kinds=["sample"])
    result = sampling.meet_needs()
    if sampling.errors:
        raise sampling.errors[0]
    return Confirmation(runs=[RunSummary.of(report.run) for report in sampling.reports], gate=result)
