"""What a ledger may do from one commit to a later one: add records, at its end."""

from collections.abc import Iterator, Sequence

from evreg.ledger.layout import entries_under
from evreg.ledger.store import Edit


def faults(edits: Sequence[Edit], last_position: int) -> Iterator[str]:
    """How the edits fall short of that, in a ledger that ended at `last_position`. Only names are read."""
    for edit in edits:
        if edit.status != "A":
            yield f"{edit.path} was {'deleted' if edit.status == 'D' else 'changed'}"
    added = [edit.path for edit in edits if edit.status == "A"]
    logged = entries_under("log/", added)
    for position, entry in enumerate(logged, last_position + 1):
        if entry.position > position:
            yield f"the log lacks position {position}"
            break
        if entry.position < position or entry.serial:
            yield f"{entry.kind} {entry.id} was put at position {entry.position}, which was taken"
            break
    places = {(entry.position, entry.kind, entry.id) for entry in logged}
    for entry in entries_under("index/", added):
        if (entry.position, entry.kind, entry.id) not in places or entry.serial:
            yield f"{entry.kind} {entry.id} was indexed at position {entry.position}, but not logged there with it"
    findable = {entry.id for entry in entries_under("index/inputs/", added)}
    for entry in logged:
        if entry.kind == "run" and entry.id not in findable:
            yield f"run {entry.id} is missing from the index"
