"""The contents of the files that DVC tracks, wherever they are to be had. Everything read is checked."""

import json
import shlex
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from evreg.errors import DamagedRecord, InputUnavailable, RemoteError
from evreg.hashing import digest
from evreg.project.dvc_pointers import Tracked, folder_listing, folder_md5, listed_files
from evreg.vcs.dvc import DvcProject, ReadFile, md5_of

_LARGE = 64 * 2**20
# A second edit within one tick of the file system's clock would leave the times unchanged.
_SETTLED_NS = 2 * 10**9


def is_bytecode(path: str) -> bool:
    return path.endswith((".pyc", ".pyo")) or "/__pycache__/" in f"/{path}/"


def not_dvcignored(paths: Iterable[str], read: ReadFile) -> Iterator[str]:
    """The nearest `.dvcignore` that has a word on a path decides."""
    from pathspec import GitIgnoreSpec

    @cache
    def rules(folder: str) -> GitIgnoreSpec:
        return GitIgnoreSpec.from_lines((read(f"{folder}.dvcignore") or b"").decode(errors="replace").splitlines())

    for path in paths:
        starts = [0, *(at + 1 for at, sign in enumerate(path) if sign == "/")]
        verdicts = (rules(path[:start]).check_file(path[start:]).include for start in reversed(starts))
        if not next((ignored for ignored in verdicts if ignored is not None), False) and "/.git/" not in path:
            yield path


def _md5(file: Path, legacy: bool) -> str:
    with file.open("rb") as opened:
        return md5_of(opened, legacy=legacy)


def _matches(file: Path, tracked: Tracked) -> bool:
    if not file.is_file():
        return False
    size_tells = not (tracked.is_folder or tracked.legacy or tracked.size is None)
    if size_tells and file.stat().st_size != tracked.size:
        return False
    return _md5(file, tracked.legacy) == tracked.md5.removesuffix(".dir")


