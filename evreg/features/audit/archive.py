"""An audit bundle as a ZIP file. It is read in memory, within limits, and never unpacked."""

import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

from evreg.errors import DamagedRecord, UsageError
from evreg.hashing import digest_bytes
from evreg.models.base import StoredModel
from evreg.models.records import FORMAT

CONTENTS = "bundle.json"
CARD = "card.md"
STATEMENT = "statement.json"
SIGNERS = "allowed_signers"
LEDGER = "ledger/"

MAX_FILES = 100_000
MAX_FILE_BYTES = 256 * 2**20
MAX_TOTAL_BYTES = 8 * 2**30
_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError)


class Contents(StoredModel):
    """`bundle.json`."""

    format: int = FORMAT
    runs: tuple[str, ...]
    # The runs whose evidence is not in the bundle, and why.
    withheld: dict[str, str] = {}
    files: dict[str, str]  # path -> SHA-256


def evidence_path(digest: str) -> str:
    return f"evidence/{digest}.jsonl"


def _add(archive: zipfile.ZipFile, name: str, data: bytes) -> None:
    member = zipfile.ZipInfo(name)  # undated, so that the same records give the same bytes
    member.external_attr = 0o100644 << 16
    archive.writestr(member, data, zipfile.ZIP_DEFLATED)


def write_archive(path: Path, files: Iterable[tuple[str, bytes]], contents: Contents) -> None:
    hashes: dict[str, str] = {}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in files:
            if name not in hashes:
                hashes[name] = digest_bytes(data)
                _add(archive, name, data)
        _add(archive, CONTENTS, contents.model_copy(update={"files": hashes}).model_dump_json(indent=1).encode())
        _require_within_limits(archive, path)


def _require_within_limits(archive: zipfile.ZipFile, path: Path) -> None:
    sizes = [member.file_size for member in archive.infolist()]
    if len(sizes) > MAX_FILES or max(sizes, default=0) > MAX_FILE_BYTES or sum(sizes) > MAX_TOTAL_BYTES:
        raise UsageError(
            f"a bundle holds at most {MAX_FILES:,} files, {MAX_FILE_BYTES // 2**20} MiB in one "
            f"and {MAX_TOTAL_BYTES // 2**30} GiB in all, and this one is larger",
            where=str(path),
            fix="Export fewer runs, or use --scores-only.",
        )


class Archive:
    def __init__(self, path: Path) -> None:
        try:
            self._zip = zipfile.ZipFile(path)
        except _UNREADABLE as error:
            raise DamagedRecord(f"it is not a readable ZIP file ({error})") from error
        self.names = [member.filename for member in self._zip.infolist() if not member.is_dir()]
        try:
            _require_within_limits(self._zip, path)
        except UsageError:
            self.close()
            raise

    def close(self) -> None:
        self._zip.close()

    def read(self, name: str) -> bytes:
        try:
            member = self._zip.getinfo(name)
            # zipfile bounds what it inflates at a time only for these methods, and only in a read of given size.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise DamagedRecord(f"{name} is compressed by a method other than deflate")
            with self._zip.open(member) as file:
                return file.read(member.file_size + 1)
        except KeyError as error:
            raise DamagedRecord(f"{name} is missing") from error
        except (*_UNREADABLE, OSError) as error:
            raise DamagedRecord(f"{name} cannot be read ({error})") from error

    def hashed(self, name: str, digest: str) -> bytes:
        data = self.read(name)
        if digest_bytes(data) != digest:
            raise DamagedRecord(f"{name} does not match its hash")
        return data
