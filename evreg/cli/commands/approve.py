from pathlib import Path
from typing import Annotated

from typer import Option

from evreg.console import options as o
from evreg.console.output import REVIEW, emit
from evreg.hashing import short
from evreg.render.verdict import render_verdict
from evreg.workflows.approve import Approved, approve

PANEL = REVIEW


def _render(result: Approved) -> str:
    done = f"Recorded approval {short(result.approval)}." if result.approval else "Nothing needs approving."
    return f"{done} The gate now says:\n\n{render_verdict(result.gate)}"


def command(
    reason: Annotated[str, Option(metavar="TEXT", help="Why this change may go ahead; kept in the ledger.")],
    key: Annotated[Path, Option(metavar="FILE", help="Your SSH private key.")],
    candidate: o.Candidate = "HEAD",
    baseline: o.Baseline = None,
    override: Annotated[bool, Option("--override", help="Also clear a block or a refusal.")] = False,
    on_behalf_of: Annotated[str | None, Option(metavar="NAME", help="With a CI key: who approved on the host.")] = None,
    stage: o.Stage = "merge",
    model_hashes: o.ModelHashes = None,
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
        model_hashes=model_hashes or (),
        offline=offline,
    )
    emit(result, as_json, _render)
