"""Whether the DVC stages that make a system's inputs have run since their own inputs last changed.

`dvc status` answers this only for a work tree that has all the data. Here any revision is judged from its pointers.
"""

import io
import json
import posixpath
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from evreg.errors import StaleStage
from evreg.models.base import as_list
from evreg.models.paths import join
from evreg.project.documents import value_at
from evreg.project.dvc_files import not_dvcignored
from evreg.project.dvc_pointers import STAGES, folder_md5, is_outside, stated_md5
from evreg.project.tree import Tree
from evreg.vcs.dvc import md5_of, read_settings

_ADVICE = (
    "If its outputs are still right, `dvc commit` says so. "
    "If a folder holds files that Git ignores, such as __pycache__, list them in .dvcignore."
)


def _overlaps(one: str, other: str) -> bool:
    return one == other or one.startswith(f"{other}/") or other.startswith(f"{one}/")


def _plain(value: Any) -> Any:
    """Params in Python hold tuples and sets, which the lock file has as lists."""
    return json.loads(json.dumps(value, default=lambda item: sorted(item) if isinstance(item, set) else str(item)))


@dataclass(frozen=True)
class _Stage:
    tree: Tree
    lock: str
    name: str
    written: Mapping[str, Any]
    locked: Mapping[str, Any]

    def _path(self, named: str) -> str:
        return join(join(posixpath.dirname(self.lock), self.written.get("wdir", ".")), named)

    @cached_property
    def outputs(self) -> list[str]:
        listed = (out for key in ("outs", "metrics", "plots") for out in self.written.get(key) or ())
        return [self._path(named) for out in listed for named in ([out] if isinstance(out, str) else out)]

    @cached_property
    def params(self) -> dict[str, list[str]]:
        """File -> the keys that the stage reads. No keys means the whole file."""
        files: dict[str, list[str]] = {}
        for entry in self.written.get("params") or ():
            for file, keys in ({"params.yaml": [entry]} if isinstance(entry, str) else entry).items():
                files.setdefault(file, []).extend(keys or ())
        return files

    @property
    def inputs(self) -> list[str]:
        return [self._path(named) for named in (*(self.written.get("deps") or ()), *self.params)]

    def changes(self) -> Iterator[str]:
        """What differs from the lock file."""
        if as_list(self.written["cmd"]) != as_list(self.locked.get("cmd")):
            yield "its command"
        locked_params = {self._path(file): values for file, values in (self.locked.get("params") or {}).items()}
        for file, keys in self.params.items():
            if not self.tree.is_file(path := self._path(file)):
                continue
            now, then = read_settings(self.tree.read_if_there, path), locked_params.get(path, {})
            for key in keys or {*now, *then}:
                if _plain(value_at(now, key)) != _plain(then.get(key)):
                    yield f"the parameter {key}"
        locked_deps = {self._path(dep["path"]): dep for dep in self.locked.get("deps") or ()}
        for named in self.written.get("deps") or ():
            path = self._path(named)
            if path not in locked_deps:
                yield named
            elif not is_outside(named) and not is_outside(path):
                md5 = _md5_at(self.tree, path, legacy=locked_deps[path].get("hash") != "md5")
                if md5 not in (None, stated_md5(locked_deps[path])):
                    yield path


def _md5_at(tree: Tree, path: str, *, legacy: bool) -> str | None:
    """DVC's hash of a file or folder. None for what the repository does not track, which no revision can judge."""
    if (target := tree.resolve(path)) in tree.tracked:
        return tree.content_ids(target)[target].removeprefix("dvc:")
    if not tree.is_file(target):
        inner = not_dvcignored((f"{target}/{name}" for name in tree.walk(target)), tree.read_if_there)
        hashes = {name.removeprefix(f"{target}/"): _md5_at(tree, name, legacy=legacy) or "" for name in inner}
        return folder_md5(hashes) if hashes else None
    if tracked := tree.tracked_files(target).get(target):
        return tracked.md5
    content = tree.content(target) or b""
    with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
        return md5_of(file, legacy=legacy)


def require_fresh_stages(tree: Tree, paths: Collection[str]) -> None:
    """Raise StaleStage if a stage upstream of any of the paths is out of date. A frozen stage never is."""
    made_by = tree.pointers.made_by
    pending = [made for made in made_by if any(_overlaps(made, path) for path in paths)]
    stages: dict[str, list[_Stage]] = {}
    seen = set(pending)
    while pending:
        lock = made_by[made := pending.pop()]
        if lock not in stages:
            locked = read_settings(tree.read_if_there, lock)["stages"]
            written = tree.pointers.stages(lock)
            stages[lock] = [_Stage(tree, lock, name, stage, locked.get(name, {})) for name, stage in written.items()]
        for stage in stages[lock]:
            if made not in stage.outputs or stage.written.get("frozen"):
                continue
            if change := next(stage.changes(), None):
                target = f"{join(posixpath.dirname(lock), STAGES)}:{stage.name}".removeprefix(f"{STAGES}:")
                what = f"{made} is out of date: {change} changed after the DVC stage {stage.name} made it"
                raise StaleStage(what, path=made, command=f"dvc repro {shlex.quote(target)}", advice=_ADVICE)
            upstream = {other for other in made_by for path in stage.inputs if _overlaps(other, path)} - seen
            seen |= upstream
            pending += upstream
