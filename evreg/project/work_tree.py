"""A repository's files as they stand on disk, uncommitted edits included."""

import os
import shlex
import stat
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from evreg.errors import InputUnavailable
from evreg.hashing import digest
from evreg.project.documents import refuse_large
from evreg.project.dvc_files import is_bytecode
from evreg.project.dvc_pointers import Tracked
from evreg.project.external import ExternalFiles
from evreg.project.tree import Tree
from evreg.vcs.git import Git
from evreg.vcs.lfs import pointer_in


def _is_executable(file: Path) -> bool:
    return file.is_file() and not file.is_symlink() and bool(file.stat().st_mode & stat.S_IXUSR)


class WorkTree(Tree):
    """A snapshot of the work tree. `dirty` lists the paths that differ from HEAD."""

    def __init__(self, git: Git, commit: str, ours: Callable[[str], bool], external: ExternalFiles) -> None:
        super().__init__(git, commit, "", external)
        self.top = git.directory
        committed = dict(self.files)
        suspects = {path for path in self._suspects() if path in committed or not (is_bytecode(path) or ours(path))}
        for path in suspects:
            self.files.pop(path, None)
        self.links = (self.links - suspects) | set(filter(self._link_target, suspects))
        self.submodules = (self.submodules - suspects) | set(filter(external.checked_out, suspects - self.links))
        self.files.update(self._hash([path for path in suspects if os.path.lexists(self.top / path)]))
        self.dirty = {path for path in suspects if self.files.get(path) != committed.get(path)}
        if suspects and git.maybe("config", "--bool", "core.fileMode") != "false":
            flipped = {path for path in suspects if _is_executable(self.top / path) != (path in self.executables)}
            self.executables ^= flipped
            self.dirty |= flipped
        self._compared: set[str] = set()
        self._read_pointers()

    def _open_submodule(self, path: str) -> Tree:
        if (git := self.external.checked_out(path)) and (head := git.commit("HEAD")):
            return WorkTree(git, head, lambda _: False, self.external.of_submodule(path))
        return super()._open_submodule(path)

    def _content_id(self, path: str) -> str | None:
        found = super()._content_id(path)
        if (inner := self._within_submodule(path)) and isinstance(inner[0], WorkTree) and inner[0].dirty:
            self.dirty.add(path.removesuffix(f"/{inner[1]}"))
        return found

    def _submodule_id(self, path: str) -> str:
        if not (git := self.external.checked_out(path)) or not git.commit("HEAD"):
            return "uncommitted:"
        inner = self.submodule(path)
        return f"uncommitted:{digest(inner.files)}" if isinstance(inner, WorkTree) and inner.dirty else inner.commit

    def absent(self, paths: Collection[str]) -> Iterator[InputUnavailable]:
        """Those of the paths that code run in the work tree would not find, though evreg could fetch them."""
        within = defaultdict(list)
        for path in sorted(paths):
            holder, command = self.holder_of(path), ""
            if holder in self.submodules and self.external.checked_out(holder):
                within[holder].append(path[len(holder) + 1 :])
            elif holder in self.submodules:
                command = "git submodule update --init --recursive"
            elif holder and not (self.top / path).exists():
                command = "dvc pull"
            elif not holder and self.uses_lfs and pointer_in(self.top / path):
                command = "git lfs install && git lfs pull"
            if command:
                what = f"{path} is an input, but the work tree does not have its content"
                yield InputUnavailable(
                    what, path=path, command=command, advice="Commit your edits, or get it yourself."
                )
        for holder, inner in within.items():
            if isinstance(tree := self.submodule(holder), WorkTree):
                for error in tree.absent(tree.files if "" in inner else inner):
                    path, command = f"{holder}/{error.path}", f"cd {shlex.quote(holder)} && {error.command}"
                    yield InputUnavailable(f"{holder}/{error.what}", path=path, command=command)

    def _output(self, path: str) -> Tracked:
        """Data is compared with its pointer only once something depends on it, since it may be large."""
        if path not in self._compared:
            self._compared.add(path)
            if (found := self.external.dvc.as_it_stands(self.tracked[path])) != self.tracked[path]:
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
                ids[path] = self._submodule_id(path)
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
        if not (blob := self._blob(path)):
            return None
        if not (file := self.top / path).is_file():
            return self.git.blob(blob)  # a sparse checkout lacks it
        refuse_large(file.stat().st_size, path)
        return file.read_bytes()

    def _link_target(self, path: str) -> str | None:
        link = self.top / path
        return str(link.readlink()) if link.is_symlink() else None


class EditedTree(Tree):
    """The work tree with the content of some files replaced, as an experiment sees it. Nothing is written to it."""

    def __init__(self, base: WorkTree, edits: Mapping[str, bytes]) -> None:
        vars(self).update(vars(base))
        self.base, self.edits = base, edits
        # With the path, Git applies the filters that a commit of the same content would.
        self.files = base.files | {
            path: base.git.text("hash-object", "--stdin", f"--path={path}", stdin=data) for path, data in edits.items()
        }

    def _output(self, path: str) -> Tracked:
        output = self.base._output(path)
        if path not in self.edits:
            self.files[path] = self.base.files[path]
        return output

    def _open_submodule(self, path: str) -> Tree:
        return self.base.submodule(path)

    def _content_id(self, path: str) -> str | None:
        return self.files[path] if path in self.edits else super()._content_id(path)

    def content(self, path: str) -> bytes | Path | None:
        return self.edits[path] if path in self.edits else super().content(path)

    def _blob(self, path: str) -> str | None:
        if path not in self.files and (ignored := self.base._blob(path)):
            self.files[path] = ignored
        return self.files.get(path)

    def _read(self, path: str) -> bytes | None:
        return self.edits[path] if path in self.edits else self.base._read(path)

    def _link_target(self, path: str) -> str | None:
        return self.base._link_target(path)
