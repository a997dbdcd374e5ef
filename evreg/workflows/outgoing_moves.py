"""The rule for pushing an alias's moves: only one that counts may leave, so that no history forks."""

from collections.abc import Sequence

from evreg.errors import RemoteError, UsageError
from evreg.ledger.layout import Entry
from evreg.models.moves import Move
from evreg.vcs.git import complaint
from evreg.workflows.aliases import Aliases
from evreg.workflows.session import Session


def push_tags(session: Session, tags: Sequence[str]) -> None:
    git, remote = session.git, session.history.remote_name
    if refs := [f"refs/tags/{tag}" for tag in tags if git.commit(f"refs/tags/{tag}")]:
        if (done := git.attempt("push", "--quiet", "--no-follow-tags", remote, *refs)).returncode:
            raise RemoteError(
                f"the ledger was pushed, but its tags were not: {complaint(done)}",
                fix=f"Run: git push {remote} {' '.join(refs)}",
            )


class OutgoingMoves:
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
