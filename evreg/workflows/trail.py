"""What the ledger and the repository know about a run."""

from typing import Any

from evreg.errors import DamagedRecord
from evreg.gating.rules import active_policies
from evreg.hashing import short
from evreg.ledger.contents import read_definitions, read_results, read_suite
from evreg.models.claims import ApprovalTrail, RunTrail, VerdictTrail
from evreg.models.facts import Measured
from evreg.models.judging import Calibration
from evreg.models.records import Approval, R, Run, Stored
from evreg.models.sharing import Purge, RecordedVerdict
from evreg.vcs import signing
from evreg.workflows.origin import in_history
from evreg.workflows.session import Session
from evreg.workflows.sides import Side, trusted


def from_ledger(session: Session, filed: Stored[Run]) -> Measured:
    """A run with its own manifest, whatever the repository defines today."""
    suite = read_suite(session.ledger, filed)
    return Measured(filed.id, filed.record, suite, read_results(session.ledger, filed, suite))


def calibrations_for(side: Side, run: Run) -> dict[str, Stored[Calibration]]:
    """For each judged check, the newest calibration that the gate would take as being about that judge."""
    if not any(instrument.judge for instrument in run.instruments.values()):
        return {}
    defined, definitions = side.defined((run.suite, run.holdout)), side.definitions
    runners = [policy.trusted_runners for policy in active_policies(definitions, "merge", run.suite).values()]
    chosen = {}
    for check, instrument in run.instruments.items():
        if judge := instrument.judge:
            current = defined and check in defined.instruments and defined.instruments[check].judge
            labels = (current or judge).labels_hash
            found = side.session.ledger.find(Calibration, ("instrument", judge.hash))
            for filed in trusted(side.session, found, runners, definitions.signers):
                served = filed.record.served_models
                as_served = not served or set(run.served_judges.get(check, ())) <= set(served)
                if as_served and labels in (None, filed.record.labels_hash):
                    chosen[check] = filed
    return chosen


def allowed_signers(session: Session, run: Run) -> str:
    """Today's signers and, since keys are retired, those at the run's commit, but only if that was merged."""
    commits = [session.git.commit("HEAD"), run.commit if in_history(session, run.commit) else None]
    texts = (session.project_at(commit).signers for commit in commits if commit)
    return "".join(f"{line}\n" for line in dict.fromkeys(line for text in texts for line in text.splitlines()))


def _signature(session: Session, filed: Stored[R], signers: str) -> dict[str, Any]:
    signature = session.ledger.signature(filed.id)
    if signature and not signing.is_intact(session.ledger.raw(filed), signature):
        raise DamagedRecord(f"the signature of {filed.record.kind} {short(filed.id)} does not match it")
    return {"id": filed.id, "signed": bool(signature), "signers": session.ledger.signers(filed, signers)}


def purge_note(session: Session, filed: Stored[Run]) -> str | None:
    purges = [item.record for item in session.ledger.find(Purge, ("about", filed.id))]
    return next((f"purged on {item.created[:10]} by {item.author}: {item.reason}" for item in purges), None)


def _copied(record: object, model: type[ApprovalTrail | RunTrail | VerdictTrail]) -> dict[str, Any]:
    return {name: getattr(record, name) for name in model.model_fields if hasattr(record, name)}


def trail_of(session: Session, filed: Stored[Run]) -> RunTrail:
    run, ledger = filed.record, session.ledger
    signers = allowed_signers(session, run)
    verdicts = [
        VerdictTrail(**_copied(item.record, VerdictTrail) | _signature(session, item, signers))
        for item in ledger.find(RecordedVerdict, ("about", filed.id))
    ]
    approvals = [
        ApprovalTrail(**_copied(item.record, ApprovalTrail) | _signature(session, item, signers))
        for item in ledger.find(Approval, ("about", filed.id))
    ]
    found: dict[str, Any] = {
        "imported_from": run.imported and run.imported.tool,
        "definitions": read_definitions(ledger, run),
        "verdicts": verdicts,
        "approvals": approvals,
    }
    return RunTrail(**_copied(run, RunTrail) | _signature(session, filed, signers) | found)
