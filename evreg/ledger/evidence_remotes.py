"""The shared places where evidence is kept: refs on a Git remote, or a folder of a DVC remote."""

import re
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol

from evreg.errors import DamagedRecord
from evreg.models.records import Record, Run, Stored
from evreg.vcs.dvc import DvcRemote
from evreg.vcs.git import Git, as_lines, create_bare
from evreg.vcs.remotes import Remote

REFS = "refs/evreg/evidence/"
DVC_FOLDER = "evreg/sha256"
_FEW_REFS = 200
_TRANSFERS = 8
Records = Sequence[Stored[Record]]


class Chunk(NamedTuple):
    """What a remote holds under a hash. Nobody has checked it yet."""

    record: str
    digest: str
    data: bytes


class EvidenceRemote(Protocol):
    def send(self, records: Records, path_of: Callable[[str], Path]) -> None: ...

    def read(self, records: Records) -> Iterator[Chunk]:
        """Those of the records' chunks that are there."""

    def remove(self, records: Records, digests: Collection[str]) -> None:
        """Take away the records' evidence. Of their chunks, only `digests` are cited by nothing else."""


def fanned_out(digest: str) -> str:
    # Hashes come from records, which anyone who can push may have written.
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise DamagedRecord(f"'{digest[:80]}' is not an evidence hash", fix="Inspect the ledger with: evreg verify")
    return f"{digest[:2]}/{digest[2:]}"


def shards_of(record: Record) -> tuple[str, ...]:
    """A joined run has no evidence of its own: it cites its shards'."""
    return record.joined if isinstance(record, Run) else ()


class GitEvidenceRemote:
    """One ref per record. Each transfer goes through a scratch repository, so a purge leaves no copy here."""

    def __init__(self, remote: Remote, object_format: str) -> None:
        self.remote = remote
        self.object_format = object_format

    def __str__(self) -> str:
        return f"the Git remote {self.remote}"

    @contextmanager
    def _scratch(self) -> Iterator[Git]:
        with tempfile.TemporaryDirectory(prefix="evreg-") as folder:
            yield create_bare(Path(folder, "evidence.git"), self.object_format)

    def _push(self, git: Git, refspecs: Sequence[str]) -> None:
        if (done := self.remote.push(git, refspecs)).returncode:
            raise self.remote.failure("push to", done)

    def send(self, records: Records, path_of: Callable[[str], Path]) -> None:
        digests = sorted({digest for stored in records for digest in stored.record.evidence_hashes()})
        with self._scratch() as git:
            paths = as_lines(str(path_of(digest)) for digest in digests)
            written = git.text("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=paths)
            blobs = dict(zip(digests, written.split(), strict=True))
            stream = []
            for stored in records:
                # With a fixed date, sending the same evidence twice changes nothing.
                stream += [
                    f"commit {REFS}{stored.id}",
                    "committer evreg <evreg@localhost> 0 +0000",
                    "data 8",
                    "evidence",
                ]
                stream += [f"M 100644 {blobs[digest]} {digest}.jsonl" for digest in stored.record.evidence_hashes()]
            git.raw("fast-import", "--quiet", stdin=as_lines(stream))
            self._push(git, [f"+{REFS}*:{REFS}*"])

    def read(self, records: Records) -> Iterator[Chunk]:
        wanted = {
            (holder, digest): None
            for stored in records
            for holder in shards_of(stored.record) or (stored.id,)
            for digest in stored.record.evidence_hashes()
            if fanned_out(holder) and fanned_out(digest)
        }
        holders = {holder for holder, _ in wanted}
        # A pattern that matches nothing is no error, unlike a plain name.
        prefixes = sorted(holders) if len(holders) <= _FEW_REFS else [""]
        if not wanted:
            return
        with self._scratch() as git:
            self.remote.fetch(git, [f"+{REFS}{prefix}*:{REFS}{prefix}*" for prefix in prefixes])
            for holder, digest in wanted:
                if (data := git.blob(f"{REFS}{holder}:{digest}.jsonl")) is not None:
                    yield Chunk(holder, digest, data)

    def remove(self, records: Records, digests: Collection[str]) -> None:
        def serves_a_joined_run(record: Record) -> bool:
            is_shard = isinstance(record, Run) and record.purpose == "shard"
            return is_shard and any(digest not in digests for digest in record.evidence_hashes())

        with self._scratch() as git:
            there = self.remote.listing(git, f"{REFS}*")
            refs = [REFS + stored.id for stored in records if not serves_a_joined_run(stored.record)]
            deletions = [f":{ref}" for ref in refs if ref in there]
            for start in range(0, len(deletions), _FEW_REFS):
                self._push(git, deletions[start : start + _FEW_REFS])


class DvcEvidenceRemote:
    """Beside DVC's own objects and not among them, where `dvc gc` would delete it."""

    def __init__(self, remote: DvcRemote) -> None:
        self.remote = remote

    def __str__(self) -> str:
        return str(self.remote)

    @staticmethod
    def _path(digest: str) -> str:
        return f"{DVC_FOLDER}/{fanned_out(digest)}"

    def send(self, records: Records, path_of: Callable[[str], Path]) -> None:
        digests = {digest for stored in records for digest in stored.record.evidence_hashes()}
        with ThreadPoolExecutor(_TRANSFERS) as pool:
            list(pool.map(lambda digest: self.remote.upload(path_of(digest), self._path(digest)), digests))

    def read(self, records: Records) -> Iterator[Chunk]:
        cited = {digest: stored.id for stored in records for digest in stored.record.evidence_hashes()}
        digests = list(cited)
        with ThreadPoolExecutor(_TRANSFERS) as pool:
            for start in range(0, len(digests), _TRANSFERS):
                batch = digests[start : start + _TRANSFERS]
                for digest, data in zip(batch, pool.map(self.remote.read, map(self._path, batch)), strict=True):
                    if data is not None:
                        yield Chunk(cited[digest], digest, data)

    def remove(self, records: Records, digests: Collection[str]) -> None:
        with ThreadPoolExecutor(_TRANSFERS) as pool:
            list(pool.map(self.remote.remove, map(self._path, digests)))
