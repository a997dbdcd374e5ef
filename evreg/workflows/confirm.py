"""Settle what could be noise, by taking samples. It is `gate --run` with no other work."""

from collections.abc import Collection

from evreg.models.base import Result
from evreg.models.summaries import RunSummary
from evreg.models.verdict import GateResult
from evreg.workflows.gate_run import GateRun
from evreg.workflows.gate_sides import open_sides
from evreg.workflows.options import RunOptions
from evreg.workflows.session import Session


class Confirmation(Result):
    runs: list[RunSummary]
    gate: GateResult


def confirm(
    candidate: str = "HEAD",
    baseline: str | None = None,
    *,
    stage: str = "merge",
    model_hashes: Collection[str] = (),
    options: RunOptions | None = None,
    offline: bool = False,
) -> Confirmation:
    """Samples already in the ledger are used first, so a second call for the same pair costs nothing."""
    sides = open_sides(Session(fetch=not offline), candidate, baseline, stage, model_hashes=model_hashes)
    sampling = GateRun(sides, options or RunOptions(), kinds=["sample"])
    result = sampling.meet_needs()
    if sampling.errors:
        raise sampling.errors[0]
    return Confirmation(runs=[RunSummary.of(report.run) for report in sampling.reports], gate=result)
