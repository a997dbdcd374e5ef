"""The contents behind Git LFS pointers. Everything read is checked."""

import hashlib
import os
import re
import shlex
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from evreg.errors import InputUnavailable
from evreg.vcs.git import Git, complaint

MAX_POINTER_BYTES = 1024
_POINTER = re.compile(rb"version https://\S+/spec/v1\s+(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\s+size (\d+)\s*")
_PATHS_PER_FETCH = 500


class LfsPointer(NamedTuple):
    sha256: str
    size: int


def parse_pointer(data: bytes) -> LfsPointer | None:
    match = _POINTER.fullmatch(data) if len(data) <= MAX_POINTER_BYTES else None
    return match and LfsPointer(match[1].decode(), int(match[2]))


def pointer_in(file: Path) -> LfsPointer | None:
    is_small = file.is_file() and not file.is_symlink() and file.stat().st_size <= MAX_POINTER_BYTES
    return parse_pointer(file.read_bytes()) if is_small else None


def _matches(file: Path, pointer: LfsPointer) -> bool:
    if not file.is_file() or file.stat().st_size != pointer.size:
        return False
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest() == pointer.sha256


class LfsFiles:
    """Looks in the work tree and LFS's own store, and then, if it may `fetch`, asks the default remote."""

    def __init__(self, git: Git, top: Path, home: Path, *, fetch: bool) -> None:
        self.git, self.top, self.folder, self.remote = git, top, home / "lfs", git.default_remote if fetch else None
        storage = dict(git.settings).get("lfs.storage", "lfs")
        self._stores = (git.common_folder / Path(storage).expanduser(), self.folder)

    def local(self, path: str, pointer: LfsPointer) -> Path | None:
        name = f"objects/{pointer.sha256[:2]}/{pointer.sha256[2:4]}/{pointer.sha256}"
        copies = (self.top / path, *(store / name for store in self._stores))
        return next((copy for copy in copies if _matches(copy, pointer)), None)

    def _fetch(self, commit: str, paths: list[str]) -> str:
        """Returns what went wrong."""
        if not self.remote:
            return "it is not here, and there is no remote that may be asked"
        # The paths are read as patterns, among which a comma divides.
        patterns = ",".join(re.sub(r"[,\\\[\]!#\s]", "?", path) for path in paths)
        with tempfile.TemporaryDirectory() as hooks:  # git-lfs installs hooks unasked
            settings = [("core.hooksPath", hooks)]
            if not os.access(self.git.common_folder, os.W_OK):
                settings.append(("lfs.storage", str(self.folder)))
            options = [word for key, value in settings for word in ("-c", f"{key}={value}")]
            done = self.git.attempt(*options, "lfs", "fetch", "-X", "", "-I", patterns, self.remote, commit)
        if b"is not a git command" in done.stderr:
            return "git-lfs is not installed"
        return " ".join(complaint(done).split())[-300:] if done.returncode else ""

    def locate(self, commit: str, pointers: Mapping[str, LfsPointer]) -> dict[str, Path]:
        """A file on this machine for each of a commit's pointers."""
        found = {path: copy for path, pointer in pointers.items() if (copy := self.local(path, pointer))}
        lacking = sorted(pointers.keys() - found.keys())
        for start in range(0, len(lacking), _PATHS_PER_FETCH):
            failure = self._fetch(commit, batch := lacking[start : start + _PATHS_PER_FETCH])
            for path in batch:
                if not (copy := self.local(path, pointers[path])):
                    raise InputUnavailable(
                        f"cannot get {path} from Git LFS: {failure or 'what was fetched does not match its hash'}",
                        path=path,
                        command=f"git lfs fetch {self.remote or 'origin'} {commit} --include {shlex.quote(path)}",
                    )
                found[path] = copy
        return found
