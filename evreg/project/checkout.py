"""A revision's files, written into a folder where its code can run."""

import shutil
from collections import defaultdict
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from evreg.errors import DamagedRecord
from evreg.project.dvc_pointers import Tracked
from evreg.project.tree import Tree
from evreg.vcs.git import Git, object_format_of
from evreg.vcs.lfs import pointer_in

_TRANSFERS = 8
_NO_LFS = ("filter.lfs.process=", "filter.lfs.smudge=", "filter.lfs.required=false")


def check_out(tree: Tree, folder: Path, needed: Collection[str]) -> None:
    """What `needed` names is fetched if it must be. Other content that is not at hand is left out, pointers too."""
    _from_git(tree, folder)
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
