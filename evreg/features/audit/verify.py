"""Check that the ledger and its evidence are what they claim to be."""

import re
from collections.abc import Sequence
from pathlib import Path

from evreg.describe import count
from evreg.errors import UsageError
from evreg.features.audit.inspection import Inspection, subject_of
from evreg.features.audit.integrity import check_contents, check_history
from evreg.features.audit.moves import check_moves
from evreg.features.audit.verification import Verification
from evreg.hashing import digest_bytes, short
from evreg.ledger.evidence_remotes import shards_of
from evreg.ledger.layout import BRANCH, FETCHED, LOCAL, SHARED
from evreg.ledger.privacy import privacy_checks
from evreg.ledger.store import NotFetched
from evreg.ledger.sync import LedgerRewritten, Sync
from evreg.models.records import Record, Stored
from evreg.models.sharing import Purge
from evreg.project.documents import decode, read_file
from evreg.project.project import SIGNERS
from evreg.vcs import signing
from evreg.workflows.push import by_project
from evreg.workflows.session import Session
from evreg.workflows.storage import Storage

_COMMIT = re.compile(r"[0-9a-f]{12,64}")
Records = Sequence[Stored[Record]]


def _checkpoint(session: Session, given: str) -> str:
    """A commit id, or a file whose first word is one."""
    file = session.cwd / given
    words = (decode(read_file(file, given), given) if file.is_file() else given).lower().split()
    if not words or not _COMMIT.fullmatch(words[0]):
        raise UsageError(
            f"'{given}' is neither a checkpoint nor a file that holds one",
            fix=f"A checkpoint is a commit id of {BRANCH}, as `evreg verify` and `evreg push` print it.",
        )
    return words[0]


def _tip(session: Session, inspection: Inspection, offline: bool) -> tuple[str | None, str | None]:
    """The ledger to check, and its shared part. If the remote's was rewritten, that is the one to look at."""
    store, remote = session.ledger.store, None if offline else session.storage.ledger_remote
    try:
        if remote:
            Sync(session.ledger, remote).fetch(history=True)
    except LedgerRewritten as error:
        inspection.fail("ledger", error.what)
        return error.tip, error.tip
    if store.is_shallow and store.tip(FETCHED):
        raise NotFetched("the ledger's history has not been fetched", fix="Leave out --offline, or run: evreg pull")
    return store.tip(SHARED), store.tip(FETCHED)


def _check_local_evidence(session: Session, inspection: Inspection, records: Records) -> None:
    cited = {digest: stored for stored in records for digest in stored.record.evidence_hashes()}
    for digest, stored in cited.items():
        if (path := session.evidence.path(digest)).is_file():
            inspection.checked["local evidence files"] += 1
            if digest_bytes(path.read_bytes()) != digest:
                inspection.fail(
                    subject_of(stored.record.kind, stored.id), f"the evidence {path} does not match its hash"
                )


def _check_shared_evidence(storage: Storage, inspection: Inspection, records: Records, purged: Records) -> list[str]:
    kinds = {stored.id: stored.record.kind for stored in (*records, *purged)}
    in_use = {digest for stored in records for digest in stored.record.evidence_hashes()}
    lacking = list(records)
    for remote in storage.evidence_remotes():
        seen = set()
        for identifier, digest, data in remote.read([*purged, *lacking]):
            subject = subject_of(kinds.get(identifier, "run"), identifier)
            seen.add(digest)
            inspection.checked["shared evidence files"] += 1
            if digest not in in_use:
                fix = f"evreg purge {short(identifier)} --reason TEXT"
                inspection.fail(subject, f"its evidence was purged, but is still in {remote}; finish with: {fix}")
            elif digest_bytes(data) != digest:
                inspection.fail(subject, f"the evidence {short(digest)} in {remote} does not match its hash")
        if not (lacking := [stored for stored in lacking if not seen.issuperset(stored.record.evidence_hashes())]):
            return []
    if storage.kind not in ("git", "dvc"):
        return [f"the evidence of {count(len(lacking), 'record')} is not shared, so it was checked only if it is here"]
    private = [stored for stored in lacking if privacy_checks(stored.record)]
    for stored in lacking:
        if not shards_of(stored.record) and not privacy_checks(stored.record):
            inspection.fail(
                subject_of(stored.record.kind, stored.id),
                f"its evidence is not in {storage.evidence_remote} or not the same, and no purge says why",
            )
    return (
        [f"the evidence of {count(len(private), 'run')} is not shared, since a privacy check flagged it"]
        if private
        else []
    )


def _purged(records: Records) -> set[str]:
    return {name for stored in records if isinstance(stored.record, Purge) for name in stored.record.records}


def _check_evidence(session: Session, inspection: Inspection, shared_until: int) -> None:
    """Shared evidence is checked for the records up to the position `shared_until`."""
    records = list(inspection.records.values())
    if gone := _purged(records):
        inspection.notes.append(f"the evidence of {count(len(gone), 'record')} was purged")
    _check_local_evidence(session, inspection, [stored for stored in records if stored.id not in gone])
    pushed = [stored for stored in records if stored.record.shareable and stored.position <= shared_until]
    gone = _purged(pushed)
    for storage, group in by_project(session, pushed):
        kept = [stored for stored in group if stored.id not in gone]
        inspection.notes += _check_shared_evidence(
            storage, inspection, kept, [stored for stored in group if stored.id in gone]
        )


def _unlisted_signers(session: Session, inspection: Inspection) -> list[str]:
    """Keys come and go, so an unlisted one is no fault."""
    listed = session.workspace.signers if inspection.signed else ""
    unlisted = sum(not signing.lists_key_of(listed, signature) for _, signature in inspection.signed.values())
    return [f"{count(unlisted, 'signature')} by keys that {SIGNERS} does not list today"] if unlisted else []


def verify(
    *,
    checkpoint: str | None = None,
    save_checkpoint: Path | None = None,
    evidence: bool = True,
    offline: bool = False,
) -> Verification:
    """`checkpoint` is an earlier tip that must still be in the ledger's history. `evidence` downloads and hashes it."""
    session = Session(fetch=False if offline else None)
    store = session.ledger.store
    earlier = _checkpoint(session, checkpoint) if checkpoint is not None else None
    inspection = Inspection()
    tip, shared = _tip(session, inspection, offline)
    if tip:
        check_history(inspection, store, tip)
    for branch in filter(None, (tip, store.tip(LOCAL))):
        check_contents(inspection, store, branch)
    check_moves(session, inspection)
    # Unpushed records get new commits when they are pushed, and must not stand in for ones that the remote lost.
    anchor = shared if session.storage.ledger_remote else tip
    if earlier and not (anchor and store.git.is_ancestor(earlier, anchor)):
        inspection.fail(
            "ledger", f"the checkpoint {short(earlier)} is not in its history: it was truncated or rewritten"
        )
    downloads = bool(shared) and evidence and not offline
    _check_evidence(session, inspection, session.ledger.last_position(shared) if shared and downloads else 0)
    notes = inspection.notes
    notes += ["shared evidence was not checked"] if shared and not downloads else []
    notes += _unlisted_signers(session, inspection)
    notes += ["without --checkpoint, a ledger that was cut short can look whole"] if anchor and not earlier else []
    if save_checkpoint and not inspection.problems:
        if not anchor:
            raise UsageError(
                "the ledger has no shared record to make a checkpoint of", fix="Run: evreg run && evreg push"
            )
        session.written.write(session.cwd / save_checkpoint, f"{anchor}\n".encode())
    return inspection.result(anchor)
