"""Whether every move of an alias counts, and rests on records that the ledger has."""

import re
from collections.abc import Iterator, Mapping

from evreg.errors import DamagedRecord
from evreg.features.audit.inspection import Inspection, subject_of
from evreg.hashing import short
from evreg.models.moves import Move
from evreg.models.records import Record, Stored
from evreg.models.sharing import RecordedVerdict
from evreg.workflows.aliases import Aliases
from evreg.workflows.session import Session


def _unfounded(move: Move, records: Mapping[str, Stored[Record]]) -> Iterator[str]:
    for cited in filter(None, (move.verdict, *move.runs, *move.approvals)):
        if cited not in records:
            yield f"it cites {short(cited)}, of which the ledger has no sound record"
    verdict = records[move.verdict].record if move.verdict and move.verdict in records else None
    found = isinstance(verdict, RecordedVerdict) and (
        verdict.verdict,
        verdict.stage,
        verdict.commit,
        verdict.runs,
        verdict.only,
    )
    if found != ("pass", "release", move.commit, move.runs, ()):
        yield "it cites no passing release gate of its commit and runs"


def check_moves(session: Session, inspection: Inspection) -> None:
    moves = {name: stored.record for name, stored in inspection.records.items() if isinstance(stored.record, Move)}
    for root, name in sorted({(move.root, move.alias) for move in moves.values()}):
        with inspection.checking("alias timelines", name):
            aliases = Aliases(session.ledger, session.signer_history(root), root)
            alias = aliases.replay(name)
            for stored in (stored for stored in aliases.moves if stored.record.alias == name):
                subject, why_not = f"{subject_of('move', stored.id)} of {name}", alias.ignored.get(stored.id)
                if why_not and session.storage.ledger_remote and not aliases.is_pushed(stored):
                    inspection.notes.append(f"{subject} is only here, and a push will refuse it: {why_not}")
                elif why_not:
                    inspection.fail(subject, why_not)
                elif stored.record.action == "promote":
                    for message in _unfounded(stored.record, inspection.records):
                        inspection.fail(subject, message)
    # A tag outlives a ledger that was cut short.
    tags = session.git.text("for-each-ref", "--format=%(refname:lstrip=2) %(subject)", "refs/tags")
    for tag, identifier in re.findall(r"^(\S+#\d+) .*evreg move ([0-9a-f]{64})$", tags, re.MULTILINE):
        with inspection.checking("release tags", f"tag {tag}"):
            if identifier not in moves:
                raise DamagedRecord(
                    f"its move {short(identifier)} is not in the ledger: it was dropped, or never pushed"
                )
