"""What `.dvc` files and `dvc.lock` say about the files that DVC tracks."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import yaml

from evreg.errors import DefinitionError
from evreg.models.paths import join

_LOCK = "dvc.lock"
_STAGES = "dvc.yaml"


@dataclass(frozen=True)
class Tracked:
    """A file or folder, by its path in the repository."""

    path: str
    md5: str
    size: int | None = field(default=None, compare=False)
    legacy: bool = False  # added by DVC 2
    remote: str | None = None
    executable: bool = False

    def __post_init__(self) -> None:
        parts = self.path.split("/")
        if not re.fullmatch(r"[0-9a-f]{32}(\.dir)?", self.md5) or {"", "..", ".git"} & set(parts):
            raise ValueError(f"'{self.path}' with the hash '{self.md5}' is not a file of this repository")

    @property
    def is_folder(self) -> bool:
        return self.md5.endswith(".dir")

    @property
    def content_id(self) -> str:
        return f"dvc:{self.md5}"

    @property
    def object_path(self) -> str:
        """Where a cache or a remote keeps it."""
        return f"{'' if self.legacy else 'files/md5/'}{self.md5[:2]}/{self.md5[2:]}"


def is_pointer(path: str) -> bool:
    return path.endswith(".dvc") or posixpath.basename(path) in (_LOCK, _STAGES)


def _outputs(folder: str, holder: Any, options: Mapping[str, Any]) -> Iterator[Tracked]:
    for out in holder.get("outs") or ():
        settings = {**out, **(options.get(out["path"]) or {})}
        path = join(join(folder, holder.get("wdir", ".")), out["path"])
        outside = "://" in out["path"] or path.startswith(("/", "../"))
        if "md5" in out and settings.get("cache", "").lower() != "false" and not outside:
            size = int(out["size"]) if "size" in out else None
            yield Tracked(
                path, out["md5"], size, out.get("hash") != "md5", settings.get("remote"), out.get("isexec") == "true"
            )


def _stage_outputs(folder: str, lock: Any, pipeline: Any) -> Iterator[Tracked]:
    for name, locked in (lock.get("stages") or {}).items():
        stage = (pipeline.get("stages") or {}).get(name.partition("@")[0], {})
        stage = stage.get("do", stage)
        listed = (item for key in ("outs", "metrics", "plots") for item in stage.get(key) or ())
        options = {path: settings for item in listed if isinstance(item, dict) for path, settings in item.items()}
        yield from _outputs(folder, locked | {"wdir": stage.get("wdir", ".")}, options)


def tracked_by(pointers: Mapping[str, bytes], prefix: str) -> dict[str, Tracked]:
    """`pointers` maps paths to content, and `prefix` names the revision in errors."""

    def parsed(path: str) -> Any:
        return yaml.load(pointers.get(path, b""), getattr(yaml, "CBaseLoader", yaml.BaseLoader)) or {}

    found: list[Tracked] = []
    for path in pointers:
        folder, name = posixpath.split(path)
        try:
            if name == _LOCK:
                found += _stage_outputs(folder, parsed(path), parsed(join(folder, _STAGES)))
            elif name != _STAGES:
                found += _outputs(folder, parsed(path), {})
        except (yaml.YAMLError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise DefinitionError(
                f"this is not a valid DVC file: {' '.join(str(error).split())}",
                where=prefix + path,
                fix="Resolve any merge conflict in it, or write it again with `dvc add`.",
            ) from error
    return {tracked.path: tracked for tracked in found}
