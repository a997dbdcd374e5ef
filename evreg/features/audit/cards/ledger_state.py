"""The state of the ledger that a card was made from, so that a later truncation shows."""

from collections.abc import Collection

from evreg.features.audit.cards.citations import LedgerState
from evreg.hashing import short
from evreg.ledger.layout import FETCHED, SHARED
from evreg.ledger.sync import Sync
from evreg.workflows.session import Session


def current_state(session: Session, cited: Collection[str]) -> LedgerState:
    """Unpushed records are named only if the card cites one, for otherwise they may never be pushed."""
    ledger, unpushed = session.ledger, []
    pushed = ledger.last_position(FETCHED)
    for entry in ledger.newest_first():
        if entry.position <= pushed:
            break
        if not entry.serial and entry.kind != "move":  # a push may yet refuse a move
            unpushed.append(short(entry.id))
    newest = unpushed[0] if set(cited).intersection(unpushed) else None
    return LedgerState(checkpoint=ledger.store.tip(FETCHED), newest_record=newest)


def what_was_lost(session: Session, state: LedgerState) -> str | None:
    ledger, store = session.ledger, session.ledger.store
    if state.newest_record and not any(entry.id.startswith(state.newest_record) for entry in ledger.newest_first()):
        return f"it was made from a ledger with the record {state.newest_record}, which was dropped or never pushed"
    if not state.checkpoint or store.tip(FETCHED) == state.checkpoint:
        return None
    if store.is_shallow and session.fetch and (remote := session.storage.ledger_remote):
        Sync(ledger, remote).fetch(history=True)
    # Offline, a shallow copy of the ledger cannot tell.
    if store.is_shallow or store.git.is_ancestor(state.checkpoint, SHARED):
        return None
    return f"the ledger was truncated or rewritten: its checkpoint {short(state.checkpoint)} is gone"
