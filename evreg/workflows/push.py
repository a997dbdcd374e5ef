"""Share the local ledger, and get everyone else's."""

from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from functools import partial

from evreg.errors import EvidenceMissing
from evreg.hashing import short
from evreg.ledger.evidence_remotes import shards_of
from evreg.ledger.layout import FETCHED, SHARED, Entry
from evreg.ledger.privacy import may_leak
from evreg.ledger.sync import Sync
from evreg.ledger.written import REPORTS_FOLDER
from evreg.models.records import Record, Stored
from evreg.models.sharing import Exchange, Purge
from evreg.workflows.outgoing_moves import OutgoingMoves
from evreg.workflows.session import Session
from evreg.workflows.storage import Storage


def by_project(session: Session, records: Sequence[Stored[Record]]) -> Iterator[tuple[Storage, list[Stored[Record]]]]:
    """The records that have evidence, under the storage settings that apply to them."""
    groups: dict[Storage, list[Stored[Record]]] = {}
    for stored in records:
        if stored.record.evidence_hashes():
            groups.setdefault(session.storage.of(stored.record), []).append(stored)
    yield from groups.items()


def purges(session: Session) -> list[Stored[Purge]]:
    return session.ledger.load(Purge, list(session.ledger.newest_first("purge")))


def discard_here(session: Session, digests: Collection[str]) -> None:
    """Delete evidence from this machine, with the caches and reports that may quote it."""
    session.evidence.discard(digests)
    session.ledger.store.home.forget_outputs()
    session.written.delete_under(session.top / session.root / REPORTS_FOLDER)


def remove_from_remotes(session: Session, purge: Purge) -> None:
    """Remove a purge's evidence from every shared place. Doing so twice is harmless."""
    named = set(purge.records)
    records = session.ledger.load_any([entry for entry in session.ledger.newest_first() if entry.id in named])
    for storage, group in by_project(session, records):
        for remote in storage.evidence_remotes():
            remote.remove(group, set(purge.removed))


def _may_be_sent(session: Session, storage: Storage, record: Record) -> bool:
    chunks = map(session.evidence.chunk, record.evidence_hashes())
    if storage.is_private:
        deque(chunks, maxlen=0)  # reading a chunk checks it, and damaged evidence must not spread
        return True
    return not may_leak(record, chunks)


def _upload(session: Session, entries: Sequence[Entry], *, restoring: bool) -> None:
    purged = {name for purge in purges(session) for name in purge.record.records}
    records = [
        stored
        for stored in session.ledger.load_any(entries)
        if stored.id not in purged and not shards_of(stored.record)
    ]
    for storage, group in by_project(session, records):
        if not (remote := storage.evidence_remote):
            continue
        if not restoring:
            session.evidence.fetch(group)
        held = [stored for stored in group if session.evidence.holds(stored.record)]
        if len(held) < len(group) and not restoring:
            lost = next(short(stored.id) for stored in group if stored not in held)
            raise EvidenceMissing(
                f"the evidence of {lost} is no longer on this machine",
                fix=f"Record that it is lost: evreg purge {lost} --reason TEXT",
            )
        if shareable := [stored for stored in held if _may_be_sent(session, storage, stored.record)]:
            remote.send(shareable, session.evidence.path)


def _report(session: Session, entries: Sequence[Entry], evidence: str = "") -> Exchange:
    return Exchange(
        remote=str(session.storage.required_remote()),
        records=[entry.id for entry in entries],
        kinds=Counter(entry.kind for entry in entries),
        evidence=evidence,
        checkpoint=session.ledger.store.tip(FETCHED),
    )


def push_with(session: Session, *, restore: bool = False) -> Exchange:
    sync = Sync(session.ledger, session.storage.required_remote())
    moves = OutgoingMoves(session, restoring=restore)
    sent = sync.push(partial(_upload, session, restoring=restore), moves.hold_back, restore=restore)
    if restore:
        just_sent = set(sent)
        shared = (entry for entry in session.ledger.newest_first() if not entry.serial and entry not in just_sent)
        _upload(session, list(shared), restoring=True)
    for purge in session.ledger.load(Purge, [entry for entry in sent if entry.kind == "purge"]):
        remove_from_remotes(session, purge.record)
    moves.finish(sent)
    remotes = (
        storage.evidence_remote for storage, _ in by_project(session, session.ledger.load_any(sent)) if storage.kind
    )
    return _report(session, sent, ", ".join(sorted({str(remote) for remote in remotes if remote})))


def push(*, restore: bool = False) -> Exchange:
    """Evidence goes first, so that no shared record cites a gap. `restore` resends what the remote lost."""
    return push_with(Session(), restore=restore)


def pull(*, evidence: bool = False, accept_rewrite: bool = False) -> Exchange:
    """Fetch the whole ledger, so that it can be used offline. Other commands fetch just what they read."""
    session = Session()
    session.require_writable()
    store = session.ledger.store
    sync = Sync(session.ledger, session.storage.required_remote())
    arrived = sync.fetch("accept" if accept_rewrite else "refuse", history=True)
    store.obtain(store.files(SHARED).values())
    done = [purge.record for purge in purges(session)]
    gone = {name for purge in done for name in purge.records}
    removed = {digest for purge in done for digest in purge.removed if session.evidence.path(digest).exists()}
    if not (removed or evidence):
        return _report(session, arrived)
    kept = session.ledger.load_any([entry for entry in session.ledger.newest_first() if entry.id not in gone])
    # A later run may have given the very same outputs.
    if unused := removed.difference(*(stored.record.evidence_hashes() for stored in kept)):
        discard_here(session, unused)
    asked = {place for _, group in by_project(session, kept) if evidence for place in session.evidence.fetch(group)}
    return _report(session, arrived, ", ".join(sorted(asked)))
