"""Where things lie on the ledger branch. Files are only ever added, so indexes are made of file names."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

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
