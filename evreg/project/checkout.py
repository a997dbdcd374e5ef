"""A tree's files, written into a folder where its code can run."""

import filecmp
import os
import posixpath
import shutil
from collections import defaultdict
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from evreg.errors import DamagedRecord
from evreg.project.dvc_files import is_bytecode
from evreg.project.dvc_pointers import Tracked
from evreg.project.tree import Tree
from evreg.project.work_tree import WorkTree
from evreg.vcs.git import Git, object_format_of
from evreg.vcs.lfs import pointer_in

_TRANSFERS = 8
_NO_LFS = ("filter.lfs.process=", "filter.lfs.smudge=", "filter.lfs.required=false")


def check_out(tree: Tree, folder: Path, needed: Collection[str]) -> None:
    """What `needed` names is fetched if it must be. Other content that is not at hand is left out, pointers too."""
    _from_git(tree, folder)
    if isinstance(tree, WorkTree):
        _from_edits(tree, folder)
    if tree.uses_lfs:
        _from_lfs(tree, folder, needed)
    _from_dvc(tree, folder, needed)
    inside = defaultdict(set)
    for path in needed:
        if (holder := tree.holder_of(path)) in tree.submodules:
            inside[holder].add(path[len(holder) + 1 :])
    for path in sorted(tree.submodules):
        if path in inside or ((own := tree.external.checked_out(path)) and own.commit(tree.files[path])):
            inner = tree.submodule(path)
            check_out(inner, folder / path, inner.files if "" in inside[path] else inside[path])


def _from_git(tree: Tree, folder: Path) -> None:
    """Borrow the repository's objects. `git worktree add` would write to it, and leave debris when killed."""
    source, git = tree.git.common_folder, Git(folder)
    git.raw("init", "--template=", f"--object-format={object_format_of(tree.commit)}")
    fetched = tree.git.env.get("GIT_ALTERNATE_OBJECT_DIRECTORIES", "")
    (folder / ".git/objects/info/alternates").write_text(f"{source / 'objects'}\n{fetched}\n")
    if (shallow := Path(tree.git.env.get("GIT_SHALLOW_FILE", source / "shallow"))).exists() and shallow.stat().st_size:
        shutil.copy(shallow, folder / ".git/shallow")
    if any(source.glob("objects/pack/*.promisor")):
        # Only a partial clone itself can fetch the files that it lacks, and a diff makes it do so in one trip.
        tree.git.raw("diff-tree", "-r", "--shortstat", tree.git.empty_tree(), tree.commit)
    settings = [word for setting in ("core.hooksPath=no-hooks", *_NO_LFS) for word in ("-c", setting)]
    git.raw(*settings, "checkout", "--quiet", "--detach", tree.commit)


def _from_edits(tree: WorkTree, folder: Path) -> None:
    """All that was edited goes first, folders before their files, so that nothing is done through a link."""
    edited = sorted(tree.dirty - tree.submodules - tree.tracked.keys())
    for old in (folder / path for path in edited):
        if old.is_symlink() or old.is_file():
            old.unlink()
        shutil.rmtree(old, ignore_errors=True)
    for path in edited:
        if path in tree.links or (path in tree.files and (tree.top / path).is_file()):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(tree.top / path, folder / path, follow_symlinks=False)


def _from_lfs(tree: Tree, folder: Path, needed: Collection[str]) -> None:
    pointers = {path: pointer for path in tree.files if (pointer := pointer_in(folder / path))}
    wanted = {path: pointer for path, pointer in pointers.items() if path in needed}
    copies = tree.lfs.locate(tree.commit, wanted) if wanted else {}
    for path, pointer in pointers.items():
        if copy := copies.get(path) or tree.lfs.local(path, pointer):
            shutil.copyfile(copy, folder / path)
        else:
            (folder / path).unlink()


def _from_dvc(tree: Tree, folder: Path, needed: Collection[str]) -> None:
    """Copies and not links, since the code that runs there might write to them."""

    def copy(tracked: Tracked) -> None:
        target = folder / tracked.path
        if not target.resolve().is_relative_to(folder):
            raise DamagedRecord(f"{tracked.path} lies outside the repository", fix="Remove the link that leads there.")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(tree.external.dvc.locate(tracked), target)
        target.chmod(0o755 if tracked.executable else 0o644)

    files = {name: file for path in sorted(needed) for name, file in tree.tracked_files(path).items()}
    with ThreadPoolExecutor(_TRANSFERS) as pool:
        list(pool.map(copy, files.values()))


def ignored_in(work_top: Path) -> set[str]:
    """What Git ignores, without bytecode. A folder stands for all that it holds."""
    listed = Git(work_top).fields("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    return {".git", *(path.rstrip("/") for path in listed if not is_bytecode(path))}


def env_files(work_top: Path, ignored: Collection[str]) -> list[str]:
    """Those named like .env, .env.local or prod.env."""
    named = (path for path in ignored if "env" in Path(path).name.split(".")[1:])
    return [path for path in named if (work_top / path).is_file() and os.access(work_top / path, os.R_OK)]


def copy_env_files(work_top: Path, folder: Path, ignored: Collection[str], *, before_setup: bool = False) -> None:
    """Keys and settings belong to the machine. Any other ignored file may have been built from another revision.

    So may one whose template, such as .env.example, differs here. `setup` gets the chance to make its own.
    """
    for path in env_files(work_top, ignored):
        if (copy := folder / path).parent.is_dir() and not os.path.lexists(copy):
            templates = [file.name for file in copy.parent.glob(f"{copy.name}?*")] if before_setup else []
            _, different, lacking = filecmp.cmpfiles(copy.parent, (work_top / path).parent, templates, shallow=False)
            if not (different or lacking):
                shutil.copy(work_top / path, copy)


def fill_from_work_tree(work_top: Path, folder: Path, ignored: Collection[str], edits: Mapping[str, bytes]) -> None:
    """Add all that the folder lacks. What Git ignores is linked: environments, secrets and data may be large."""

    def must_be_copied(path: str) -> bool:
        """An edit must not reach the work tree through a link, and generated code must import from the copy."""
        is_python = path.endswith(".py") or (work_top / path / "__init__.py").exists()
        return is_python or any(edited.startswith(f"{path}/") for edited in edits)

    def fill(parent: str, *, is_ignored: bool) -> None:
        for entry in os.scandir(work_top / parent):
            path = posixpath.join(parent, entry.name)
            source, copy, linked = Path(entry.path), folder / path, is_ignored or path in ignored
            if path in edits:
                copy.write_bytes(edits[path])
                shutil.copymode(source, copy)
            elif entry.name == "__pycache__" or copy.is_symlink() or copy.is_file() or (linked and copy.exists()):
                continue
            elif entry.is_symlink() and not copy.exists():
                inside = source.resolve().is_relative_to(work_top)
                copy.symlink_to(os.path.relpath(source.resolve(), source.parent) if inside else source)
            elif linked and not must_be_copied(path):
                copy.symlink_to(source)
            elif entry.is_dir():
                copy.mkdir(exist_ok=True)
                fill(path, is_ignored=linked)
            elif entry.is_file():
                shutil.copy2(source, copy)

    fill("", is_ignored=False)
