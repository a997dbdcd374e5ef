"""The one boundary to DVC, which is slow to import and so is imported on use.

DVC's public API opens a whole Git revision, and can hang in a shallow or partial clone. So it is given only scratch
projects. Remotes, templates and params files have no public call, and are reached through DVC's own modules.
"""

import hashlib
import io
import json
import os
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from evreg.errors import DefinitionError, EvregError, RemoteError, UsageError
from evreg.vcs.git import outside_any_repository, without_credentials

ReadFile = Callable[[str], bytes | None]  # by its path in the repository


@contextmanager
def _translated(what: str, fix: str) -> Iterator[None]:
    """Every storage library has exceptions of its own."""
    try:
        yield
    except EvregError:
        raise
    except Exception as error:
        raise RemoteError(f"{what}: {without_credentials(str(error)) or type(error).__name__}", fix=fix) from error


class DvcRemote:
    """Files at paths below a remote's URL. DVC has no public call for this."""

    def __init__(self, config: Any, name: str) -> None:
        from dvc.fs import get_cloud_fs

        self.name = name
        with self._reaching():
            kind, settings, self._root = get_cloud_fs(config, name=name)
            self._fs = kind(**settings)

    def __str__(self) -> str:
        return f"the DVC remote {self.name}"

    def _reaching(self) -> Any:
        return _translated(f"cannot use {self}", "Check its address and your credentials with: dvc status --cloud")

    def _at(self, path: str) -> str:
        return str(self._fs.join(self._root, *path.split("/")))

    def _require_folder(self) -> None:
        if self._fs.protocol == "local" and not self._fs.isdir(self._root):
            raise FileNotFoundError(f"there is no folder {self._root}")

    def upload(self, source: Path, path: str) -> None:
        with self._reaching():
            self._fs.makedirs(self._fs.parent(self._at(path)), exist_ok=True)
            self._fs.put_file(str(source), self._at(path))

    def read(self, path: str) -> bytes | None:
        with self._reaching():
            with suppress(FileNotFoundError):
                return bytes(self._fs.cat_file(self._at(path)))
            self._require_folder()
        return None

    def download(self, path: str, target: Path) -> bool:
        with self._reaching():
            with suppress(FileNotFoundError):
                self._fs.get_file(self._at(path), str(target))
                return True
            self._require_folder()
        return False

    def remove(self, path: str) -> None:
        with self._reaching():
            self._require_folder()
            if self._fs.exists(self._at(path)):
                self._fs.rm_file(self._at(path))


class DvcProject:
    """A folder of the work tree that holds `.dvc/`. Today's remotes and credentials serve every revision."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._remotes: dict[str, DvcRemote] = {}

    @classmethod
    def around(cls, path: Path, top: Path) -> "DvcProject | None":
        folders = (folder for folder in (path, *path.parents) if folder.is_relative_to(top))
        return next((cls(folder) for folder in folders if (folder / ".dvc").is_dir()), None)

    @cached_property
    def _config(self) -> Any:
        from dvc.config import Config, ConfigError

        try:
            return Config(str(self.root / ".dvc"))
        except ConfigError as error:
            raise UsageError(str(error), where=str(self.root / ".dvc/config"), fix="Correct DVC's settings.") from error

    @property
    def default_remote(self) -> str | None:
        return self._config["core"].get("remote") or None

    def remote(self, name: str | None = None) -> DvcRemote:
        if not (name := name or self.default_remote):
            raise UsageError("DVC has no default remote", fix="Add one with: dvc remote add -d NAME URL")
        if name not in self._remotes:
            self._remotes[name] = DvcRemote(self._config, name)
        return self._remotes[name]

    def caches(self) -> Iterator[Path]:
        """The usual place first, since asking for the configured one is slow."""
        yield self.root / ".dvc/cache"
        if configured := self._config["cache"].get("dir"):
            yield Path(configured)

    def download_output(self, pointer: Mapping[str, Any], scratch: Path) -> Path:
        """Fetch the one output of a `.dvc` file as DVC would: from an import's source, or by its cloud version."""
        from dvc.api import DVCFileSystem

        (project := scratch / "project").joinpath(".dvc").mkdir(parents=True)
        (project / "output.dvc").write_text(json.dumps(pointer))
        core = {**self._config["core"], "no_scm": True, "site_cache_dir": str(scratch / "site")}
        with _translated("DVC cannot fetch it", ""), outside_any_repository():
            files = DVCFileSystem(project, config={"core": core, "remote": self._config["remote"]})
            files.get(pointer["outs"][0]["path"], str(scratch / "output"), recursive=True)
            files.close()
        return scratch / "output"

    def known_hash(self, file: Path, algorithm: str) -> str | None:
        """What DVC noted when it last added or checked out the file, unless it has changed since."""
        from dvc.repo import Repo

        if not (self.root / ".dvc/tmp").is_dir():
            return None
        # Whatever goes wrong here, reading the file gives the answer.
        with suppress(Exception):
            with outside_any_repository():
                repo = Repo(str(self.root))
            with repo:
                _, noted = repo.state.get(os.fspath(file), repo.fs)
                return str(noted.value) if noted and noted.name == algorithm else None
        return None


def md5_of(file: io.BufferedIOBase, *, legacy: bool) -> str:
    """`legacy` is DVC 2's hash, which takes no notice of a text file's line ends."""
    if not legacy:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    from dvc_data.hashfile.hash import fobj_md5

    return str(fobj_md5(file, name="md5-dos2unix"))


@contextmanager
def _reading(read: ReadFile, where: str) -> Iterator[Any]:
    """A file system through which DVC's parsers read a revision."""
    from dvc.exceptions import DvcException
    from dvc.fs import LocalFileSystem

    files = LocalFileSystem()
    files.exists = lambda path: read(os.path.normpath(path)) is not None
    files.isdir = lambda _: False
    files.open = lambda path, **_: io.StringIO((read(os.path.normpath(path)) or b"").decode(errors="replace"))
    try:
        yield files
    except DvcException as error:
        raise DefinitionError(" ".join(str(error).split()), where=where, fix="Check it with: dvc status") from error


def read_settings(read: ReadFile, path: str) -> Any:
    """A lock or params file in YAML, JSON, TOML or Python, with the types that DVC gives its values."""
    from dvc.utils.serialize import load_path

    with _reading(read, path) as files:
        return load_path(path, files)


def resolved_stages(read: ReadFile, path: str, config: str) -> dict[str, Any]:
    """The stages of a `dvc.yaml`, with variables filled in and loops written out. `config` is `.dvc/config`'s text."""
    from dvc.parsing import DataResolver

    with _reading(read, path) as files:
        styles = dict(re.findall(r"^\s*(bool|list)\s*=\s*(\w+)", config, re.MULTILINE))
        project = SimpleNamespace(fs=files, config={"parsing": styles})
        return dict(DataResolver(project, posixpath.dirname(path), read_settings(read, path)).resolve()["stages"])
