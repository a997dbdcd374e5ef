"""The moves of an alias, such as `production`, and what it holds after them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import takewhile
from typing import Literal

from evreg.hashing import digest, short
from evreg.models.base import StoredModel
from evreg.models.records import IndexKey, Record, Stored


class ReleasedModel(StoredModel):
    system: str
    id: str
    hash: str
    files: dict[str, str] = {}  # repository path -> Git blob id, or `dvc:` and its DVC hash


class Move(Record):
    """A promotion or a rollback. `commit` and `version` are what the alias holds after it."""

    kind: Literal["move"] = "move"
    root: str = ""
    alias: str
    action: Literal["promote", "rollback"]
    previous: str | None  # the id of the move before it
    commit: str
    tree: str
    version: str | None = None
    signers_from: str  # the default branch's commit at the time
    reason: str = ""
    tags: tuple[str, ...] = ()

    # Only a promotion has these.
    verdict: str | None = None  # the id of the verdict's record
    runs: tuple[str, ...] = ()
    approvals: tuple[str, ...] = ()
    models: tuple[ReleasedModel, ...] = ()

    def index_keys(self) -> Iterator[IndexKey]:
        yield "alias", digest([self.root, self.alias])


@dataclass(frozen=True)
class SignedMove:
    stored: Stored[Move]
    signers: tuple[str, ...]  # the names that the default branch gave its key at the time
    needs_signature: bool


@dataclass
class Alias:
    """An alias after its moves were replayed in ledger order. Its promotions are a stack, which a rollback pops."""

    name: str
    moves: list[SignedMove] = field(default_factory=list)
    held: list[Stored[Move]] = field(default_factory=list)  # the promotion in force after each move
    stack: list[Stored[Move]] = field(default_factory=list)
    ignored: dict[str, str] = field(default_factory=dict)  # move id -> why it does not count

    @property
    def promotion(self) -> Stored[Move] | None:
        """The promotion whose commit the alias holds."""
        return self.stack[-1] if self.stack else None

    @property
    def last_move(self) -> str | None:
        return self.moves[-1].stored.id if self.moves else None

    def _objection(self, signed: SignedMove) -> str | None:
        move = signed.stored.record
        if signed.needs_signature and not signed.signers:
            return "it is unsigned, or signed by a key that the default branch does not list"
        if move.previous != self.last_move:
            follows = f"it follows move {short(move.previous)}" if move.previous else "it was meant to be the first"
            return f"{follows}, but the last move was {short(self.last_move) if self.last_move else 'none'}"
        if move.action == "rollback" and (len(self.stack) < 2 or self.stack[-2].record.commit != move.commit):
            return "it is a rollback to something other than the promotion before"
        return None

    def apply(self, signed: SignedMove) -> None:
        if objection := self._objection(signed):
            self.ignored[signed.stored.id] = objection
            return
        self.moves.append(signed)
        move, top = signed.stored.record, self.promotion and self.promotion.record
        # Promoting the same release again renews its evidence, and must not cost a rollback.
        if move.action == "rollback" or (top and (top.commit, top.version) == (move.commit, move.version)):
            self.stack.pop()
        if move.action == "promote":
            self.stack.append(signed.stored)
        self.held.append(self.stack[-1])

    def at(self, moment: datetime) -> "Alias":
        """As it was. The ledger's order decides, so a slow clock cannot put a move before the one that it follows."""
        earlier = Alias(self.name)
        for signed in takewhile(lambda item: datetime.fromisoformat(item.stored.record.created) <= moment, self.moves):
            earlier.apply(signed)
        return earlier
