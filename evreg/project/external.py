"""What a repository names but does not hold: files in DVC and Git LFS, and submodules' commits."""

import shlex
from pathlib import Path

from evreg.errors import InputUnavailable, RemoteError
from evreg.hashing import digest
from evreg.project.dvc_files import DvcFiles
from evreg.vcs.fetched import FetchedCode
from evreg.vcs.git import Git, configured, object_format_of, without_credentials
from evreg.vcs.remotes import Remotes


class ExternalFiles:
    """For one repository, whose work tree is at `top` if it has been checked out."""

    def __init__(self, top: Path, home: Path, remotes: Remotes, fetch: bool) -> None:
        self.top, self.home, self.remotes, self.fetch = top, home, remotes, fetch
        self.dvc = DvcFiles(top, home, fetch=fetch)

    def of_submodule(self, path: str) -> "ExternalFiles":
        return ExternalFiles(self.top / path, self.home, self.remotes, self.fetch)

    def checked_out(self, path: str) -> Git | None:
        """The work tree's copy of a submodule."""
        return Git(self.top / path) if (self.top / path / ".git").exists() else None

    def _fetched(self, url: str, commit: str) -> Git:
        """A repository of our own that has the commit, with its address as `origin`."""
        folder = self.home / "modules" / digest(without_credentials(url))
        fetched, remote = FetchedCode(folder, self.home, object_format_of(commit)), self.remotes.at(url)
        if not (fetched.path.exists() and fetched.git.commit(commit)):
            if not self.fetch:
                raise RemoteError("it is not here, and --offline fetches nothing")
            # Like Git, take no local path from a repository that came over the network.
            if self.remotes.default and not self.remotes.default.is_folder:
                remote.env = {"GIT_PROTOCOL_FROM_USER": "0"}
            if not fetched.fetch(remote, {commit}, 1):
                raise RemoteError(f"{remote} does not have it")
        settings = [*remote.unseen_transport(fetched.git), ("remote.origin.url", url)]
        return Git(fetched.path, bare=True, env=configured(settings))

    def submodule(self, parent: Git, revision: str, path: str, commit: str) -> Git:
        """A repository that has a submodule's commit: the work tree's copy, or else one that we fetch."""
        if (own := self.checked_out(path)) and own.commit(commit):
            return own
        try:
            return self._fetched(_submodule_url(parent, revision, path), commit)
        except RemoteError as error:
            quoted = shlex.quote(path)
            raise InputUnavailable(
                f"cannot get commit {commit[:12]} of the submodule {path}: {error.what}",
                path=path,
                command=f"git submodule update --init {quoted} && git -C {quoted} fetch origin {commit}",
            ) from error


def _submodule_url(parent: Git, revision: str, path: str) -> str:
    """As Git finds it: the clone's own setting wins, and a relative address starts from the parent's remote."""
    entries = (parent.maybe("config", "--blob", f"{revision}:.gitmodules", "--list", "-z") or "").split("\0")
    listed = dict(entry.partition("\n")[::2] for entry in entries)
    settings = listed | dict(parent.settings)
    name = next((key for key, value in listed.items() if key.endswith(".path") and value == path), "")
    if not (url := settings.get(name.removesuffix("path") + "url")):
        raise RemoteError(".gitmodules gives no address for it")
    if not url.startswith(("./", "../")):
        return url
    base = settings.get(f"remote.{parent.default_remote}.url", str(parent.directory)).rstrip("/")
    for part in url.split("/"):
        if part == "..":
            base = base[: max(base.rfind("/"), base.rfind(":") + 1)]
        elif part not in ("", "."):
            base += part if base.endswith(":") else f"/{part}"
    return base
