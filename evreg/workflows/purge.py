"""`evreg purge`: remove evidence for good, and say so in the ledger."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated

from evreg.console import options as o
from evreg.console.commands import SHARING, command
from evreg.describe import count
from evreg.errors import EvregError, UsageError
from evreg.hashing import short
from evreg.ledger.evidence_remotes import Records, shards_of
from evreg.models.judging import Preference
from evreg.models.records import Record, Run, Stored
from evreg.models.sharing import Purge, Purged
from evreg.render.text import at_most
from evreg.workflows.push import discard_here, push_with, remove_from_remotes
from evreg.workflows.session import Session

_DAYS = {"h": 1 / 24, "hour": 1 / 24, "": 1, "d": 1, "day": 1, "w": 7, "week": 7, "month": 30, "y": 365, "year": 365}
_MOST_LISTED = 30


def parse_age(text: str) -> timedelta:
    match = re.fullmatch(r"(\d{1,5}(?:\.\d+)?)\s*([a-z]+?(?=s?$)|)s?", text.strip().lower())
    if not match or match[2] not in _DAYS or (not match[2] and text.strip().lower().endswith("s")):
        raise UsageError(f"'{text}' is not an age", fix="Write it like 90d, 12w, 6months, 1y or 48h.")
    return timedelta(days=float(match[1]) * _DAYS[match[2]])


def _named(records: Records, name: str) -> Stored[Record]:
    found = [stored for stored in records if len(name) >= 6 and stored.id.startswith(name)]
    if not found:
        raise UsageError(f"'{name}' is not the id of a record with evidence", fix="`evreg log` lists run ids.")
    if len(found) > 1:
        raise UsageError(f"'{name}' could be {' or '.join(short(f.id) for f in found)}", fix="Give more of the id.")
    return found[0]


def _is_older(session: Session, record: Record, age: timedelta) -> bool:
    """A run is as old as the oldest output or reply that it reused."""
    created = datetime.fromisoformat((isinstance(record, Run) and record.reused_since) or record.created)
    ours = not isinstance(record, Run) or record.root == session.root
    return ours and session.now - created.replace(tzinfo=created.tzinfo or UTC) > age


def _cited(records: Records) -> set[str]:
    return {digest for stored in records for digest in stored.record.evidence_hashes()}


def _made_from(record: Record, *, by_reuse: bool = True) -> tuple[str, ...]:
    """The records whose outputs this one's evidence holds or quotes."""
    if isinstance(record, Preference):
        return record.candidate_run, record.baseline_run
    return (*_originals(record), *(record.reused_from if by_reuse else ())) if isinstance(record, Run) else ()


def _originals(record: Record) -> tuple[str, ...]:
    """A retry's or re-scoring's run, an adopted draft and a joined run's shards: the same outputs under another id."""
    return (*record.joined, *filter(None, [record.parent])) if isinstance(record, Run) else ()


def _reachable(start: Iterable[str], links: Mapping[str, Iterable[str]]) -> set[str]:
    found = set(pending := list(start))
    while pending:
        pending += (new := set(links.get(pending.pop(), ())) - found)
        found |= new
    return found


def _with_their_copies(chosen: Records, records: Records, *, by_reuse: bool) -> list[Stored[Record]]:
    """A purge by age does not follow reuse, which links each of main's runs to the next, up to today's."""
    copies = defaultdict(list)
    for stored in records:
        for source in _made_from(stored.record, by_reuse=by_reuse):
            copies[source].append(stored.id)
    originals = {stored.id: _originals(stored.record) for stored in records}
    ids = _reachable(_reachable((stored.id for stored in chosen), originals), copies)
    digests = _cited([stored for stored in records if stored.id in ids])
    return [
        stored
        for stored in records
        if stored.id in ids or (not stored.record.shareable and digests.issuperset(stored.record.evidence_hashes()))
    ]


def _view(result: Purged) -> Iterator[str]:
    if not result.records:
        yield "Nothing is left to purge."
        return
    verb = "Would purge" if result.dry_run else "Purged"
    yield f"{verb} the evidence of {count(len(result.records), 'record')} ({count(len(result.removed), 'file')}):"
    yield from at_most([f"  {short(name)}" for name in result.records], _MOST_LISTED)
    if result.spared:
        yield f"Spared {count(len(result.spared), 'file')} that other records cite."
    if result.copies:
        yield f"Some outputs were reused from runs that keep them: {' '.join(map(short, result.copies))}"


@command(SHARING, _view)
def purge(
    reason: Annotated[str, o.option("TEXT", "Why; kept in the ledger for ever.")],
    runs: Annotated[Sequence[str], o.argument("Ids of runs, or of other records with evidence.")] = (),
    older_than: Annotated[str | None, o.option("AGE", "Everything older than this: 90d, 12w, 1y.")] = None,
    dry_run: Annotated[bool, o.flag("Only list what would go.")] = False,
    key: o.Key = None,
) -> Purged:
    """Remove outputs here and on the remote, and record who did it and why. Scores stay.

    Example: evreg purge --older-than 90d --reason "Retention policy"
    """
    if bool(runs) == bool(older_than):
        raise UsageError("name runs, or give an age, but not both", fix="For example: --older-than 90d")
    if not reason.strip():
        raise UsageError("the reason is empty", fix="Say why. Don't quote the data: the ledger keeps this for ever.")
    age = parse_age(older_than) if older_than else None
    session = Session(fetch=True)
    everything = session.ledger.load_any(list(session.ledger.newest_first()))
    records = [stored for stored in everything if stored.record.evidence_hashes()]
    earlier = [stored.record for stored in everything if isinstance(stored.record, Purge)]
    gone = {name for done in earlier for name in done.records}
    old = [stored for stored in records if age is not None and _is_older(session, stored.record, age)]
    chosen = _with_their_copies([*old, *(_named(records, name) for name in runs)], records, by_reuse=age is None)
    ids = {stored.id for stored in chosen}
    kept = [stored for stored in records if stored.id not in ids and stored.id not in gone]
    fresh = [stored for stored in chosen if stored.id not in gone]
    removed = _cited(fresh) - _cited(kept)
    sources = {source for stored in fresh if stored.record.kind == "run" for source in _made_from(stored.record)}
    result = Purged(
        records=[stored.id for stored in fresh],
        removed=sorted(removed),
        spared=sorted(_cited(fresh) - removed),
        copies=[stored.id for stored in kept if stored.id in sources],
        dry_run=dry_run,
    )
    if dry_run:
        return result
    session.require_writable()
    for shared in (True, False):
        if any(stored.record.shareable == shared for stored in fresh):
            # Shards that an earlier purge spared for their joined run are named again.
            shards = {name for stored in fresh for name in shards_of(stored.record)}
            group = [f for f in chosen if f.record.shareable == shared and (f.id not in gone or f.id in shards)]
            record = Purge(
                **session.stamp(),
                reason=reason.strip(),
                records=tuple(stored.id for stored in group),
                removed=tuple(sorted(removed & _cited(group))),
                shared=shared,
            )
            session.ledger.append(record, key=session.signing_key(key))
    if runs or fresh:
        discard_here(session, _cited(chosen) - _cited(kept))
    # The ledger is pushed before anything shared is removed. If that is cut short, the same command finishes it.
    if session.storage.ledger_remote and any(stored.record.shareable for stored in chosen):
        try:
            push_with(session)
            for done in earlier:
                if done.shared and ids.intersection(done.records):
                    remove_from_remotes(session, done.records, set(done.removed) - _cited(kept))
        except EvregError as error:
            error.fix = f"The shared copy may still be there: run this purge again.\n{error.fix}"
            raise
    return result
