"""What `.dvc` files and `dvc.lock` say about the files that DVC tracks."""

import hashlib
import json
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

from evreg.errors import DefinitionError
from evreg.hashing import digest
from evreg.models.base import as_list
from evreg.models.paths import join
from evreg.patterns import lazy_pattern
from evreg.vcs.dvc import ReadFile, resolved_stages

LOCK, STAGES, CONFIG = "dvc.lock", "dvc.yaml", ".dvc/config"
_CALLS_EVREG = lazy_pattern(r"(?i)(\S*python\S* -m )?\S*\bevreg\W* [a-z]")


class Origin(NamedTuple):
    """Where an imported or cloud-versioned output is to be had, since no remote need hold it under its hash."""

    path: str
    out: Mapping[str, Any]  # its entry in the pointer
    imports: list[Any]  # the pointer's `deps` on other repositories


@dataclass(frozen=True)
class Tracked:
    """A file or folder, by its path in the repository. `md5` is empty where the pointer gives none."""

    path: str
    md5: str
    size: int | None = field(default=None, compare=False)
    legacy: bool = False  # added by DVC 2
    remote: str | None = None
    executable: bool = field(default=False, compare=False)
    pointer: str = field(default="", compare=False)  # the path of the file that names it
    origin: Origin | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"([0-9a-f]{32}(\.dir)?)?", self.md5) or {"", "..", ".git"} & set(self.path.split("/")):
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


def folder_listing(hashes: Mapping[str, str]) -> bytes:
    """How DVC stores a folder, from the hash of each file in it."""
    return json.dumps([{"md5": md5, "relpath": name} for name, md5 in sorted(hashes.items())]).encode()


def folder_md5(hashes: Mapping[str, str]) -> str:
    return hashlib.md5(folder_listing(hashes), usedforsecurity=False).hexdigest() + ".dir"


def listed_files(entry: Mapping[str, Any]) -> dict[str, str]:
    """A cloud-versioned folder names its files in the pointer, in place of a hash."""
    return {file["relpath"]: file["md5"] for file in entry.get("files") or ()}


def stated_md5(entry: Mapping[str, Any]) -> str:
    return str(entry.get("md5") or (folder_md5(listed_files(entry)) if "files" in entry else ""))


def is_outside(path: str) -> bool:
    return ":/" in path or path.startswith(("/", "../"))


def _evaluates(stage: Mapping[str, Any]) -> bool:
    """Whether a stage runs evreg and makes nothing but its results."""
    commands = [part.strip() for line in as_list(stage.get("cmd")) for part in re.split(r"&&|[|;\n]", line)]
    calls = [bool(_CALLS_EVREG.match(command)) for command in commands if command and not command.startswith("mkdir ")]
    if stage.get("outs"):
        return bool(calls) and all(calls)
    reads = (path.split("/") for path in stage.get("deps") or ())
    return any(map(_CALLS_EVREG.search, commands)) or any({"suites", ".evreg"} & set(parts) for parts in reads)


class Pointers:
    """The DVC files of one revision. `prefix` names the revision in errors."""

    def __init__(self, paths: Collection[str], read: ReadFile, prefix: str) -> None:
        self._read = read
        self.tracked: dict[str, Tracked] = {}
        # Each output of a stage -> its lock file.
        self.made_by: dict[str, str] = {}
        # DVC writes these after evreg has run as a stage, so as inputs they would undo that very run. Each maps to
        # what is left of it as an input, if anything.
        self.results: dict[str, str | None] = {}
        pointers = [path for path in paths if path.endswith((".dvc", LOCK))]
        self._configs = [path for path in paths if f"/{path}".endswith(f"/{CONFIG}")] if pointers else []
        for path in pointers if self._configs else ():
            try:
                if path.endswith(".dvc"):
                    pointer = self._parsed(path)
                    self._add(path, pointer, {}, [dep for dep in pointer.get("deps") or () if "repo" in dep])
                elif posixpath.basename(path) == LOCK:
                    self._add_stages(path)
            except (yaml.YAMLError, ValueError, KeyError, TypeError, AttributeError) as error:
                raise DefinitionError(
                    f"this is not a valid DVC file: {' '.join(str(error).split())}",
                    where=prefix + path,
                    fix="Resolve any merge conflict in it, or write it again with `dvc add`.",
                ) from error

    def _parsed(self, path: str) -> Any:
        return yaml.load(self._read(path) or b"", yaml.CBaseLoader) or {}

    def stages(self, lock: str) -> dict[str, Any]:
        """The stages beside a lock file, as DVC resolves them."""
        own = [path for path in self._configs if lock.startswith(path.removesuffix(CONFIG))]
        config = (self._read(max(own, key=len)) if own else None) or b""
        return resolved_stages(self._read, join(posixpath.dirname(lock), STAGES), config.decode(errors="replace"))

    @staticmethod
    def _outputs(pointer: str, holder: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        folder = join(posixpath.dirname(pointer), holder.get("wdir", "."))
        named = ((join(folder, out["path"]), out) for out in holder.get("outs") or () if not is_outside(out["path"]))
        return ((path, out) for path, out in named if not is_outside(path))

    def _add(self, pointer: str, holder: Mapping[str, Any], options: Mapping[str, Any], imports: list[Any]) -> None:
        for path, out in self._outputs(pointer, holder):
            settings = {**out, **(options.get(out["path"]) or {})}
            if str(settings.get("cache")).lower() == "false":
                continue
            elsewhere = imports or "files" in out or "cloud" in out
            self.tracked[path] = Tracked(
                path,
                stated_md5(out),
                size=int(out["size"]) if "size" in out else None,
                legacy=out.get("hash") != "md5",
                remote=settings.get("remote"),
                executable=out.get("isexec") == "true",
                pointer=pointer,
                origin=Origin(path, out, imports) if elsewhere else None,
            )

    def _add_stages(self, lock: str) -> None:
        written = self._parsed(join(posixpath.dirname(lock), STAGES)).get("stages") or {}
        locked_stages, others = self._parsed(lock).get("stages") or {}, {}
        # Loading DVC is worth it only where a variable may decide where an output lies.
        resolved = self.stages(lock) if re.search(r'"wdir": "[^"]*\$\{|"remote": ', json.dumps(written)) else {}
        bodies = {name: stage.get("do", stage) for name, stage in written.items()}
        for name, locked in locked_stages.items():
            body = bodies.get(name.partition("@")[0], {})
            stage = resolved.get(name, body)
            listed = (item for key in ("outs", "metrics", "plots") for item in stage.get(key) or ())
            options = {path: settings for item in listed if isinstance(item, dict) for path, settings in item.items()}
            holder = locked | {"wdir": stage.get("wdir", ".")}
            self._add(lock, holder, options, [])
            outputs = [path for path, _ in self._outputs(lock, holder)]
            if _evaluates(body):
                self.results |= dict.fromkeys(outputs)
            else:
                self.made_by |= dict.fromkeys(outputs, lock)
                others[name] = locked
        if any(map(_evaluates, bodies.values())):
            self.results[lock] = f"stages:{digest(others)}" if others else None
