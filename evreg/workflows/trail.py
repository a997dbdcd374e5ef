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


def from_ledger(session: Session, stored: Stored[Run]) -> Measured:
    """A run with its own manifest, whatever the repository defines today."""
    suite = read_suite(session.ledger, stored)
    return Measured(stored.id, stored.record, suite, read_results(session.ledger, stored, suite))


def runs_of_same_inputs(session: Session, run: Run) -> list[Stored[Run]]:
    """Every complete record of a run's inputs, itself included, oldest first."""
    same = (run.root, run.label, run.inputs_hash, "complete")
    found = session.ledger.find(Run, ("inputs", run.source_hash))
    return [
        item
        for item in found
        if (item.record.root, item.record.label, item.record.inputs_hash, item.record.status) == same
    ]


def calibrations_of(session: Session, run: Run) -> list[Stored[Calibration]]:
    """Every calibration of a run's judges, oldest first."""
    judges = [("instrument", item.judge.hash) for item in run.instruments.values() if item.judge]
    return session.ledger.find(Calibration, *judges)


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
            for stored in trusted(side.session, found, runners, definitions.signers):
                served = stored.record.served_models
                as_served = not served or set(run.served_judges.get(check, ())) <= set(served)
                if as_served and labels in (None, stored.record.labels_hash):
                    chosen[check] = stored
    return chosen


def allowed_signers(session: Session, run: Run) -> str:
    """Today's signers and, since keys are retired, those at the run's commit, but only if that was merged."""
    commits = [session.git.commit("HEAD"), run.commit if in_history(session, run.commit) else None]
    texts = (session.project_at(commit).signers for commit in commits if commit)
    return "".join(f"{line}\n" for line in dict.fromkeys(line for text in texts for line in text.splitlines()))


def _signature(session: Session, stored: Stored[R], signers: str) -> dict[str, Any]:
    signature = session.ledger.signature(stored.id)
    if signature and not signing.is_intact(session.ledger.raw(stored), signature):
        raise DamagedRecord(f"the signature of {stored.record.kind} {short(stored.id)} does not match it")
    return {"id": stored.id, "signed": bool(signature), "signers": session.ledger.signers(stored, signers)}


def purge_note(session: Session, stored: Stored[Run]) -> str | None:
    purges = [item.record for item in session.ledger.find(Purge, ("about", stored.id))]
    return next((f"purged on {item.created[:10]} by {item.author}: {item.reason}" for item in purges), None)


def _copied(record: object, model: type[ApprovalTrail | RunTrail | VerdictTrail]) -> dict[str, Any]:
    return {name: getattr(record, name) for name in model.model_fields if hasattr(record, name)}


def trail_of(session: Session, stored: Stored[Run]) -> RunTrail:
    run, ledger = stored.record, session.ledger
    signers = allowed_signers(session, run)
    verdicts = [
        VerdictTrail(**_copied(item.record, VerdictTrail) | _signature(session, item, signers))
        for item in ledger.find(RecordedVerdict, ("about", stored.id))
    ]
    approvals = [
        ApprovalTrail(**_copied(item.record, ApprovalTrail) | _signature(session, item, signers))
        for item in ledger.find(Approval, ("about", stored.id))
    ]
    found: dict[str, Any] = {
        "imported_from": run.imported and run.imported.tool,
        "definitions": read_definitions(ledger, run),
        "verdicts": verdicts,
        "approvals": approvals,
    }
    return RunTrail(**_copied(run, RunTrail) | _signature(session, stored, signers) | found)
