"""The one boundary to DVC, which takes most of a second to import and so is imported on use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from evreg.errors import EvregError, RemoteError, UsageError
from evreg.vcs.git import outside_any_repository, without_credentials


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

    def _note_absence(self) -> None:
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
            self._note_absence()
        return None

    def download(self, path: str, target: Path) -> bool:
        with self._reaching():
            with suppress(FileNotFoundError):
                self._fs.get_file(self._at(path), str(target))
                return True
            self._note_absence()
        return False

    def remove(self, path: str) -> None:
        with self._reaching():
            self._note_absence()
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

    def unignored(self, folder: Path) -> list[Path]:
        """The files of a folder that `.dvcignore` leaves in."""
        from dvc.fs import localfs
        from dvc.ignore import DvcIgnoreFilter

        return list(map(Path, DvcIgnoreFilter(localfs, str(self.root)).find(localfs, str(folder))))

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


def legacy_md5(file: Path) -> str:
    """DVC 2's hash, which takes no notice of a text file's line ends."""
    from dvc_data.hashfile.hash import file_md5

    return str(file_md5(str(file), name="md5-dos2unix"))
