"""Where things lie on the ledger branch, and how it may grow. Files are only added, so indexes are file names."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from evreg.models.records import KEY_LENGTH, IndexKey

BRANCH = "evreg-ledger"
SHARED = f"refs/heads/{BRANCH}"
LOCAL = "refs/heads/local"  # drafts and partial runs
FETCHED = "refs/remotes/accepted"  # the remote's tip, as last accepted
INCOMING = "refs/remotes/incoming"  # the remote's tip, as last seen
ENTRY_CONTENT = b"{}\n"
_ENTRY = re.compile(
    r"(?:(?P<key>[0-9a-f]+)-)?(?P<position>\d{9})(?:\.(?P<serial>\d+))?-(?P<kind>[a-z]+)-(?P<id>[0-9a-f]{64})\.json"
)


@dataclass(frozen=True, order=True)
class Entry:
    """Shared positions count from 1 with no gaps. A local entry follows the shared one at its position."""

    position: int
    serial: int = field(default=0, kw_only=True)  # orders the local entries
    kind: str
    id: str
    key: str = ""

    @property
    def _name(self) -> str:
        serial = f".{self.serial}" if self.serial else ""
        return f"{self.position:09d}{serial}-{self.kind}-{self.id}.json"

    @property
    def log_path(self) -> str:
        return f"log/{(self.serial or self.position) // 1000:06d}/{self._name}"

    def index_path(self, key: IndexKey) -> str:
        return f"{index_folder(key)}{key[1][:KEY_LENGTH]}-{self._name}"


class Edit(NamedTuple):
    status: str  # A, D, M or T
    path: str
    blob: str


def parse_entry(path: str) -> Entry | None:
    match = _ENTRY.fullmatch(path.rpartition("/")[2])
    return match and Entry(
        int(match["position"]), match["kind"], match["id"], match["key"] or "", serial=int(match["serial"] or 0)
    )


def entries_under(folder: str, paths: Iterable[str]) -> list[Entry]:
    return sorted(filter(None, (parse_entry(path) for path in paths if path.startswith(folder))))


def moved(path: str, entry: Entry, position: int) -> str:
    """The path of a log or index entry once its record has another position."""
    placed = Entry(position, entry.kind, entry.id)
    return placed.index_path((path.split("/")[1], entry.key)) if entry.key else placed.log_path


def index_folder(key: IndexKey) -> str:
    return f"index/{key[0]}/{key[1][:2]}/"


def record_path(kind: str, identifier: str) -> str:
    return f"{kind}s/{identifier[:2]}/{identifier}.json"


def object_path(digest: str) -> str:
    return f"objects/{digest[:2]}/{digest}.jsonl"


def signature_path(identifier: str) -> str:
    return f"signatures/{identifier[:2]}/{identifier}.json"


def appended(edits: Iterable[Edit]) -> list[Entry]:
    return entries_under("log/", (edit.path for edit in edits if edit.status == "A"))


def faults(edits: Sequence[Edit], last_position: int) -> Iterator[str]:
    """How the edits do more than add records to a ledger that ended at `last_position`. Only names are read."""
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
