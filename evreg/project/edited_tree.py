"""The work tree with the content of some files replaced, as an experiment sees it. Nothing is written to it."""

import os
import posixpath
import shutil
from collections.abc import Mapping
from pathlib import Path

from evreg.project.dvc_pointers import Tracked
from evreg.project.project import Project
from evreg.project.tree import Tree
from evreg.project.work_tree import WorkTree


class EditedTree(Tree):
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

    def copy_to(self, folder: Path) -> None:
        """What Git ignores is linked and not copied: environments, secrets and data must be there, and may be large."""
        listed = self.git.fields("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        self._copy("", folder, {".git", *(path.rstrip("/") for path in listed)}, is_ignored=False)

    def _copy(self, parent: str, top: Path, ignored: set[str], *, is_ignored: bool) -> None:
        for entry in os.scandir(self.base.top / parent):
            path = posixpath.join(parent, entry.name)
            source, copy, linked = Path(entry.path), top / path, is_ignored or path in ignored
            if path in self.edits:
                copy.write_bytes(self.edits[path])
                shutil.copymode(source, copy)
            elif entry.name == "__pycache__":
                continue
            elif entry.is_symlink():
                inside = source.resolve().is_relative_to(self.base.top)
                copy.symlink_to(os.path.relpath(source.resolve(), source.parent) if inside else source)
            elif linked and not self._must_be_copied(path, source):
                copy.symlink_to(source)
            elif entry.is_dir():
                copy.mkdir()
                self._copy(path, top, ignored, is_ignored=linked)
            elif entry.is_file():
                shutil.copy2(source, copy)

    def _must_be_copied(self, path: str, source: Path) -> bool:
        """An edit must not reach the work tree through a link, and generated code must import from the copy."""
        is_python = source.suffix == ".py" or (source / "__init__.py").exists()
        return is_python or any(edited.startswith(f"{path}/") for edited in self.edits)


def edited(project: Project, contents: Mapping[str, bytes]) -> Project:
    """The work tree's project, as it would be if these files had these contents."""
    assert isinstance(project.tree, WorkTree)
    return Project(EditedTree(project.tree, contents), project.root)
