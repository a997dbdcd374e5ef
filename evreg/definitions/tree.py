"""A repository's files, at a revision or as they stand in the work tree."""

import os
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from functools import cached_property
from pathlib import Path

from evreg.errors import DefinitionError
from evreg.git import Git
from evreg.models.paths import join, matcher

_SYMLINK = "120000"
_MAX_LINKS = 16


def _listing(git: Git, commit: str) -> tuple[dict[str, str], set[str]]:
    files, links = {}, set()
    for entry in git.fields("ls-tree", "-r", "-z", "--full-tree", commit):
        details, path = entry.split("\t", 1)
        mode, _, blob = details.split()
        files[path] = blob
        if mode == _SYMLINK:
            links.add(path)
    return files, links


def is_bytecode(path: str) -> bool:
    return path.endswith((".pyc", ".pyo")) or "__pycache__" in path.split("/")


class Tree(ABC):
    """Paths are relative to the repository. `files` maps each to its content id: the blob that Git would store."""

    files: dict[str, str]

    def __init__(self, git: Git, commit: str, prefix: str = "") -> None:
        self.git = git
        self.commit = commit
        self.prefix = prefix
        self.files, self.links = _listing(git, commit)

    @abstractmethod
    def _read(self, path: str) -> bytes | None: ...

    @abstractmethod
    def _link_target(self, path: str) -> str | None: ...

    def _content_id(self, path: str) -> str | None:
        return self.files.get(path)

    def name(self, path: str) -> str:
        """How to show a path in an error."""
        return self.prefix + path

    @cached_property
    def tree_id(self) -> str:
        return self.git.text("rev-parse", f"{self.commit}^{{tree}}")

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
                if target := self._link_target(link):
                    path = join(posixpath.dirname(link), posixpath.join(target, *parts[end:]))
                    break
            else:
                return path
        raise DefinitionError(f"'{named}' is a loop of symbolic links", fix="Point it at a file.")

    def is_file(self, path: str) -> bool:
        return self._content_id(self.resolve(path)) is not None

    def read(self, path: str) -> bytes:
        data = self._read(self.resolve(path))
        if data is None:
            raise self.missing(path)
        return data

    def missing(self, path: str) -> DefinitionError:
        return DefinitionError(f"there is no file '{self.name(path)}'", fix="Correct the path, or commit the file.")

    def select(self, wanted: Callable[[str], bool]) -> dict[str, str]:
        return {path: blob for path, blob in self.files.items() if wanted(path) and not is_bytecode(path)}

    def content_ids(self, path: str) -> dict[str, str]:
        """The ids of a named file, or of the files in a named folder or glob."""
        target = self.resolve(path)
        if blob := self._content_id(target):
            return {target: blob}
        if found := self.select(matcher([target], "")):
            return found
        raise self.missing(path)


class RevisionTree(Tree):
    def _read(self, path: str) -> bytes | None:
        return self.git.blobs([self.files[path]])[0] if path in self.files else None

    def _link_target(self, path: str) -> str | None:
        return os.fsdecode(self._read(path) or b"") if path in self.links else None


class WorkTree(Tree):
    """A snapshot of the work tree. `dirty` lists the paths that differ from HEAD."""

    def __init__(self, git: Git, commit: str, ours: Callable[[str], bool] = lambda _: False) -> None:
        super().__init__(git, commit)
        self.top = git.directory
        committed = dict(self.files)
        suspects = {path for path in self._suspects() if path in committed or not (is_bytecode(path) or ours(path))}
        for path in suspects:
            self.files.pop(path, None)
        self.files.update(self._hash([path for path in suspects if os.path.lexists(self.top / path)]))
        self.dirty = {path for path in suspects if self.files.get(path) != committed.get(path)}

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

    def _content_id(self, path: str) -> str | None:
        # An ignored file counts once a definition names it, and no commit holds it.
        if path not in self.files and (self.top / path).is_file():
            self.files.update(self._hash([path]))
            self.dirty.add(path)
        return self.files.get(path)

    def _read(self, path: str) -> bytes | None:
        return Path(self.top, path).read_bytes() if self._content_id(path) else None

    def _link_target(self, path: str) -> str | None:
        link = self.top / path
        return str(link.readlink()) if link.is_symlink() else None
