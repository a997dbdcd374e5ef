"""A repository's files, at a revision or as they stand in the work tree, whatever holds them.

Git, Git LFS, a submodule and DVC all look alike through `Tree`. It never gives a pointer as content and never leaves a
file out: what cannot be fetched raises `InputUnavailable`.
"""

import os
import posixpath
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

from evreg.errors import DefinitionError
from evreg.models.paths import is_glob, join, matcher
from evreg.project.documents import MAX_FILE_BYTES, refuse_large
from evreg.project.dvc_files import is_bytecode
from evreg.project.dvc_pointers import Pointers, Tracked
from evreg.project.external import ExternalFiles
from evreg.vcs.git import Git
from evreg.vcs.lfs import LfsFiles, parse_pointer

_SYMLINK, _SUBMODULE, _EXECUTABLE = "120000", "160000", "100755"
_MAX_LINKS = 16


class Tree(ABC):
    """Paths are relative to the repository. `files` maps each to its content id.

    That is the blob that Git would store, a submodule's commit, or DVC's hash of a file or whole folder. What lies
    inside a submodule or such a folder is not in `files`, but every method reaches it.
    """

    def __init__(self, git: Git, commit: str, prefix: str, external: ExternalFiles) -> None:
        self.git = git
        self.commit = commit
        self.prefix = prefix
        self.external = external
        self.files: dict[str, str] = {}
        modes = defaultdict(set)
        for entry in git.listing(commit):
            details, path = entry.split("\t", 1)
            mode, _, blob = details.split()
            self.files[path] = blob
            modes[mode].add(path)
        self.links, self.submodules, self.executables = modes[_SYMLINK], modes[_SUBMODULE], modes[_EXECUTABLE]
        self._opened: dict[str, Tree] = {}

    def _read_pointers(self) -> None:
        self.pointers = Pointers(self.files, self._read, self.prefix)
        self.tracked = {path: out for path, out in self.pointers.tracked.items() if path not in self.files}
        self.files.update({path: out.content_id for path, out in self.tracked.items()})

    @abstractmethod
    def _read(self, path: str) -> bytes | None:
        """What Git itself holds at a path."""

    @abstractmethod
    def _link_target(self, path: str) -> str | None: ...

    def _blob(self, path: str) -> str | None:
        return self.files.get(path)

    def _output(self, path: str) -> Tracked:
        return self.tracked[path]

    def _open_submodule(self, path: str) -> "Tree":
        git = self.external.submodule(self.git, self.commit, path, self.files[path])
        return RevisionTree(git, self.files[path], f"{self.prefix}{path}/", self.external.of_submodule(path))

    def submodule(self, path: str) -> "Tree":
        if path not in self._opened:
            self._opened[path] = self._open_submodule(path)
        return self._opened[path]

    def holder_of(self, path: str) -> str | None:
        """The submodule, or the file or folder under DVC, that is or holds a path."""
        while (self.tracked or self.submodules) and path.strip("/"):
            if path in self.tracked or path in self.submodules:
                return path
            path = posixpath.dirname(path)
        return None

    def _within_submodule(self, path: str) -> "tuple[Tree, str] | None":
        holder = self.holder_of(path)
        if holder is None or holder == path or holder not in self.submodules:
            return None
        return self.submodule(holder), path.removeprefix(f"{holder}/")

    def tracked_files(self, path: str) -> dict[str, Tracked]:
        """What DVC holds at a path: one file, or all that lie under a folder."""
        if (holder := self.holder_of(path)) not in self.tracked:
            return {}
        out = self._output(holder)
        files = self.external.dvc.inside(out) if out.is_folder or not out.md5 else {holder: out}
        if path in files:
            return {path: files[path]}
        return {name: file for name, file in files.items() if name.startswith(f"{path}/")}

    def _tracked_file(self, path: str) -> Tracked | None:
        # A whole folder is no file, and telling so must not need its listing.
        return None if path in self.tracked and self._output(path).is_folder else self.tracked_files(path).get(path)

    def _content_id(self, path: str) -> str | None:
        if inner := self._within_submodule(path):
            return inner[0]._content_id(inner[1])
        if self.holder_of(path) is None:
            return self._blob(path)
        return found.content_id if (found := self._tracked_file(path)) else None

    @cached_property
    def uses_lfs(self) -> bool:
        attributes = (path for path in list(self.files) if path.endswith(".gitattributes"))
        return any(b"lfs" in (self._read(path) or b"") for path in attributes)

    @cached_property
    def lfs(self) -> LfsFiles:
        return LfsFiles(self.git, self.external.top, self.external.home, fetch=self.external.fetch)

    def content(self, path: str) -> bytes | Path | None:
        """A file's bytes or, where it may be large, a file on this machine that has them. Links are not followed."""
        if inner := self._within_submodule(path):
            return inner[0].content(inner[1])
        if self.holder_of(path) is not None:
            return self.external.dvc.locate(found) if (found := self._tracked_file(path)) else None
        if (data := self._read(path)) and (pointer := parse_pointer(data)):
            return self.lfs.locate(self.commit, {path: pointer})[path]
        return data

    def _any_link_target(self, path: str) -> str | None:
        if inner := self._within_submodule(path):
            return inner[0]._any_link_target(inner[1])
        # DVC may check its files out as links into its cache.
        return self._link_target(path) if self.holder_of(path) is None else None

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
                if target := self._any_link_target(link):
                    path = join(posixpath.dirname(link), posixpath.join(target, *parts[end:]))
                    break
            else:
                return path
        raise DefinitionError(f"'{named}' is a loop of symbolic links", fix="Point it at a file.")

    def is_file(self, path: str) -> bool:
        return self._content_id(self.resolve(path)) is not None

    def read(self, path: str) -> bytes:
        if (found := self.content(self.resolve(path))) is None:
            raise self.missing(path)
        if isinstance(found, bytes):
            return found
        refuse_large(found.stat().st_size, self.name(path))
        return found.read_bytes()

    def read_if_there(self, path: str) -> bytes | None:
        return self.read(path) if self.is_file(path) else None

    def missing(self, path: str) -> DefinitionError:
        return DefinitionError(f"there is no file '{self.name(path)}'", fix="Correct the path, or commit the file.")

    def _is_stored_folder(self, path: str) -> bool:
        out = self.tracked.get(path)
        return out.is_folder or not out.md5 if out else path in self.submodules

    def _stored_folders(self) -> Iterator[str]:
        return filter(self._is_stored_folder, (*self.tracked, *self.submodules))

    def may_be_folder(self, path: str) -> bool:
        """Whether an entry of `files` stands for a folder."""
        return self._is_stored_folder(path) or (path in self.links and not self.is_file(path))

    def walk(self, folder: str, depth: int = 2**31, entered: tuple[str, ...] = ()) -> Iterator[str]:
        """The names of the files up to `depth` levels under a folder, through links, submodules and DVC's folders."""
        if (target := self.resolve(folder)) in entered:
            return
        if (holder := self.holder_of(target)) in self.submodules:
            yield from self.submodule(holder).walk(target[len(holder) + 1 :], depth)
            return
        prefix, listed = f"{target}/" if target else "", self.tracked_files(target) if holder else self.files
        for path in [path for path in listed if path.startswith(prefix)]:
            name = path.removeprefix(prefix)
            left = depth - 1 - name.count("/")
            if left > 0 and self.may_be_folder(path):
                yield from (f"{name}/{inner}" for inner in self.walk(path, left, (*entered, target)))
            elif left >= 0 and not self._is_stored_folder(path):
                yield name

    def _chosen(self, wanted: Callable[[str], bool]) -> dict[str, str]:
        chosen = {path: blob for path, blob in self.files.items() if wanted(path) and not is_bytecode(path)}
        for path in (*self.tracked, *self.submodules):
            if path in chosen or (self._is_stored_folder(path) and wanted(f"{path}/")):
                chosen[path] = self._output(path).content_id if path in self.tracked else self.files[path]
        return chosen

    def select(self, wanted: Callable[[str], bool]) -> dict[str, str]:
        """A submodule or DVC's folder is taken or left whole. The results of evreg's own DVC stages are left out."""
        results = self.pointers.results
        chosen = self._chosen((lambda path: wanted(path) and path.rstrip("/") not in results) if results else wanted)
        return chosen | {path: rest for path, rest in results.items() if rest and wanted(path)}

    def _matching(self, pattern: str) -> dict[str, str]:
        wanted, fixed = matcher([pattern], ""), re.split(r"[*?]", pattern)[0]

        def is_entered(folder: str) -> bool:
            """Only a pattern that reaches into such a folder needs its listing."""
            return fixed.startswith(f"{folder}/") or (is_glob(pattern) and folder.startswith(fixed))

        def is_taken_whole(path: str) -> bool:
            return wanted(path) and path.rstrip("/") not in opened and not (self.tracked and path.endswith(".dvc"))

        opened = set(filter(is_entered, self._stored_folders()))
        found = self._chosen(is_taken_whole)
        for folder in opened:
            found |= self.content_ids_under(folder, wanted)
        return found

    def stored_folders_entered_by(self, pattern: str) -> list[str]:
        """The submodules and DVC folders of which a pattern may match only a part, where `select` does not look."""
        parts = pattern.split("/")
        leads = [(matcher(["/".join(parts[:end])], ""), parts[:end]) for end in range(1, len(parts))]
        return [
            folder
            for folder in self._stored_folders()
            if any(fits(folder) and ("**" in lead or len(lead) == folder.count("/") + 1) for fits, lead in leads)
        ]

    def content_ids_under(self, folder: str, wanted: Callable[[str], bool]) -> dict[str, str]:
        paths = (path for name in self.walk(folder) if wanted(path := f"{folder}/{name}") and not is_bytecode(path))
        return {path: blob for path in paths if (blob := self._content_id(self.resolve(path)))}

    def content_ids(self, path: str) -> dict[str, str]:
        """The ids of a named file, or of the files in a named folder or glob."""
        target = self.resolve(path)
        if blob := self._content_id(target):
            return {target: blob}
        if found := self._matching(target):
            return found
        raise self.missing(path)


class RevisionTree(Tree):
    def __init__(self, git: Git, commit: str, prefix: str, external: ExternalFiles) -> None:
        super().__init__(git, commit, prefix, external)
        self._read_pointers()

    def _read(self, path: str) -> bytes | None:
        if path not in self.files or not (found := self.git.read_object(self.files[path], MAX_FILE_BYTES)):
            return None
        refuse_large(found.size, self.name(path))
        return found.content

    def _link_target(self, path: str) -> str | None:
        return os.fsdecode(self._read(path) or b"") if path in self.links else None
