"""Check that the ledger and its evidence are what they claim to be."""

import base64
import re
from collections.abc import Sequence
from pathlib import Path

from evreg.describe import count
from evreg.errors import UsageError
from evreg.features.audit.integrity import Inspection, subject_of
from evreg.hashing import digest_bytes, short
from evreg.ledger.evidence_remotes import shards_of
from evreg.ledger.layout import BRANCH, FETCHED, LOCAL, SHARED
from evreg.ledger.store import NotFetched
from evreg.ledger.sync import LedgerRewritten, Sync
from evreg.models.records import Record, Stored
from evreg.models.sharing import Purge, Verification
from evreg.project.documents import decode
from evreg.project.project import SIGNERS
from evreg.workflows.push import by_project
from evreg.workflows.session import Folder, Session
from evreg.workflows.storage import Storage

_COMMIT = re.compile(r"[0-9a-f]{12,64}")
Records = Sequence[Stored[Record]]


def _checkpoint(session: Session, given: str) -> str:
    """A commit id, or a file whose first word is one."""
    file = session.cwd / given
    words = (decode(file.read_bytes(), given) if file.is_file() else given).lower().split()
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
        inspection.fault("ledger", error.what)
        return error.tip, error.tip
    if store.is_shallow and store.tip(FETCHED):
        raise NotFetched("the ledger's history has not been fetched", fix="Leave out --offline, or run: evreg pull")
    return store.tip(SHARED), store.tip(FETCHED)


def _local_evidence(session: Session, inspection: Inspection, records: Records) -> None:
    cited = {digest: filed for filed in records for digest in filed.record.evidence_hashes()}
    for digest, filed in cited.items():
        if (path := session.evidence.path(digest)).is_file():
            inspection.checked["local evidence files"] += 1
            if digest_bytes(path.read_bytes()) != digest:
                inspection.fault(
                    subject_of(filed.record.kind, filed.id), f"the evidence {path} does not match its hash"
                )


def _shared_evidence(storage: Storage, inspection: Inspection, records: Records, purged: Records) -> list[str]:
    kinds = {filed.id: filed.record.kind for filed in (*records, *purged)}
    in_use = {digest for filed in records for digest in filed.record.evidence_hashes()}
    lacking = list(records)
    for vault in storage.vaults():
        seen = set()
        for identifier, digest, data in vault.read([*purged, *lacking]):
            subject = subject_of(kinds.get(identifier, "run"), identifier)
            seen.add(digest)
            inspection.checked["shared evidence files"] += 1
            if digest not in in_use:
                fix = f"evreg purge {short(identifier)} --reason TEXT"
                inspection.fault(subject, f"its evidence was purged, but is still in {vault}; finish with: {fix}")
            elif digest_bytes(data) != digest:
                inspection.fault(subject, f"the evidence {short(digest)} in {vault} does not match its hash")
        if not (lacking := [filed for filed in lacking if not seen.issuperset(filed.record.evidence_hashes())]):
            return []
    if storage.kind not in ("git", "dvc"):
        return [f"the evidence of {count(len(lacking), 'record')} is not shared, so it was checked only if it is here"]
    for filed in lacking:
        if not shards_of(filed.record):
            inspection.fault(
                subject_of(filed.record.kind, filed.id),
                f"its evidence is not in {storage.vault} or not the same, and no purge says why",
            )
    return []


def _evidence(session: Session, inspection: Inspection, shared_until: int | None) -> list[str]:
    """`shared_until` is the last position that the remote has; None leaves shared evidence unchecked."""
    gone = {name for filed in inspection.records if isinstance(filed.record, Purge) for name in filed.record.records}
    kept = [filed for filed in inspection.records if filed.id not in gone]
    _local_evidence(session, inspection, kept)
    notes = [f"the evidence of {count(len(gone), 'record')} was purged"] if gone else []
    pushed = [f for f in inspection.records if f.record.shareable and f.position <= (shared_until or 0)]
    done = {name for filed in pushed if isinstance(filed.record, Purge) for name in filed.record.records}
    for storage, group in by_project(session, pushed):
        live, purged = [f for f in group if f.id not in done], [f for f in group if f.id in done]
        notes += _shared_evidence(storage, inspection, live, purged)
    return notes


def _unlisted_signers(session: Session, inspection: Inspection) -> list[str]:
    """A signature carries its public key. Keys come and go, so an unlisted one is no fault."""
    file = session.top / session.root / SIGNERS
    listed = re.findall(r"AAAA[\w+/]+=*", decode(file.read_bytes(), SIGNERS)) if file.is_file() else []
    keys = [base64.b64decode(key + "==") for key in listed if len(key.rstrip("=")) % 4 != 1]
    blobs = (base64.b64decode("".join(text.split("-----")[2].split())) for text in inspection.signatures.values())
    unlisted = sum(not any(blob.startswith(key, 14) for key in keys) for blob in blobs)
    return [f"{count(unlisted, 'signature')} by keys that {SIGNERS} does not list today"] if unlisted else []


def verify(
    *,
    checkpoint: str | None = None,
    save_checkpoint: Path | None = None,
    evidence: bool = True,
    offline: bool = False,
    cwd: Folder = None,
) -> Verification:
    """`checkpoint` is an earlier tip that must still be in the ledger's history. `evidence` downloads and hashes it."""
    session = Session(cwd, fetch=False if offline else None)
    store = session.ledger.store
    earlier = _checkpoint(session, checkpoint) if checkpoint is not None else None
    inspection = Inspection(store)
    tip, shared = _tip(session, inspection, offline)
    if tip:
        inspection.history(tip)
    for branch in filter(None, (tip, store.tip(LOCAL))):
        inspection.contents(branch)
    # Unpushed records get new commits when they are pushed, and must not stand in for ones that the remote lost.
    anchor = shared if session.storage.ledger_remote else tip
    if earlier and not (anchor and store.git.is_ancestor(earlier, anchor)):
        inspection.fault(
            "ledger", f"the checkpoint {short(earlier)} is not in its history: it was truncated or rewritten"
        )
    downloads = bool(shared) and evidence and not offline
    notes = _evidence(session, inspection, session.ledger.last_position(shared) if shared and downloads else None)
    notes += ["shared evidence was not checked"] if shared and not downloads else []
    notes += _unlisted_signers(session, inspection)
    notes += ["without --checkpoint, a ledger that was cut short can look whole"] if anchor and not earlier else []
    ok = not inspection.problems
    if save_checkpoint and ok:
        if not anchor:
            raise UsageError(
                "the ledger has no shared record to make a checkpoint of", fix="Run: evreg run && evreg push"
            )
        session.written.write(session.cwd / save_checkpoint, f"{anchor}\n".encode())
    checked = {"records": 0, **+inspection.checked}
    return Verification(
        ok=ok, checked=checked, problems=inspection.problems, notes=notes, checkpoint=anchor if ok else None
    )
