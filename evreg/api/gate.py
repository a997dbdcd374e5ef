"""Compare two recorded runs under both sides' policies."""

from collections.abc import Collection
from dataclasses import replace

from evreg.api.docket import Docket, open_docket
from evreg.api.session import Folder, Session
from evreg.gating.decision import decide
from evreg.models.records import Approval
from evreg.models.verdict import GateResult


def rule_on(docket: Docket) -> GateResult:
    facts = docket.facts()
    result = decide(facts)
    # Only a stop needs the change's diff and authors, which may be slow to get.
    if result.verdict != "pass" and docket.change_hash:
        if approvals := docket.session.ledger.find(Approval, ("change", docket.change_hash)):
            return decide(replace(facts, approvals=docket.signed(approvals), authors=docket.authors()))
    return result


def gate(
    candidate: str = "HEAD",
    baseline: str | None = None,
    *,
    cwd: Folder = None,
    stage: str = "merge",
    suites: Collection[str] = (),
    model_hashes: Collection[str] = (),
    offline: bool = False,
) -> GateResult:
    """Each side is a revision or a run id, and the candidate may be `workspace`. No model is called."""
    return rule_on(open_docket(Session(cwd, fetch=not offline), candidate, baseline, stage, suites, model_hashes))
