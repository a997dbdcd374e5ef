"""Outputs, traces and judge replies: JSONL chunks stored by hash, apart from the ledger."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from evreg.errors import DamagedRecord, EvidenceMissing
from evreg.hashing import digest_bytes, short
from evreg.models.records import Filed, R

CHUNK_BYTES = 16 * 2**20


class EvidenceStore:
    def __init__(self, home: Path) -> None:
        self.folder = home / "evidence"

    def path(self, digest: str) -> Path:
        return self.folder / digest[:2] / digest[2:]

    def write(self, lines: Iterable[bytes]) -> tuple[str, ...]:
        """Store lines that end in a newline, and return the hashes of their chunks."""
        remaining = iter(lines)
        return tuple(self._write_chunk(chain([first], remaining)) for first in remaining)

    def _write_chunk(self, lines: Iterator[bytes]) -> str:
        self.folder.mkdir(parents=True, exist_ok=True)
        hasher = hashlib.sha256()
        descriptor, staged = tempfile.mkstemp(dir=self.folder, prefix="incoming-")
        try:
            with os.fdopen(descriptor, "wb") as file:
                for line in lines:
                    hasher.update(line)
                    file.write(line)
                    if file.tell() >= CHUNK_BYTES:
                        break
            target = self.path(hasher.hexdigest())
            target.parent.mkdir(exist_ok=True)
            Path(staged).replace(target)
        finally:
            Path(staged).unlink(missing_ok=True)
        return hasher.hexdigest()

    def require(self, filed: Filed[R]) -> None:
        """Make sure that a record's evidence is at hand."""
        if not all(self.path(digest).is_file() for digest in filed.record.evidence_hashes()):
            raise EvidenceMissing(f"the evidence of {filed.record.kind} {short(filed.id)} is not on this machine")

    def chunk(self, digest: str) -> bytes:
        data = self.path(digest).read_bytes()
        if digest_bytes(data) != digest:
            raise DamagedRecord(
                "this evidence does not match its hash",
                where=str(self.path(digest)),
                fix="Delete it, and fetch it again.",
            )
        return data

    def rows(self, filed: Filed[R]) -> Iterator[Any]:
        """A record's evidence, one chunk in memory at a time. A run's rows are `Evidence`."""
        self.require(filed)
        chunks = map(self.chunk, filed.record.evidence_hashes())
        return (json.loads(line) for chunk in chunks for line in chunk.splitlines())