class DvcFiles:
    """Looks in the work tree, DVC's cache and our own downloads, and then, if it may `fetch`, where DVC would."""

    def __init__(self, top: Path, home: Path, *, fetch: bool) -> None:
        self.top = top
        self.folder = home / "dvc"
        self.fetch = fetch
        self._projects: dict[Path, DvcProject] = {}
        self._listings: dict[Tracked, dict[str, Tracked]] = {}
        self._origin_lock = threading.Lock()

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

    def _on_disk(self, path: str) -> bytes | None:
        return file.read_bytes() if (file := self.top / path).is_file() else None

    def as_it_stands(self, tracked: Tracked) -> Tracked:
        """The same path with the hash of what the work tree has there. One that was never pulled is unchanged."""
        at = self.top / tracked.path
        if at.is_file():
            return replace(tracked, md5=self._hashes([at], tracked)[0])
        if not at.is_dir():
            return tracked
        paths = [file.relative_to(self.top).as_posix() for file in at.rglob("*") if file.is_file()]
        paths = list(not_dvcignored(paths, self._on_disk))
        names = (path.removeprefix(f"{tracked.path}/") for path in paths)
        hashes = dict(zip(names, self._hashes([self.top / path for path in paths], tracked), strict=True))
        if folder_md5(hashes) != tracked.md5:
            hashes = {name: md5 for name, md5 in hashes.items() if not is_bytecode(name)}
        found = replace(tracked, md5=folder_md5(hashes))
        self._note_listing(found, hashes)
        return found

    def _note_listing(self, folder: Tracked, hashes: Mapping[str, str]) -> None:
        files = (replace(folder, path=f"{folder.path}/{name}", md5=md5, size=None) for name, md5 in hashes.items())
        self._listings[folder] = {file.path: file for file in files}

    def inside(self, folder: Tracked) -> dict[str, Tracked]:
        """The files of a folder, by their paths in the repository."""
        if folder not in self._listings:
            self.as_it_stands(folder)
        if folder not in self._listings:
            try:
                out = folder.origin.out if folder.origin else {}
                listing = out if "files" in out else {"files": json.loads(self.locate(folder).read_bytes())}
                self._note_listing(folder, listed_files(listing))
            except (ValueError, KeyError, TypeError) as error:
                what = f"DVC's listing of {folder.path} is not valid: {error}"
                raise DamagedRecord(what, fix="Add it again.") from error
        return self._listings[folder]

    def has_source(self, tracked: Tracked) -> bool:
        project = self._project(tracked)
        return bool(project and (tracked.origin or tracked.remote or project.default_remote))

    def _copies(self, tracked: Tracked) -> Iterator[Path]:
        yield self.top / tracked.path
        yield self.folder / tracked.object_path
        if project := self._project(tracked):
            yield from (cache / tracked.object_path for cache in project.caches())

    def locate(self, tracked: Tracked) -> Path:
        """A file on this machine with exactly the tracked content. For a folder, that is its listing."""
        if not tracked.md5:
            what = f"{tracked.pointer} does not say which version of {tracked.path} is meant"
            raise InputUnavailable(what, path=tracked.path, command=f"dvc update {shlex.quote(tracked.pointer)}")
        if found := next((copy for copy in self._copies(tracked) if _matches(copy, tracked)), None):
            return found
        project = self._project(tracked)
        if not self.fetch:
            raise _unavailable(tracked, "it is not here, and --offline fetches nothing")
        if not (project and self.has_source(tracked)):
            raise _unavailable(tracked, "DVC has no remote for it")
        downloads: list[Callable[[DvcProject, Tracked, Path], None]] = [self._from_origin] if tracked.origin else []
        downloads += [self._from_remote] if tracked.remote or project.default_remote else []
        target, failures = self.folder / tracked.object_path, []
        target.parent.mkdir(parents=True, exist_ok=True)
        for download in downloads:
            with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
                try:
                    download(project, tracked, Path(scratch))
                except RemoteError as error:
                    failures.append(error.what)
            if _matches(target, tracked):
                return target
        raise _unavailable(tracked, "; ".join(failures) or "what was fetched does not match its hash")

    def _from_remote(self, project: DvcProject, tracked: Tracked, scratch: Path) -> None:
        remote = project.remote(tracked.remote)
        if not remote.download(tracked.object_path, scratch / "download"):
            raise RemoteError(f"it is not in {remote}, so whoever added it must run `dvc push`")
        (scratch / "download").replace(self.folder / tracked.object_path)

    def _from_origin(self, project: DvcProject, tracked: Tracked, scratch: Path) -> None:
        """The whole output comes at once. Each file is kept under the hash that it turns out to have."""
        with self._origin_lock:
            if _matches(self.folder / tracked.object_path, tracked):
                return
            output = project.download_output(self._portable_pointer(project, tracked), scratch)
            files = [file for file in output.rglob("*") if file.is_file()] if output.is_dir() else [output]
            hashes = {file: _md5(file, tracked.legacy) for file in files if file.exists()}
            if output.is_dir():
                named = {file.relative_to(output).as_posix(): md5 for file, md5 in hashes.items()}
                (scratch / "listing").write_bytes(folder_listing(named))
                hashes[scratch / "listing"] = folder_md5(named)
            for file, md5 in hashes.items():
                (target := self.folder / replace(tracked, md5=md5).object_path).parent.mkdir(exist_ok=True)
                file.replace(target)

    def _portable_pointer(self, project: DvcProject, tracked: Tracked) -> dict[str, Any]:
        """The output's pointer as it would read at the top of its DVC project, with no relative address."""
        assert tracked.origin
        out, imports = tracked.origin.out, []
        kept = _without_numbers(out)
        if "files" in out:
            kept["files"] = list(map(_without_numbers, out["files"]))
        kept["path"] = (self.top / tracked.origin.path).relative_to(project.root).as_posix()
        for dep in tracked.origin.imports:
            nearby = project.root / dep["repo"]["url"]
            imports.append(dep | {"repo": dep["repo"] | {"url": str(nearby)}} if nearby.is_dir() else dep)
        return {"outs": [kept | ({"remote": tracked.remote} if tracked.remote else {})], "deps": imports}


def _without_numbers(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Pointers are read as text throughout, and DVC would refuse a size that is text."""
    return {key: entry[key] for key in ("md5", "hash", "cloud", "relpath") if key in entry}


def _unavailable(tracked: Tracked, why: str) -> InputUnavailable:
    what = f"cannot get DVC's version {tracked.md5[:8]} of {tracked.path}: {why}"
    return InputUnavailable(what, path=tracked.path, command=f"dvc fetch --all-commits {shlex.quote(tracked.path)}")
