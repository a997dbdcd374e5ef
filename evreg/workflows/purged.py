"""Which records a purge covers, and the removal of their evidence."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from evreg.ledger.evidence_remotes import Records
from evreg.ledger.layout import FETCHED
from evreg.ledger.written import REPORTS_FOLDER
from evreg.models.judging import Preference
from evreg.models.records import Record, Run, Stored
from evreg.models.sharing import Purge
from evreg.workflows.session import Session


def purges(session: Session) -> list[Stored[Purge]]:
    return session.ledger.load(Purge, list(session.ledger.newest_first("purge")))


def purged_ids(records: Records) -> set[str]:
    """The ids that the purges among the records name."""
    return {name for stored in records if isinstance(stored.record, Purge) for name in stored.record.records}


def with_evidence(session: Session, without: Collection[str] = ()) -> list[Stored[Record]]:
    records = session.ledger.load_any([entry for entry in session.ledger.newest_first() if entry.id not in without])
    return [stored for stored in records if stored.record.evidence_hashes()]


def cited(records: Records) -> set[str]:
    return {digest for stored in records for digest in stored.record.evidence_hashes()}


def _originals(record: Record) -> tuple[str, ...]:
    """A retry's or re-scoring's run, an adopted draft and a joined run's shards: the same outputs under another id."""
    return (*record.joined, *filter(None, [record.parent])) if isinstance(record, Run) else ()


def made_from(record: Record, *, by_reuse: bool = True) -> tuple[str, ...]:
    """The records whose outputs this one's evidence holds or quotes."""
    if isinstance(record, Preference):
        return record.candidate_run, record.baseline_run
    return (*_originals(record), *(record.reused_from if by_reuse else ())) if isinstance(record, Run) else ()


def _reachable(start: Iterable[str], links: Mapping[str, Iterable[str]]) -> set[str]:
    found = set(pending := list(start))
    while pending:
        pending += (new := set(links.get(pending.pop(), ())) - found)
        found |= new
    return found


def with_their_copies(chosen: Iterable[str], records: Records, *, by_reuse: bool = True) -> list[Stored[Record]]:
    """A purge by age does not follow reuse, which links each of main's runs to the next, up to today's."""
    copies = defaultdict(list)
    for stored in records:
        for source in made_from(stored.record, by_reuse=by_reuse):
            copies[source].append(stored.id)
    ids = _reachable(_reachable(chosen, {stored.id: _originals(stored.record) for stored in records}), copies)
    digests = cited([stored for stored in records if stored.id in ids])
    return [stored for stored in records if stored.id in ids or _is_local_copy(stored.record, digests)]


def _is_local_copy(record: Record, digests: set[str]) -> bool:
    return not record.shareable and digests.issuperset(record.evidence_hashes())


def record_purge(session: Session, records: Records, removed: set[str], reason: str, key: Path | None = None) -> None:
    """Drafts and partial runs get a record of their own, which stays here as they do."""
    for shared in (True, False):
        if group := [stored for stored in records if stored.record.shareable == shared]:
            ids, digests = tuple(stored.id for stored in group), tuple(sorted(removed & cited(group)))
            purge = Purge(**session.stamp(), reason=reason, records=ids, removed=digests, shared=shared)
            session.ledger.append(purge, key=session.signing_key(key))


def purge_unshared_copies(session: Session) -> None:
    """Whoever purged could not know of this clone's drafts, nor of the runs that it has yet to push."""
    ledger, done = session.ledger, purges(session)
    pushed, gone = ledger.last_position(FETCHED), purged_ids(done)
    if not (shared := [purge for purge in done if purge.record.shared and purge.position <= pushed]):
        return
    entries = [entry for entry in ledger.newest_first() if entry.serial or entry.position > pushed]
    ours = [stored for stored in ledger.load_any(entries) if stored.record.evidence_hashes() and stored.id not in gone]
    for purge in shared:
        # A later draft may have given the very same outputs.
        earlier, removed = (item for item in ours if item.position < purge.position), set(purge.record.removed)
        drafts = [item.id for item in earlier if _is_local_copy(item.record, removed)]
        if copies := with_their_copies([*purge.record.records, *drafts], ours):
            gone.update(stored.id for stored in copies)
            ours = [stored for stored in ours if stored.id not in gone]
            record_purge(session, copies, cited(copies) - cited(with_evidence(session, gone)), purge.record.reason)


def discard_here(session: Session, digests: Collection[str]) -> None:
    """Delete evidence from this machine, with the caches and reports that may quote it."""
    session.evidence.discard(digests)
    session.ledger.store.home.forget_outputs()
    session.written.delete_under(session.top / session.root / REPORTS_FOLDER)


def remove_from_remotes(session: Session, purged: Collection[str], digests: Collection[str]) -> None:
    """Remove purged records' evidence from every shared place. Doing so twice is harmless."""
    named = set(purged)
    records = session.ledger.load_any([entry for entry in session.ledger.newest_first() if entry.id in named])
    for storage, group in session.storage.by_project(records).items():
        for remote in storage.evidence_remotes():
            remote.remove(group, set(digests))
