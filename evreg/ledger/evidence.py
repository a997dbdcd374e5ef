"""Outputs, traces and judge replies: JSONL chunks stored by hash, apart from the ledger."""

import hashlib
import json
import os
import re
import secrets
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from evreg.errors import DamagedRecord, EvidenceMissing, RemoteError
from evreg.hashing import canonical, digest_bytes, short
from evreg.ledger.contents import parse_rows
from evreg.ledger.evidence_remotes import EvidenceRemote, fanned_out
from evreg.ledger.ledger import Ledger
from evreg.ledger.privacy import FLAG, WITHHELD, is_flagged, stand_in
from evreg.models.records import Record, Stored
from evreg.models.sharing import Purge

_STAND_IN = canonical(WITHHELD) + b":"
CHUNK_BYTES = 16 * 2**20


class EvidenceStore:
    """`remotes_of` gives the places from which a record's evidence may be fetched.

    Unless it `is_private`, a row that a privacy check flagged is kept in a file of its own, which is never shared.
    """

    def __init__(self, home: Path, ledger: Ledger | None = None) -> None:
        self.folder = home / "evidence"
        self.ledger = ledger
        self.remotes_of: Callable[[Record], Iterable[EvidenceRemote]] = lambda _: ()
        self.is_private: Callable[[], bool] = lambda: False

    def path(self, digest: str) -> Path:
        return self.folder / fanned_out(digest)

    def write(self, lines: Iterable[bytes]) -> tuple[str, ...]:
        """Store lines that end in a newline, and return the hashes of their chunks."""
        remaining = map(self._shareable, lines)
        return tuple(self._write_chunk(chain([first], remaining)) for first in remaining)

    def _withheld_path(self, name: str) -> Path:
        return self.folder / WITHHELD / fanned_out(name)

    def _shareable(self, line: bytes) -> bytes:
        if FLAG not in line or not is_flagged(row := json.loads(line)) or self.is_private():
            return line
        # Without the salt, its name would confirm a guess at what the row holds.
        salted = secrets.token_hex(16).encode() + b"\n" + line
        (path := self._withheld_path(name := digest_bytes(salted))).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(salted)
        return canonical(stand_in(row, name)) + b"\n"

    def _in_full(self, row: Any) -> Any:
        if WITHHELD in row and (path := self._withheld_path(row[WITHHELD])).is_file():
            if digest_bytes(salted := path.read_bytes()) == row[WITHHELD]:
                return json.loads(salted.partition(b"\n")[2])
        return row

    def _write_chunk(self, lines: Iterator[bytes]) -> str:
        self.folder.mkdir(parents=True, exist_ok=True)
        hasher, size = hashlib.sha256(), 0
        descriptor, staged = tempfile.mkstemp(dir=self.folder, prefix="incoming-")
        try:
            with os.fdopen(descriptor, "wb") as file:
                for line in lines:
                    hasher.update(line)
                    size += file.write(line)
                    if size >= CHUNK_BYTES:
                        break
            target = self.path(hasher.hexdigest())
            target.parent.mkdir(exist_ok=True)
            Path(staged).replace(target)
        finally:
            Path(staged).unlink(missing_ok=True)
        return hasher.hexdigest()

    def holds(self, record: Record) -> bool:
        return all(self.path(digest).is_file() for digest in record.evidence_hashes())

    def purge_of(self, identifier: str) -> Purge | None:
        found = self.ledger.find(Purge, ("about", identifier), local=True) if self.ledger else []
        return found[0].record if found else None

    def discard(self, digests: Iterable[str]) -> None:
        for path in filter(Path.is_file, map(self.path, digests)):
            for name in re.findall(rf'"{WITHHELD}":"([0-9a-f]{{64}})"', path.read_text(errors="replace")):
                self._withheld_path(name).unlink(missing_ok=True)
            path.unlink()

    def require(self, stored: Stored[Record]) -> None:
        """Make sure that a record's evidence is at hand, fetching it if need be."""
        if not stored.record.evidence_hashes():
            return
        subject = f"the evidence of {stored.record.kind} {short(stored.id)}"
        if purge := self.purge_of(stored.id):
            raise EvidenceMissing(f"{subject} was purged by {purge.author} on {purge.created[:10]}: {purge.reason}")
        try:
            asked = self.fetch([stored])
        except RemoteError as error:
            raise EvidenceMissing(f"{subject} is out of reach: {error.what}", fix=error.fix) from error
        if not self.holds(stored.record):
            raise EvidenceMissing(f"{subject} is not on this machine" + "".join(f", nor in {name}" for name in asked))

    def fetch(self, records: Sequence[Stored[Record]]) -> list[str]:
        """Get what is to be had of the records' evidence, and return the places that were asked."""
        asked = []
        lacking = [stored for stored in records if not self.holds(stored.record)]
        for remote in self.remotes_of(lacking[0].record) if lacking else ():
            asked.append(str(remote))
            for identifier, digest, data in remote.read(lacking):
                if digest_bytes(data) != digest:
                    raise DamagedRecord(
                        f"the evidence of {short(identifier)} in {remote} does not match its hash",
                        fix="Inspect it with: evreg verify",
                    )
                self._write_chunk(iter([data]))
            if not (lacking := [stored for stored in lacking if not self.holds(stored.record)]):
                break
        return asked

    def chunk(self, digest: str) -> bytes:
        data = self.path(digest).read_bytes()
        if digest_bytes(data) != digest:
            raise DamagedRecord(
                "this evidence does not match its hash",
                where=str(self.path(digest)),
                fix="Delete it, and fetch it again.",
            )
        return data

    def rows(self, stored: Stored[Record], *, as_shared: bool = False, containing: bytes = b"") -> Iterator[Any]:
        """A record's evidence, one chunk in memory at a time. A run's rows are `Evidence`.

        Flagged rows come in full on the machine that made them. Whatever passes rows on asks for them `as_shared`.
        Rows without the bytes `containing` may be left out, which is quicker.
        """
        self.require(stored)
        chunks = map(self.chunk, stored.record.evidence_hashes())
        # A stand-in may lack what its full row holds.
        rows = chain.from_iterable(parse_rows([chunk], b"" if _STAND_IN in chunk else containing) for chunk in chunks)
        return rows if as_shared else map(self._in_full, rows)
