"""`evreg diff`, `evreg confirm` and `evreg approve`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from evreg.console import options as o
from evreg.console.commands import REVIEW, command
from evreg.console.output import emit, progress_bar
from evreg.describe import count
from evreg.hashing import short
from evreg.render.changes import render_changes
from evreg.render.verdict import render_verdict
from evreg.workflows.approve import Approved, approve
from evreg.workflows.confirm import Confirmation, confirm
from evreg.workflows.diff import diff
from evreg.workflows.options import RunOptions


@command(REVIEW)
def diff_command(
    candidate: o.Candidate = "HEAD",
    baseline: o.Baseline = None,
    markdown: o.Markdown = None,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """Say what changed in suites, policies and models, and what each change does. Needs no runs.

    Example: evreg diff HEAD main
    """
    emit(diff(candidate, baseline, offline=offline, markdown=markdown), as_json, render_changes)


def _render_confirm(result: Confirmation) -> str:
    done = f"Recorded {count(len(result.runs), 'fresh sample')}." if result.runs else "Nothing needed a fresh sample."
    return f"{done} The gate now says:\n\n{render_verdict(result.gate)}"


@command(REVIEW)
def confirm_command(
    candidate: o.Candidate = "HEAD",
    baseline: o.Baseline = None,
    stage: o.Stage = "merge",
    model_hashes: o.ModelHash = (),
    resume: o.Resume = False,
    budget: o.Budget = None,
    concurrency: o.Concurrency = None,
    key: o.Key = None,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """Settle a breach that could be noise, by taking fresh samples where the noise is.

    Example: evreg confirm HEAD main
    """
    with progress_bar() as progress:
        options = RunOptions(concurrency=concurrency, budget=budget, resume=resume, key=key, progress=progress)
        result = confirm(candidate, baseline, stage=stage, model_hashes=model_hashes, options=options, offline=offline)
    emit(result, as_json, _render_confirm)


def _render_approve(result: Approved) -> str:
    done = f"Recorded approval {short(result.approval)}." if result.approval else "Nothing needs approving."
    return f"{done} The gate now says:\n\n{render_verdict(result.gate)}"


@command(REVIEW)
def approve_command(
    reason: Annotated[str, Option(metavar="TEXT", help="Why this change may go ahead; kept in the ledger.")],
    key: Annotated[Path, Option(metavar="FILE", help="Your SSH private key.")],
    candidate: o.Candidate = "HEAD",
    baseline: o.Baseline = None,
    override: Annotated[bool, Option("--override", help="Also clear a block or a refusal.")] = False,
    on_behalf_of: Annotated[str | None, Option(metavar="NAME", help="With a CI key: who approved on the host.")] = None,
    stage: o.Stage = "merge",
    model_hashes: o.ModelHash = (),
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """Sign off on what stops a change. Any further edit, or a new or worse reason, voids it.

    Example: evreg approve HEAD main --reason "The old answer was wrong" --key ~/.ssh/id_ed25519
    """
    result = approve(
        candidate,
        baseline,
        reason=reason,
        key=key,
        override=override,
        on_behalf_of=on_behalf_of,
        stage=stage,
        model_hashes=model_hashes,
        offline=offline,
    )
    emit(result, as_json, _render_approve)
