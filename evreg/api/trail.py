"""What the ledger and the repository know about a run."""

from typing import Any

from evreg import signing
from evreg.api.session import Session
from evreg.errors import DamagedRecord
from evreg.hashing import short
from evreg.models.claims import ApprovalTrail, RunTrail, VerdictTrail
from evreg.models.facts import Measured
from evreg.models.records import Approval, Filed, R, Run
from evreg.models.sharing import Purge, RecordedVerdict
from evreg.registry.contents import read_definitions, read_results, read_suite


def from_ledger(session: Session, filed: Filed[Run]) -> Measured:
    """A run with its own manifest, whatever the repository defines today."""
    suite = read_suite(session.ledger, filed)
    return Measured(filed.id, filed.record, suite, read_results(session.ledger, filed, suite))


def commit_with_tree(session: Session, tree: str) -> str | None:
    """The oldest commit under HEAD that holds exactly these files."""
    lines = session.git.maybe("log", "--no-show-signature", "--format=%T %H", "HEAD", "--") or ""
    return next((line.split()[1] for line in reversed(lines.splitlines()) if line.startswith(tree)), None)


def _in_history(session: Session, commit: str) -> bool:
    return session.git.maybe("merge-base", "--is-ancestor", "--end-of-options", commit, "HEAD") is not None


def allowed_signers(session: Session, run: Run) -> str:
    """Today's signers and, since keys are retired, those at the run's commit, but only if that was merged."""
    commits = [session.git.commit("HEAD"), run.commit if _in_history(session, run.commit) else None]
    texts = (session.project_at(commit).signers for commit in commits if commit)
    return "".join(f"{line}\n" for line in dict.fromkeys(line for text in texts for line in text.splitlines()))


def _signature(session: Session, filed: Filed[R], signers: str) -> dict[str, Any]:
    signature = session.ledger.signature(filed.id)
    if signature and not signing.is_intact(session.ledger.raw(filed), signature):
        raise DamagedRecord(f"the signature of {filed.record.kind} {short(filed.id)} does not match it")
    return {"id": filed.id, "signed": bool(signature), "signers": session.ledger.signers(filed, signers)}


def _commit_note(session: Session, run: Run) -> str:
    if _in_history(session, run.commit):
        return "in the history of HEAD"
    twin = commit_with_tree(session, run.tree)
    where = "not in the history of HEAD" if session.git.commit(run.commit) else "not in this clone"
    return f"{where}; {twin[:8]} holds the same files" if twin else where


def purge_note(session: Session, filed: Filed[Run]) -> str | None:
    purges = [item.record for item in session.ledger.find(Purge, ("about", filed.id))]
    return next((f"purged on {item.created[:10]} by {item.author}: {item.reason}" for item in purges), None)


def _evidence(session: Session, filed: Filed[Run]) -> dict[str, Any]:
    hashes = filed.record.evidence
    if purged := purge_note(session, filed):
        return {"evidence": "purged", "evidence_note": f"{purged}; the scores remain"}
    if not hashes:
        return {"evidence": "none", "evidence_note": "none was recorded"}
    if not all(session.evidence.path(digest).is_file() for digest in hashes):
        return {"evidence": "elsewhere", "evidence_note": "not on this machine; the scores do not depend on it"}
    for digest in hashes:
        session.evidence.chunk(digest)
    return {"evidence": "here", "evidence_note": "on this machine, and it matches its hashes"}


def _copied(record: object, model: type[ApprovalTrail | RunTrail | VerdictTrail]) -> dict[str, Any]:
    return {name: getattr(record, name) for name in model.model_fields if hasattr(record, name)}


def trail_of(session: Session, filed: Filed[Run]) -> RunTrail:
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
        "commit_note": _commit_note(session, run),
        "imported_from": run.imported and run.imported.tool,
        "definitions": read_definitions(ledger, run),
        "verdicts": verdicts,
        "approvals": approvals,
    }
    return RunTrail(**_copied(run, RunTrail) | _signature(session, filed, signers) | _evidence(session, filed) | found)
