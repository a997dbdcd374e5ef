"""Remove evidence for good, and say so in the ledger."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from evreg.errors import EvregError, UsageError
from evreg.hashing import short
from evreg.ledger.evidence_remotes import shards_of
from evreg.models.records import Record, Run, Stored
from evreg.models.sharing import Purge, Purged
from evreg.workflows.push import carry_out, push_with
from evreg.workflows.session import Folder, Session

_DAYS = {"h": 1 / 24, "hour": 1 / 24, "": 1, "d": 1, "day": 1, "w": 7, "week": 7, "month": 30, "y": 365, "year": 365}
Records = Sequence[Stored[Record]]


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
    created = datetime.fromisoformat(record.created)
    ours = not isinstance(record, Run) or record.root == session.root
    return ours and session.now - created.replace(tzinfo=created.tzinfo or UTC) > age


def _cited(records: Records) -> set[str]:
    return {digest for stored in records for digest in stored.record.evidence_hashes()}


def _with_their_twins(chosen: Records, records: Records) -> list[Stored[Record]]:
    """A joined run's shards, and the draft that a run was adopted from, are the same outputs under another id."""
    ids = {name for stored in chosen for name in (stored.id, *shards_of(stored.record))}
    digests = _cited(chosen)
    return [
        stored
        for stored in records
        if stored.id in ids or (not stored.record.shareable and digests.issuperset(stored.record.evidence_hashes()))
    ]


def purge(
    names: Sequence[str] = (),
    *,
    reason: str,
    older_than: str | None = None,
    dry_run: bool = False,
    key: Path | None = None,
    cwd: Folder = None,
) -> Purged:
    """The ledger is pushed before anything shared is removed. If that is cut short, the same call finishes it."""
    if bool(names) == bool(older_than):
        raise UsageError("name runs, or give an age, but not both", fix="For example: --older-than 90d")
    if not reason.strip():
        raise UsageError("the reason is empty", fix="Say why. Don't quote the data: the ledger keeps this for ever.")
    age = parse_age(older_than) if older_than else None
    session = Session(cwd, fetch=True)
    everything = session.ledger.load_any(list(session.ledger.newest_first()))
    records = [stored for stored in everything if stored.record.evidence_hashes()]
    earlier = [stored.record for stored in everything if isinstance(stored.record, Purge)]
    gone = {name for done in earlier for name in done.records}
    old = [stored for stored in records if age is not None and _is_older(session, stored.record, age)]
    chosen = _with_their_twins([*old, *(_named(records, name) for name in names)], records)
    ids = {stored.id for stored in chosen}
    kept = [stored for stored in records if stored.id not in ids and stored.id not in gone]
    fresh = [stored for stored in chosen if stored.id not in gone]
    removed = _cited(fresh) - _cited(kept)
    result = Purged(
        records=[stored.id for stored in fresh],
        removed=sorted(removed),
        spared=sorted(_cited(fresh) - removed),
        copies=[stored.id for stored in kept if getattr(stored.record, "parent", None) in ids],
        dry_run=dry_run,
    )
    if dry_run:
        return result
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
    session.evidence.discard(_cited(chosen) - _cited(kept))
    if session.storage.ledger_remote and any(stored.record.shareable for stored in chosen):
        try:
            push_with(session)
            for done in earlier:
                if done.shared and ids.intersection(done.records):
                    carry_out(session, done.model_copy(update={"removed": tuple(set(done.removed) - _cited(kept))}))
        except EvregError as error:
            error.fix = f"The shared copy may still be there: run this purge again.\n{error.fix}"
            raise
    return result
