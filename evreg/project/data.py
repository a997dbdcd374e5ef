"""The contents of the files that DVC tracks, wherever they are to be had. Everything read is checked."""

import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from evreg.errors import DamagedRecord, RemoteError
from evreg.hashing import digest
from evreg.project.pointers import Tracked
from evreg.vcs.dvc import DvcProject, legacy_md5

_LARGE = 64 * 2**20
_TRANSFERS = 8
# A second edit within one tick of the file system's clock would leave the times unchanged.
_SETTLED_NS = 2 * 10**9


def is_bytecode(path: str) -> bool:
    return path.endswith((".pyc", ".pyo")) or "__pycache__" in path.split("/")


def _md5(file: Path, legacy: bool) -> str:
    if legacy:
        return legacy_md5(file)
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _folder_md5(listing: bytes) -> str:
    return hashlib.md5(listing, usedforsecurity=False).hexdigest() + ".dir"


class DataStore:
    """Looks in the work tree, DVC's cache and our own downloads, and then, if it may `fetch`, on the DVC remote."""

    def __init__(self, top: Path, home: Path, *, fetch: bool) -> None:
        self.top = top
        self.folder = home / "dvc"
        self.fetch = fetch
        self._projects: dict[Path, DvcProject] = {}
        self._listings: dict[Tracked, dict[str, Tracked]] = {}

    def _project(self, tracked: Tracked) -> DvcProject | None:
        found = DvcProject.around((self.top / tracked.path).parent, self.top)
        return found and self._projects.setdefault(found.root, found)

    def _hashes(self, files: Sequence[Path], tracked: Tracked) -> list[str]:
        """A file is read only if its size, times or inode differ from when we, or DVC, last hashed it."""
        note = self.folder / "hashed" / digest([str(self.top / tracked.path), tracked.legacy])
        known: dict[str, str] = {}
        with suppress(OSError, ValueError):
            known = json.loads(note.read_bytes())
        hashes, keep = [], {}
        for file in files:
            stat = file.stat()
            mark = f"{stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
            md5 = known.get(mark)
            if not md5 and stat.st_size > _LARGE and (project := self._project(tracked)):
                md5 = project.known_hash(file, "md5-dos2unix" if tracked.legacy else "md5")
            hashes.append(md5 or _md5(file, tracked.legacy))
            if time.time_ns() - stat.st_ctime_ns > _SETTLED_NS:
                keep[mark] = hashes[-1]
        if keep != known:
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(json.dumps(keep))
        return hashes

    def _listing_of(self, files: Iterable[Path], tracked: Tracked) -> bytes:
        """The files, as DVC writes a folder's listing."""
        named = sorted((file.relative_to(self.top / tracked.path).as_posix(), file) for file in files if file.is_file())
        hashes = self._hashes([file for _, file in named], tracked)
        return json.dumps(
            [{"md5": md5, "relpath": name} for md5, (name, _) in zip(hashes, named, strict=True)]
        ).encode()

    def as_it_stands(self, tracked: Tracked) -> Tracked:
        """The same path with the hash of what the work tree has there. One that was never pulled is unchanged."""
        path = self.top / tracked.path
        if path.is_file():
            return replace(tracked, md5=self._hashes([path], tracked)[0])
        if not path.is_dir():
            return tracked
        listing = self._listing_of((Path(at, name) for at, _, names in os.walk(path) for name in names), tracked)
        if _folder_md5(listing) != tracked.md5 and (project := self._project(tracked)):
            files = project.unignored(path)
            listing = self._listing_of(files, tracked)
            if _folder_md5(listing) != tracked.md5:
                listing = self._listing_of((file for file in files if not is_bytecode(file.as_posix())), tracked)
        found = replace(tracked, md5=_folder_md5(listing))
        self._listings[found] = self._parse(found, listing)
        return found

    @staticmethod
    def _parse(folder: Tracked, listing: bytes) -> dict[str, Tracked]:
        try:
            rows = ((f"{folder.path}/{row['relpath']}", row["md5"]) for row in json.loads(listing))
            return {path: replace(folder, path=path, md5=md5, size=None) for path, md5 in rows}
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedRecord(f"DVC's listing of {folder.path} is not valid: {error}", fix="Add it again.") from error

    def inside(self, folder: Tracked) -> dict[str, Tracked]:
        if folder not in self._listings:
            self.as_it_stands(folder)
        if folder not in self._listings:
            self._listings[folder] = self._parse(folder, self.locate(folder).read_bytes())
        return self._listings[folder]

    def _copies(self, tracked: Tracked) -> Iterator[Path]:
        yield self.top / tracked.path
        yield self.folder / tracked.object_path
        if project := self._project(tracked):
            yield from (cache / tracked.object_path for cache in project.caches())

    @staticmethod
    def _matches(file: Path, tracked: Tracked) -> bool:
        if not file.is_file() or (
            not (tracked.is_folder or tracked.legacy) and tracked.size not in (None, file.stat().st_size)
        ):
            return False
        return _md5(file, tracked.legacy) == tracked.md5.removesuffix(".dir")

    def has_remote(self, tracked: Tracked) -> bool:
        project = self._project(tracked)
        return bool(project and (tracked.remote or project.default_remote))

    def locate(self, tracked: Tracked) -> Path:
        """A file on this machine with exactly the tracked content. For a folder, that is its listing."""
        if found := next((copy for copy in self._copies(tracked) if self._matches(copy, tracked)), None):
            return found
        project, what = self._project(tracked), f"DVC's version {tracked.md5[:8]} of {tracked.path}"
        if not (self.fetch and project and self.has_remote(tracked)):
            fix = "Give DVC a default remote that has it." if self.fetch else "Leave out --offline, or run: dvc fetch"
            raise RemoteError(f"{what} is not on this machine", fix=fix)
        remote, target = project.remote(tracked.remote), self.folder / tracked.object_path
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            if not remote.download(tracked.object_path, staged := Path(scratch, "download")):
                raise RemoteError(f"{what} is not in {remote}", fix="Have whoever added it run: dvc push")
            if not self._matches(staged, tracked):
                raise DamagedRecord(
                    f"{what} in {remote} does not match its hash", fix="Delete it there, and push it again."
                )
            staged.replace(target)
        return target

    def check_out(self, outputs: Iterable[Tracked], top: Path) -> None:
        """Copies and not links, since the code that runs there might write to them."""

        def copy(tracked: Tracked) -> None:
            target = top / tracked.path
            if not target.resolve().is_relative_to(top):
                raise DamagedRecord(
                    f"{tracked.path} lies outside the repository", fix="Remove the link that leads there."
                )
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self.locate(tracked), target)
            target.chmod(0o755 if tracked.executable else 0o644)

        files = [file for out in outputs for file in (self.inside(out).values() if out.is_folder else [out])]
        with ThreadPoolExecutor(_TRANSFERS) as pool:
            list(pool.map(copy, files))
