"""Commits that the user's clone lacks, fetched into a repository beside it so that the clone stays as it is."""

import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from evreg.hashing import digest
from evreg.vcs.git import Git, as_lines, create_bare, file_lock
from evreg.vcs.remotes import Remote

_PARENT = re.compile(rb"^parent ([0-9a-f]+)$", re.MULTILINE)


class FetchedCode:
    """It borrows nothing from the clone, so pruning or deepening the clone cannot break it."""

    def __init__(self, home: Path, git_folder: Path, object_format: str) -> None:
        self.home = home
        self._git_folder = git_folder
        self.path = home / "code.git"
        self.object_format = object_format
        self.git = Git(self.path, bare=True)
        self._unfinished = home / "code.unfinished"

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with file_lock(self.home / "code.lock"):
            if self._unfinished.exists():
                # A fetch was killed, and may have left commits whose missing parents nothing records.
                shutil.rmtree(self.path, ignore_errors=True)
                self._unfinished.unlink()
            if not self.path.exists():
                create_bare(self.path, self.object_format)
            yield

    def listing(self, remote: Remote, *patterns: str) -> dict[str, str]:
        with self._locked():
            return remote.listing(self.git, *patterns)

    def fetch(self, remote: Remote, wanted: Collection[str], depth: int) -> bool:
        """Fetch commits by id, or refs. False if the remote lacks one."""
        refspecs = [f"+{name}:refs/fetched/{digest(name)}" for name in sorted(wanted)]
        with self._locked():
            self._unfinished.touch()
            try:
                return remote.fetch(self.git, refspecs, f"--depth={depth}")
            finally:
                self._unfinished.unlink()

    def remember(self, name: str, value: str) -> None:
        """Keep what the remote said a name meant, for use offline."""
        with self._locked():
            (self.path / f"name-{digest(name)}").write_text(value)

    def recall(self, name: str) -> str | None:
        note = self.path / f"name-{digest(name)}"
        return note.read_text() if note.is_file() else None

    def share_with(self, git: Git) -> set[str]:
        """Let commands in the user's clone see our commits too. Returns those at which history is cut off."""
        theirs = self._git_folder / "shallow"
        if not self.path.exists():
            return _listed(theirs)
        with self._locked():
            git.env["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = f'"{self.path / "objects"}"'
            # Where one repository's history stops, the other's may go on.
            commits = sorted(_listed(theirs) | _listed(self.path / "shallow"))
            headers = ((git.blob(commit) or b"").partition(b"\n\n")[0] for commit in commits)
            parents = {c: list(map(bytes.decode, _PARENT.findall(h))) for c, h in zip(commits, headers, strict=True)}
            absent = set(git.absent([parent for some in parents.values() for parent in some]))
            edge = [commit for commit in commits if absent.intersection(parents[commit])]
            if not (listed := self.path / f"edge-{digest(edge)}").exists():
                (staged := self.path / "edge.new").write_bytes(as_lines(edge))
                staged.rename(listed)
        git.env["GIT_SHALLOW_FILE"] = str(listed)
        return set(edge)


def _listed(file: Path) -> set[str]:
    return set(file.read_text().split()) if file.exists() else set()
