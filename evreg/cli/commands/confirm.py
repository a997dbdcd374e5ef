from evreg.console import options as o
from evreg.console.output import REVIEW, emit, progress_bar
from evreg.describe import count
from evreg.render.verdict import render_verdict
from evreg.workflows.confirm import Confirmation, confirm
from evreg.workflows.measuring import RunOptions

PANEL = REVIEW


def _render(result: Confirmation) -> str:
    done = f"Recorded {count(len(result.runs), 'fresh sample')}." if result.runs else "Nothing needed a fresh sample."
    return f"{done} The gate now says:\n\n{render_verdict(result.gate)}"


def command(
    candidate: o.Candidate = "HEAD",
    baseline: o.Baseline = None,
    stage: o.Stage = "merge",
    model_hashes: o.ModelHashes = None,
    resume: o.Resume = False,
    budget: o.Budget = None,
    concurrency: o.Concurrency = None,
    key: o.Key = None,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """Settle a breach that could be noise, with at most four fresh samples of each side.

    Example: evreg confirm HEAD main
    """
    with progress_bar() as progress:
        conditions = RunOptions(concurrency=concurrency, budget=budget, resume=resume, key=key, progress=progress)
        result = confirm(
            candidate, baseline, stage=stage, model_hashes=model_hashes or (), conditions=conditions, offline=offline
        )
    emit(result, as_json, _render)
