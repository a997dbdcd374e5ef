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
    found = [filed for filed in records if len(name) >= 6 and filed.id.startswith(name)]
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
    return {digest for filed in records for digest in filed.record.evidence_hashes()}


def _with_their_twins(chosen: Records, records: Records) -> list[Stored[Record]]:
    """A joined run's shards, and the draft that a run was adopted from, are the same outputs under another id."""
    ids = {name for filed in chosen for name in (filed.id, *shards_of(filed.record))}
    digests = _cited(chosen)
    return [
        filed
        for filed in records
        if filed.id in ids or (not filed.record.shareable and digests.issuperset(filed.record.evidence_hashes()))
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
    records = [filed for filed in everything if filed.record.evidence_hashes()]
    earlier = [filed.record for filed in everything if isinstance(filed.record, Purge)]
    gone = {name for done in earlier for name in done.records}
    old = [filed for filed in records if age is not None and _is_older(session, filed.record, age)]
    chosen = _with_their_twins([*old, *(_named(records, name) for name in names)], records)
    ids = {filed.id for filed in chosen}
    kept = [filed for filed in records if filed.id not in ids and filed.id not in gone]
    fresh = [filed for filed in chosen if filed.id not in gone]
    removed = _cited(fresh) - _cited(kept)
    result = Purged(
        records=[filed.id for filed in fresh],
        removed=sorted(removed),
        spared=sorted(_cited(fresh) - removed),
        copies=[filed.id for filed in kept if getattr(filed.record, "parent", None) in ids],
        dry_run=dry_run,
    )
    if dry_run:
        return result
    for shared in (True, False):
        if any(filed.record.shareable == shared for filed in fresh):
            # Shards that an earlier purge spared for their joined run are named again.
            shards = {name for filed in fresh for name in shards_of(filed.record)}
            group = [f for f in chosen if f.record.shareable == shared and (f.id not in gone or f.id in shards)]
            record = Purge(
                **session.stamp(),
                reason=reason.strip(),
                records=tuple(filed.id for filed in group),
                removed=tuple(sorted(removed & _cited(group))),
                shared=shared,
            )
            session.ledger.append(record, key=session.signing_key(key))
    session.evidence.discard(_cited(chosen) - _cited(kept))
    if session.storage.ledger_remote and any(filed.record.shareable for filed in chosen):
        try:
            push_with(session)
            for done in earlier:
                if done.shared and ids.intersection(done.records):
                    carry_out(session, done.model_copy(update={"removed": tuple(set(done.removed) - _cited(kept))}))
        except EvregError as error:
            error.fix = f"The shared copy may still be there: run this purge again.\n{error.fix}"
            raise
    return result
