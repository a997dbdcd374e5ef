"""Inspect's `.eval` files: ZIP archives whose members may be compressed with zstd.

`zipfile` reads zstd only from Python 3.14, and then unpacks without a bound.
"""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from zstandard import ZstdDecompressor, ZstdError

from evreg.errors import DefinitionError
from evreg.features.imports.foreign_json import json_of
from evreg.project.documents import MEBIBYTE, refuse_large

MAX_EXPANDED_BYTES = 8192 * MEBIBYTE
_ZSTD = 93
_LOCAL_HEADER = struct.Struct("<26xHH")  # then a name and an extra field of these lengths
# `zipfile` raises the last two for encryption and for versions that it does not know.
_DAMAGE = zipfile.BadZipFile, ZstdError, zlib.error, struct.error, EOFError, OSError, ValueError, RuntimeError


class EvalArchive:
    def __init__(self, file: BinaryIO, name: str) -> None:
        self.file, self.name = file, name
        with self._undamaged():
            self.archive = zipfile.ZipFile(file)
        # Inspect corrects a member by appending it again, so the last of a name counts.
        self.members = {member.filename: member for member in self.archive.infolist()}
        expanded = sum(member.file_size for member in self.members.values())
        refuse_large(expanded, name, MAX_EXPANDED_BYTES, "unpacked, this log is")

    @contextmanager
    def _undamaged(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise DefinitionError(
                f"this is not a readable Inspect log ({error})", where=self.name, fix="Copy or write it again."
            ) from error

    def _bytes(self, member: zipfile.ZipInfo) -> bytes:
        if member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            with self.archive.open(member) as stream:
                return stream.read(member.file_size + 1)
        if member.compress_type != _ZSTD:
            raise zipfile.BadZipFile(f"compression method {member.compress_type}")
        self.file.seek(member.header_offset)
        self.file.seek(sum(_LOCAL_HEADER.unpack(self.file.read(_LOCAL_HEADER.size))), 1)
        frames = ZstdDecompressor().stream_reader(self.file.read(member.compress_size), read_across_frames=True)
        data = frames.read(member.file_size)
        if zlib.crc32(data) != member.CRC:
            raise zipfile.BadZipFile(f"{member.filename} does not match its checksum")
        return data

    def read(self, name: str) -> Any:
        """None if there is no such member."""
        if not (member := self.members.get(name)):
            return None
        where = f"{self.name}/{name}"
        refuse_large(max(member.file_size, member.compress_size), where, what="unpacked, this part of the log is")
        with self._undamaged():
            data = self._bytes(member)
        return json_of(data, where)

    def samples(self) -> Iterator[tuple[Any, str]]:
        names = (name for name in self.members if name.startswith("samples/") and name.endswith(".json"))
        return ((self.read(name), f"{self.name}/{name}") for name in names)
