"""Reading aliases from the ledger."""

from collections.abc import Collection

from evreg.errors import DamagedRecord, EmptyAlias, suggest
from evreg.hashing import short
from evreg.ledger.layout import FETCHED
from evreg.ledger.ledger import Ledger
from evreg.models.moves import Alias, Move, SignedMove
from evreg.models.records import Stored
from evreg.workflows.signers import SignerHistory, lists_anyone


def every_move(ledger: Ledger) -> list[Stored[Move]]:
    """Of every project in the repository, oldest first."""
    return ledger.load(Move, sorted(ledger.index("alias")))


class Aliases:
    """One project's aliases, as the ledger has them when this is made."""

    def __init__(self, ledger: Ledger, signers: SignerHistory, root: str) -> None:
        self._ledger, self._signers = ledger, signers
        self.moves = [stored for stored in every_move(ledger) if stored.record.root == root]
        self.names = sorted({stored.record.alias for stored in self.moves})

    def _signed(self, stored: Stored[Move], allowed_signers: str) -> SignedMove:
        return SignedMove(stored, self._ledger.signers_then(stored, allowed_signers), lists_anyone(allowed_signers))

    def replay(self, name: str, pushing: Collection[str] = ()) -> Alias:
        """Each move is judged by the signers of its time. Those that we are `pushing` must satisfy today's too."""
        alias, newest = Alias(name), None
        for stored in self.moves:
            cited = self._signers.branched_from(stored.record.signers_from)
            # A move cannot go back to signers that an earlier move, of any alias, had already left behind.
            newest = self._signers.newest(newest, cited)
            if stored.record.alias == name:
                signed = self._signed(stored, self._signers.at(cited and newest))
                if stored.id in pushing and lists_anyone(today := self._signers.at()):
                    signed = signed if self._ledger.signers(stored, today) else SignedMove(stored, (), True)
                alias.apply(signed)
        return alias

    def get(self, name: str) -> Alias:
        """Refuses an alias whose history has a hole, since it would seem to hold an older release than it does."""
        alias, by_id = self.replay(name), {stored.id: stored for stored in self.moves}
        counted = {None, *(signed.stored.id for signed in alias.moves)}
        for stored in map(by_id.__getitem__, alias.ignored):
            move = stored.record
            if move.previous in counted or (self._ledger.store.tip(FETCHED) and not self.is_pushed(stored)):
                continue
            signed = self._signed(stored, self._signers.at(move.signers_from))
            if signed.signers or (move.previous not in by_id and not signed.needs_signature):
                raise DamagedRecord(
                    f"the history of {name} is broken: the move before {short(stored.id)} is missing or does not count",
                    fix="Inspect the ledger with: evreg verify",
                )
        return alias

    def has_lost_moves(self, name: str) -> bool:
        """Whether one no longer counts because the default branch has lost the commit that says who could sign it."""
        ignored = self.get(name).ignored
        cited = (stored.record.signers_from for stored in self.moves if stored.id in ignored)
        return any(commit and not self._signers.branched_from(commit) for commit in cited)

    def all(self) -> list[Alias]:
        return list(map(self.get, self.names))

    def is_pushed(self, stored: Stored[Move]) -> bool:
        return stored.position <= self._ledger.last_position(FETCHED)

    def promotion(self, name: str) -> Stored[Move]:
        if not (promotion := self.get(name).promotion):
            known = f"{suggest(name, self.names)} " if self.names and name not in self.names else ""
            raise EmptyAlias(
                f"nothing has been promoted to '{name}'", fix=f"{known}To start it: evreg promote REV --to {name}"
            )
        return promotion
