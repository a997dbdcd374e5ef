"""`evreg push` and `evreg pull`: share the local ledger, and get everyone else's."""

from collections import Counter, deque
from collections.abc import Collection, Sequence
from functools import partial
from typing import Annotated

from evreg.console import options as o
from evreg.console.commands import SHARING, command
from evreg.describe import count
from evreg.errors import EvidenceMissing
from evreg.hashing import short
from evreg.ledger.evidence_remotes import shards_of
from evreg.ledger.layout import FETCHED, SHARED, Entry
from evreg.ledger.privacy import may_leak
from evreg.ledger.sync import Sync
from evreg.models.records import Record, Run
from evreg.models.sharing import Exchange, Purge
from evreg.workflows import purged
from evreg.workflows.outgoing_moves import OutgoingMoves
from evreg.workflows.session import Session
from evreg.workflows.storage import Storage


def _may_be_sent(session: Session, storage: Storage, record: Record) -> bool:
    # The work tree's config overrules an earlier one of its own branch, but not another branch's.
    if isinstance(record, Run) and storage.had_another_store(session.git, record.commit, record):
        if not session.history.is_ancestor(record.commit, "HEAD"):
            return False
    chunks = map(session.evidence.chunk, record.evidence_hashes())
    if storage.is_private:
        deque(chunks, maxlen=0)  # reading a chunk checks it, and damaged evidence must not spread
        return True
    return not may_leak(record, chunks)


def _upload(session: Session, entries: Sequence[Entry], *, restoring: bool) -> None:
    gone = purged.purged_ids(purged.purges(session))
    records = session.ledger.load_any([entry for entry in entries if entry.id not in gone])
    for storage, group in session.storage.by_project(item for item in records if not shards_of(item.record)).items():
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


def _report(session: Session, entries: Sequence[Entry], places: Collection[str] = ()) -> Exchange:
    return Exchange(
        remote=str(session.storage.required_remote()),
        records=[entry.id for entry in entries],
        kinds=Counter(entry.kind for entry in entries),
        evidence=", ".join(sorted(places)),
        checkpoint=session.ledger.store.tip(FETCHED),
    )


def push_with(session: Session, *, restore: bool = False) -> Exchange:
    """Evidence goes first, so that no shared record cites a gap."""
    sync = Sync(session.ledger, session.storage.required_remote())
    moves = OutgoingMoves(session, restoring=restore)
    upload, catch_up = partial(_upload, session, restoring=restore), partial(purged.purge_unshared_copies, session)
    sent = sync.push(upload, moves.hold_back, catch_up, restore=restore)
    if restore:
        just_sent = set(sent)
        shared = (entry for entry in session.ledger.newest_first() if not entry.serial and entry not in just_sent)
        upload(list(shared))
    for purge in session.ledger.load(Purge, [entry for entry in sent if entry.kind == "purge"]):
        purged.remove_from_remotes(session, purge.record.records, purge.record.removed)
    moves.finish(sent)
    stores = session.storage.by_project(session.ledger.load_any(sent))
    places = {str(storage.evidence_remote) for storage in stores if storage.kind and storage.evidence_remote}
    return _report(session, sent, places)


def _kinds(result: Exchange) -> str:
    return ", ".join(count(number, kind) for kind, number in result.kinds.items())


def _push_view(result: Exchange) -> list[str]:
    if not result.records:
        return [f"{result.remote} is up to date. Drafts and partial runs stay here."]
    evidence = f" The evidence is in {result.evidence}." if result.evidence else ""
    return [f"Pushed {_kinds(result)} to {result.remote}.{evidence}", f"checkpoint {result.checkpoint}"]


@command(SHARING, _push_view)
def push(
    restore: Annotated[bool, o.flag("Also send the records and evidence that the remote has lost.")] = False,
) -> Exchange:
    """Share new records and their evidence. Drafts and partial runs stay here.

    Example: evreg push
    """
    return push_with(Session(), restore=restore)


def _pull_view(result: Exchange) -> list[str]:
    if result.checkpoint is None:
        return [f"{result.remote} has no ledger yet."]
    news = f"Pulled {_kinds(result)} from" if result.records else "Up to date with"
    evidence = f" Evidence was fetched from {result.evidence}." if result.evidence else ""
    return [f"{news} {result.remote}.{evidence}"]


@command(SHARING, _pull_view)
def pull(
    evidence: Annotated[bool, o.flag("Also fetch every run's outputs.")] = False,
    accept_rewrite: Annotated[bool, o.flag("Take a rewound or rewritten ledger as it now is.")] = False,
) -> Exchange:
    """Fetch the whole ledger, for use offline. Other commands fetch what they need by themselves.

    Example: evreg pull --evidence
    """
    session = Session()
    session.require_writable()
    store = session.ledger.store
    sync = Sync(session.ledger, session.storage.required_remote())
    arrived = sync.fetch("accept" if accept_rewrite else "refuse", history=True)
    store.obtain(store.files(SHARED).values())
    purged.purge_unshared_copies(session)
    done = purged.purges(session)
    removed = {digest for purge in done for digest in purge.record.removed if session.evidence.path(digest).exists()}
    kept = purged.with_evidence(session, without=purged.purged_ids(done)) if removed or evidence else []
    # A later run may have given the very same outputs.
    if unused := removed - purged.cited(kept):
        purged.discard_here(session, unused)
    groups = session.storage.by_project(kept).values() if evidence else ()
    return _report(session, arrived, {place for group in groups for place in session.evidence.fetch(group)})
