"""Sign off on the reasons that stop a change."""

from pathlib import Path
from typing import Annotated

from evreg.console import options as o
from evreg.console.commands import REVIEW, command
from evreg.errors import UsageError
from evreg.gating.approvals import apply_approvals
from evreg.gating.decision import find
from evreg.gating.inputs import GateInput, SignedApproval
from evreg.hashing import short
from evreg.ledger.ledger import encode_record
from evreg.models.base import Result
from evreg.models.records import Approval, Stored
from evreg.models.verdict import GateResult
from evreg.render.verdict import render_verdict
from evreg.vcs import signing
from evreg.workflows.gate import seen_reasons, verdict_on
from evreg.workflows.gate_input import GateLoader
from evreg.workflows.gate_sides import open_sides
from evreg.workflows.session import Session


class Approved(Result):
    approval: str | None  # None when nothing needed approving
    gate: GateResult


def refuse_if_void(gate: GateInput, verdict: GateResult) -> None:
    """An approval that would clear nothing is not recorded."""
    _, (outcome,) = apply_approvals(gate, [reason for reason in verdict.reasons if not reason.cleared_by])
    if outcome.counts:
        return
    if not gate.trusted_definitions.signer_entries:
        fix = "Add the first signer in a change of its own: evreg init --key FILE"
    elif gate.behind and verdict.verdict == "refused":
        fix = f"The branch is behind, and CI measures its merge. First run: git merge {gate.baseline_name}"
    else:
        fix = "Mend the change, or ask an owner who did not write it."
    raise UsageError(f"this approval would not count: {outcome.why_not}", fix=fix)


def _view(result: Approved) -> str:
    done = f"Recorded approval {short(result.approval)}." if result.approval else "Nothing needs approving."
    return f"{done} The gate now says:\n\n{render_verdict(result.gate)}"


@command(REVIEW, _view)
def approve(
    reason: Annotated[str, o.option("TEXT", "Why this change may go ahead; kept in the ledger.")],
    key: Annotated[Path, o.option("FILE", "Your SSH private key.")],
    candidate: o.Candidate = "HEAD",
    baseline: o.Baseline = None,
    override: Annotated[bool, o.flag("Also clear a block or a refusal.")] = False,
    on_behalf_of: Annotated[str | None, o.option("NAME", "With a CI key: who approved on the host.")] = None,
    stage: o.Stage = "merge",
    model_hashes: o.ModelHash = (),
    offline: o.Offline = False,
) -> Approved:
    """Sign off on what stops a change. Any further edit, or a new or worse reason, voids it.

    Example: evreg approve HEAD main --reason "The old answer was wrong" --key ~/.ssh/id_ed25519
    """
    if not reason.strip():
        raise UsageError("the reason is empty", fix="Say why this change may go ahead.")
    session = Session(fetch=not offline)
    sides = open_sides(session, candidate, baseline, stage, model_hashes=model_hashes, may_be_empty=stage == "release")
    gate = GateLoader(sides).load()
    found = find(gate)
    before = verdict_on(sides, gate, found)
    if before.verdict == "pass":
        return Approved(approval=None, gate=before)
    if sides.change_hash is None:
        raise UsageError(
            "only committed work that shares history with the baseline can be approved", fix="Commit it first."
        )
    record = Approval(
        **session.stamp(),
        root=session.root,
        commit=sides.candidate.commit,
        baseline=sides.baseline_commit,
        alias=sides.alias,
        signers_from=sides.policies_from,
        change_hash=sides.change_hash,
        reason=reason.strip(),
        override=override,
        on_behalf_of=on_behalf_of,
        seen=seen_reasons(before),
        runs=tuple(suite.candidate_run for suite in before.suites if suite.candidate_run),
    )
    data, key = encode_record(record), session.cwd / key.expanduser()
    signature = signing.sign(data, key)
    offered = SignedApproval(
        Stored("offered", 0, record), signing.signers_of(data, signature, sides.trusted_definitions.signers)
    )
    refuse_if_void(sides.with_approvals(gate, offered), before)
    stored = session.ledger.append(record, signature=signature)
    return Approved(approval=stored.id, gate=verdict_on(sides, gate, found))
