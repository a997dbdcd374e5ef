"""A repository's files, at a revision or as they stand in the work tree."""

import os
import posixpath
import re
import stat
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from evreg.errors import DefinitionError
from evreg.models.paths import is_glob, join, matcher
from evreg.project.data import DataStore, is_bytecode
from evreg.project.documents import MAX_FILE_BYTES, refuse_large
from evreg.project.pointers import Tracked, is_pointer, tracked_by
from evreg.vcs.git import Git

_SYMLINK, _SUBMODULE, _EXECUTABLE = "120000", "160000", "100755"
_MAX_LINKS = 16


def _listing(git: Git, commit: str) -> tuple[dict[str, str], dict[str, set[str]]]:
    """Each path's object, and the paths of each mode."""
    files, modes = {}, defaultdict(set)
    for entry in git.fields("ls-tree", "-r", "-z", "--full-tree", commit):
        details, path = entry.split("\t", 1)
        mode, _, blob = details.split()
        files[path] = blob
        modes[mode].add(path)
    return files, modes


def _read_within_limit(file: Path, name: str) -> bytes:
    refuse_large(file.stat().st_size, name)
    return file.read_bytes()


def _is_executable(file: Path) -> bool:
    return file.is_file() and not file.is_symlink() and bool(file.stat().st_mode & stat.S_IXUSR)


class Tree(ABC):
    """Paths are relative to the repository. `files` maps each to its content id.

    That is the blob that Git would store or, for a file or whole folder that DVC tracks, its DVC hash.
    """

    files: dict[str, str]

    def __init__(self, git: Git, commit: str, prefix: str, data: DataStore) -> None:
        self.git = git
        self.commit = commit
        self.prefix = prefix
        self.data = data
        self.files, modes = _listing(git, commit)
        self.links, self.submodules, self.executables = modes[_SYMLINK], modes[_SUBMODULE], modes[_EXECUTABLE]
        self.tracked: dict[str, Tracked] = {}
        # What definitions have named or `deps` have covered, and so what a checkout needs.
        self.needed: dict[str, Tracked] = {}

    def _track(self, read: Callable[[Sequence[str]], Sequence[bytes | None]]) -> None:
        pointers = list(filter(is_pointer, self.files))
        if pointers and any(f"/{path}".endswith("/.dvc/config") for path in self.files):
            texts = {path: text or b"" for path, text in zip(pointers, read(pointers), strict=True)}
            self.tracked = {path: out for path, out in tracked_by(texts, self.prefix).items() if path not in self.files}
            self.files.update({path: out.content_id for path, out in self.tracked.items()})

    def _output(self, path: str) -> Tracked:
        return self.tracked[path]

    def tracked_around(self, path: str) -> str | None:
        """The file or folder under DVC that is, or holds, a path."""
        while self.tracked and path.strip("/"):
            if path in self.tracked:
                return path
            path = posixpath.dirname(path)
        return None

    def _inside(self, folder: str) -> dict[str, Tracked]:
        return self.data.inside(self._output(folder))

    def _tracked_file(self, path: str) -> Tracked | None:
        if (holder := self.tracked_around(path)) is None:
            return None
        out = self._output(holder)
        found = (self._inside(holder).get(path) if holder != path else None) if out.is_folder else out
        if not found or found.path != path:
            return None
        self.needed[path] = found
        return found

    @abstractmethod
    def _read(self, path: str) -> bytes | None: ...

    @abstractmethod
    def _link_target(self, path: str) -> str | None: ...

    def _blob(self, path: str) -> str | None:
        return self.files.get(path)

    def _content_id(self, path: str) -> str | None:
        if self.tracked_around(path) is None:
            return self._blob(path)
        return found.content_id if (found := self._tracked_file(path)) else None

    def name(self, path: str) -> str:
        """How to show a path in an error."""
        return self.prefix + path

    @cached_property
    def tree_id(self) -> str:
        found = self.git.read_object(f"{self.commit}^{{tree}}")
        assert found
        return found.id

    def resolve(self, path: str) -> str:
        """Follow symbolic links, which must stay inside the repository."""
        named = path
        for _ in range(_MAX_LINKS):
            parts = path.split("/")
            if parts[0] in ("..", ".git") or posixpath.isabs(path):
                raise DefinitionError(
                    f"'{named}' lies outside the repository", fix="Commit the file, and name it by a relative path."
                )
            for end in range(1, len(parts) + 1):
                link = "/".join(parts[:end])
                # DVC may check its files out as links into its cache.
                if self.tracked_around(link) is None and (target := self._link_target(link)):
                    path = join(posixpath.dirname(link), posixpath.join(target, *parts[end:]))
                    break
            else:
                return path
        raise DefinitionError(f"'{named}' is a loop of symbolic links", fix="Point it at a file.")

    def is_file(self, path: str) -> bool:
        return self._content_id(self.resolve(path)) is not None

    def read(self, path: str) -> bytes:
        target = self.resolve(path)
        if tracked := self._tracked_file(target):
            return _read_within_limit(self.data.locate(tracked), self.name(path))
        data = self._read(target) if self.tracked_around(target) is None else None
        if data is None:
            raise self.missing(path)
        return data

    def missing(self, path: str) -> DefinitionError:
        return DefinitionError(f"there is no file '{self.name(path)}'", fix="Correct the path, or commit the file.")

    def select(self, wanted: Callable[[str], bool]) -> dict[str, str]:
        """A folder that DVC tracks is taken or left whole."""
        chosen = {path: blob for path, blob in self.files.items() if wanted(path) and not is_bytecode(path)}
        for path, out in self.tracked.items():
            if path in chosen or (out.is_folder and wanted(f"{path}/")):
                self.needed[path] = self._output(path)
                chosen[path] = self.needed[path].content_id
        return chosen

    def _matching(self, pattern: str) -> dict[str, str]:
        wanted, fixed = matcher([pattern], ""), re.split(r"[*?]", pattern)[0]
        # Only a pattern that reaches into a tracked folder needs its listing.
        opened = {
            path
            for path, out in self.tracked.items()
            if out.is_folder and (fixed.startswith(f"{path}/") or (is_glob(pattern) and path.startswith(fixed)))
        }
        found = self.select(
            lambda path: (
                wanted(path) and path.rstrip("/") not in opened and not (self.tracked and path.endswith(".dvc"))
            )
        )
        inner = {path: file for folder in opened for path, file in self._inside(folder).items() if wanted(path)}
        self.needed |= inner
        return found | {path: file.content_id for path, file in inner.items()}

    def content_ids(self, path: str) -> dict[str, str]:
        """The ids of a named file, or of the files in a named folder or glob."""
        target = self.resolve(path)
        if blob := self._content_id(target):
            return {target: blob}
        if found := self._matching(target):
            return found
        raise self.missing(path)


