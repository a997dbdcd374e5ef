"""`evreg purge`: remove evidence for good, and say so in the ledger."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated

from evreg.console import options as o
from evreg.console.commands import SHARING, command
from evreg.describe import count
from evreg.errors import EvregError, UsageError
from evreg.hashing import short
from evreg.ledger.evidence_remotes import Records
from evreg.models.records import Record, Run
from evreg.models.sharing import Purged
from evreg.render.text import at_most
from evreg.workflows import purged
from evreg.workflows.push import push_with
from evreg.workflows.session import Session

_DAYS = {"h": 1 / 24, "hour": 1 / 24, "": 1, "d": 1, "day": 1, "w": 7, "week": 7, "month": 30, "y": 365, "year": 365}
_MOST_LISTED = 30


def parse_age(text: str) -> timedelta:
    match = re.fullmatch(r"(\d{1,5}(?:\.\d+)?)\s*([a-z]+?(?=s?$)|)s?", text.strip().lower())
    if not match or match[2] not in _DAYS or (not match[2] and text.strip().lower().endswith("s")):
        raise UsageError(f"'{text}' is not an age", fix="Write it like 90d, 12w, 6months, 1y or 48h.")
    return timedelta(days=float(match[1]) * _DAYS[match[2]])


def _named(records: Records, name: str) -> str:
    found = [stored.id for stored in records if len(name) >= 6 and stored.id.startswith(name)]
    if not found:
        raise UsageError(f"'{name}' is not the id of a record with evidence", fix="`evreg log` lists run ids.")
    if len(found) > 1:
        raise UsageError(f"'{name}' could be {' or '.join(map(short, found))}", fix="Give more of the id.")
    return found[0]


def _is_older(session: Session, record: Record, age: timedelta) -> bool:
    """A run is as old as the oldest output or reply that it reused."""
    created = datetime.fromisoformat((isinstance(record, Run) and record.reused_since) or record.created)
    ours = getattr(record, "root", None) in (None, session.root)
    return ours and session.now - created.replace(tzinfo=created.tzinfo or UTC) > age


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
    records, gone = purged.with_evidence(session), purged.purged_ids(purged.purges(session))
    old = [stored.id for stored in records if age is not None and _is_older(session, stored.record, age)]
    chosen = purged.with_their_copies([*old, *(_named(records, name) for name in runs)], records, by_reuse=age is None)
    ids = {stored.id for stored in chosen}
    kept = [stored for stored in records if stored.id not in ids and stored.id not in gone]
    fresh = [stored for stored in chosen if stored.id not in gone]
    unused, held = purged.cited(chosen) - purged.cited(kept), purged.cited(fresh)
    sources = {source for stored in fresh if stored.record.kind == "run" for source in purged.made_from(stored.record)}
    result = Purged(
        records=[stored.id for stored in fresh],
        removed=sorted(held & unused),
        spared=sorted(held - unused),
        copies=[stored.id for stored in kept if stored.id in sources],
        dry_run=dry_run,
    )
    if dry_run:
        return result
    session.require_writable()
    purged.record_purge(session, fresh, unused, reason.strip(), key)
    if runs or fresh:
        purged.discard_here(session, unused)
    # The ledger is pushed before anything shared is removed. If that is cut short, the same command finishes it.
    if session.storage.ledger_remote and any(stored.record.shareable for stored in chosen):
        try:
            push_with(session)
            purged.remove_from_remotes(session, ids & gone, unused)
        except EvregError as error:
            error.fix = f"The shared copy may still be there: run this purge again.\n{error.fix}"
            raise
    return result
