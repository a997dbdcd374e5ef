"""Where things lie on the ledger branch. Files are only ever added, so indexes are made of file names."""

import re
from dataclasses import dataclass

from evreg.models.records import KEY_LENGTH, IndexKey

BRANCH = "evreg-ledger"
SHARED = f"refs/heads/{BRANCH}"
LOCAL = "refs/heads/local"  # drafts and partial runs
ENTRY_CONTENT = b"{}\n"
_ENTRY = re.compile(r"(?:(?P<key>[0-9a-f]+)-)?(?P<position>\d{9})-(?P<kind>[a-z]+)-(?P<id>[0-9a-f]{64})\.json")


@dataclass(frozen=True, order=True)
class Entry:
    position: int
    kind: str
    id: str
    key: str = ""

    @property
    def _name(self) -> str:
        return f"{self.position:09d}-{self.kind}-{self.id}.json"

    @property
    def log_path(self) -> str:
        return f"log/{self.position // 1000:06d}/{self._name}"

    def index_path(self, key: IndexKey) -> str:
        return f"{index_folder(key)}{key[1][:KEY_LENGTH]}-{self._name}"


def parse_entry(path: str) -> Entry | None:
    match = _ENTRY.fullmatch(path.rpartition("/")[2])
    return match and Entry(int(match["position"]), match["kind"], match["id"], match["key"] or "")


def index_folder(key: IndexKey) -> str:
    return f"index/{key[0]}/{key[1][:2]}/"


def record_path(kind: str, identifier: str) -> str:
    return f"{kind}s/{identifier[:2]}/{identifier}.json"


def object_path(digest: str) -> str:
    return f"objects/{digest[:2]}/{digest}.jsonl"


def signature_path(identifier: str) -> str:
    return f"signatures/{identifier[:2]}/{identifier}.json"