class RevisionTree(Tree):
    def __init__(self, git: Git, commit: str, prefix: str, data: DataStore) -> None:
        super().__init__(git, commit, prefix, data)
        self._track(lambda paths: [git.blob(self.files[path]) for path in paths])

    def _read(self, path: str) -> bytes | None:
        if path not in self.files or not (found := self.git.read_object(self.files[path], MAX_FILE_BYTES)):
            return None
        refuse_large(found.size, self.name(path))
        return found.content

    def _link_target(self, path: str) -> str | None:
        return os.fsdecode(self._read(path) or b"") if path in self.links else None


class WorkTree(Tree):
    """A snapshot of the work tree. `dirty` lists the paths that differ from HEAD."""

    def __init__(self, git: Git, commit: str, ours: Callable[[str], bool], data: DataStore) -> None:
        super().__init__(git, commit, "", data)
        self.top = git.directory
        committed = dict(self.files)
        suspects = {path for path in self._suspects() if path in committed or not (is_bytecode(path) or ours(path))}
        for path in suspects:
            self.files.pop(path, None)
        self.files.update(self._hash([path for path in suspects if os.path.lexists(self.top / path)]))
        self.dirty = {path for path in suspects if self.files.get(path) != committed.get(path)}
        if suspects and git.maybe("config", "--bool", "core.fileMode") != "false":
            flipped = {path for path in suspects if _is_executable(self.top / path) != (path in self.executables)}
            self.executables ^= flipped
            self.dirty |= flipped
        self._track(lambda paths: [self._pointer(path) for path in paths])
        self._compared: set[str] = set()

    def _pointer(self, path: str) -> bytes | None:
        on_disk = self.top / path  # a sparse checkout may lack it
        return on_disk.read_bytes() if on_disk.is_file() else self.git.blob(self.files[path])

    def _output(self, path: str) -> Tracked:
        """Data is compared with its pointer only once something depends on it, since it may be large."""
        if path not in self._compared:
            self._compared.add(path)
            if (found := self.data.as_it_stands(self.tracked[path])) != self.tracked[path]:
                self.tracked[path] = replace(found, size=None)
                self.files[path] = found.content_id
                self.dirty.add(path)
        return self.tracked[path]

    def _suspects(self) -> set[str]:
        status = self.git.fields(
            "status", "--porcelain", "-z", "--untracked-files=all", "--no-renames", "--ignore-submodules=none"
        )
        # Status is blind to files marked assume-unchanged or skip-worktree. Sparse checkouts lack the latter.
        unwatched = [entry[2:] for entry in self.git.fields("ls-files", "-v", "-z") if entry[0] != "H"]
        return {entry[3:].rstrip("/") for entry in status} | {path for path in unwatched if (self.top / path).is_file()}

    def _hash(self, paths: Collection[str]) -> dict[str, str]:
        ids, regular = {}, []
        for path in paths:
            if target := self._link_target(path):
                ids[path] = self.git.text("hash-object", "--stdin", stdin=os.fsencode(target))
            elif (self.top / path).is_file():
                regular.append(path)
            else:
                # A changed submodule has no id. A fresh one each time would make every run partial.
                ids[path] = f"uncommitted:{Git(self.top / path).maybe('rev-parse', 'HEAD')}"
        if regular:
            quoted = (
                '"{}"\n'.format(p.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")) for p in regular
            )
            blobs = self.git.text("hash-object", "--stdin-paths", stdin=os.fsencode("".join(quoted)))
            ids.update(zip(regular, blobs.split(), strict=True))
        return ids

    def _blob(self, path: str) -> str | None:
        # An ignored file counts once a definition names it, and no commit holds it.
        if path not in self.files and (self.top / path).is_file():
            self.files.update(self._hash([path]))
            self.dirty.add(path)
        return self.files.get(path)

    def _read(self, path: str) -> bytes | None:
        return _read_within_limit(self.top / path, path) if self._blob(path) else None

    def _link_target(self, path: str) -> str | None:
        link = self.top / path
        return str(link.readlink()) if link.is_symlink() else None
