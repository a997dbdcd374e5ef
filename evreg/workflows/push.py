"""`evreg push` and `evreg pull`: share the local ledger, and get everyone else's."""

from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Annotated

from evreg.console import options as o
from evreg.console.commands import SHARING, command
from evreg.describe import count
from evreg.errors import EvidenceMissing, RemoteError, UsageError
from evreg.hashing import short
from evreg.ledger.evidence_remotes import Records, shards_of
from evreg.ledger.layout import FETCHED, SHARED, Entry
from evreg.ledger.privacy import may_leak
from evreg.ledger.sync import Sync
from evreg.ledger.written import REPORTS_FOLDER
from evreg.models.moves import Move
from evreg.models.records import Record, Stored
from evreg.models.sharing import Exchange, Purge
from evreg.vcs.git import complaint
from evreg.workflows.aliases import Aliases
from evreg.workflows.session import Session
from evreg.workflows.storage import Storage


def by_project(session: Session, records: Records) -> Iterator[tuple[Storage, Records]]:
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


def remove_from_remotes(session: Session, purged: Collection[str], digests: Collection[str]) -> None:
    """Remove purged records' evidence from every shared place. Doing so twice is harmless."""
    named = set(purged)
    records = session.ledger.load_any([entry for entry in session.ledger.newest_first() if entry.id in named])
    for storage, group in by_project(session, records):
        for remote in storage.evidence_remotes():
            remote.remove(group, set(digests))


def _may_be_sent(session: Session, storage: Storage, record: Record) -> bool:
    chunks = map(session.evidence.chunk, record.evidence_hashes())
    if storage.is_private:
        deque(chunks, maxlen=0)  # reading a chunk checks it, and damaged evidence must not spread
        return True
    return not may_leak(record, chunks)


def _upload(session: Session, entries: Sequence[Entry], *, restoring: bool) -> None:
    purged = {name for purge in purges(session) for name in purge.record.records}
    records = session.ledger.load_any([entry for entry in entries if entry.id not in purged])
    for storage, group in by_project(session, [stored for stored in records if not shards_of(stored.record)]):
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


def push_tags(session: Session, tags: Sequence[str]) -> None:
    git, remote = session.git, session.history.remote_name
    if refs := [f"refs/tags/{tag}" for tag in tags if git.commit(f"refs/tags/{tag}")]:
        if (done := git.attempt("push", "--quiet", "--no-follow-tags", remote, *refs)).returncode:
            raise RemoteError(
                f"the ledger was pushed, but its tags were not: {complaint(done)}",
                fix=f"Run: git push {remote} {' '.join(refs)}",
            )


class OutgoingMoves:
    """Only a move that counts may leave, so that no alias's history forks."""

    def __init__(self, session: Session, *, restoring: bool) -> None:
        self._session, self._restoring = session, restoring
        self._refused: dict[str, tuple[Move, str]] = {}  # id -> the move, and why
        self._kept: set[str] = set()

    def hold_back(self, outgoing: Sequence[Entry]) -> list[Entry]:
        session, entries = self._session, [entry for entry in outgoing if entry.kind == "move"]
        moves = {stored.id: stored.record for stored in session.ledger.load(Move, entries)}
        ignored: dict[str, str] = {}
        for root, name in {(move.root, move.alias) for move in moves.values()}:
            aliases = Aliases(session.ledger, session.signer_history(root), root)
            # What a restore sends back was judged when it was first pushed.
            ignored |= aliases.replay(name, pushing=() if self._restoring else moves).ignored
        self._refused |= {name: (move, ignored[name]) for name, move in moves.items() if name in ignored}
        for commit in {move.commit for name, move in moves.items() if name not in ignored} - self._kept:
            self._keep_on_remote(commit)
        return [entry for entry in entries if entry.id in ignored]

    def _keep_on_remote(self, commit: str) -> None:
        """The next promotion is gated against this commit, even once its branch is deleted."""
        git, history = self._session.git, self._session.history
        self._kept.add(commit)
        if git.commit(commit) and not history.git.is_ancestor(commit, history.default_commit):
            # Someone who may push only the ledger has put the commit on the remote in another way.
            git.attempt("push", "--no-follow-tags", history.remote_name, f"{commit}:refs/evreg/releases/{commit}")

    def finish(self, sent: Sequence[Entry]) -> None:
        """Tags follow their moves. A refused move is an error, unless a later one of its alias got through."""
        session = self._session
        moves = [stored.record for stored in session.ledger.load(Move, [item for item in sent if item.kind == "move"])]
        tags = [tag for move in moves for tag in move.tags]
        for identifier, (move, _) in self._refused.items():
            for tag in set(move.tags).difference(tags):
                if identifier.encode() in (session.git.blob(f"refs/tags/{tag}") or b""):
                    session.git.raw("tag", "--delete", tag)
        push_tags(session, tags)
        for move, why in self._refused.values():
            of_its_alias = (new for new in moves if (new.root, new.alias) == (move.root, move.alias))
            if not any(new.created > move.created for new in of_its_alias):
                raise UsageError(
                    f"your move of {move.alias} to {move.commit[:8]} was refused: {why}",
                    fix="Your other records were pushed. Fetch and look: evreg pull && evreg status\n"
                    f"Then run `evreg {move.action}` again, if you still want to.",
                )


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
    sent = sync.push(partial(_upload, session, restoring=restore), moves.hold_back, restore=restore)
    if restore:
        just_sent = set(sent)
        shared = (entry for entry in session.ledger.newest_first() if not entry.serial and entry not in just_sent)
        _upload(session, list(shared), restoring=True)
    for purge in session.ledger.load(Purge, [entry for entry in sent if entry.kind == "purge"]):
        remove_from_remotes(session, purge.record.records, purge.record.removed)
    moves.finish(sent)
    stores = (storage for storage, _ in by_project(session, session.ledger.load_any(sent)))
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
    return _report(session, arrived, asked)
