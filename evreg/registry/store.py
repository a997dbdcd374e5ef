"""The bare repository that holds the local copy of the ledger."""

import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from evreg.git import Git


class Store:
    """Files on branches. It is separate from the user's repository, which shallow fetches would otherwise change."""

    def __init__(self, home: Path, object_format: str) -> None:
        self.home = home
        self.path = home / "ledger.git"
        self.object_format = object_format
        self.git = Git(self.path, bare=True)
        self._tips: dict[str, str] | None = None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the writers' lock, which the operating system releases if we are killed."""
        from filelock import FileLock

        self.home.mkdir(parents=True, exist_ok=True)
        with FileLock(self.home / "ledger.lock", poll_interval=0.01):
            if not self.path.exists():
                self._create()
            # Only a writer that was killed can have left these.
            for stale in (*self.path.glob("*.lock"), *self.path.glob("refs/heads/*.lock")):
                stale.unlink(missing_ok=True)
            self._tips = None
            try:
                yield
            finally:
                self._tips = None

    def _create(self) -> None:
        staged = self.home / "ledger.new"
        shutil.rmtree(staged, ignore_errors=True)
        options = ("--bare", "--template=", f"--object-format={self.object_format}", "--initial-branch=evreg-ledger")
        Git(self.home).raw("init", *options, str(staged))
        Git(staged, bare=True).raw("config", "core.hooksPath", "no-hooks")
        staged.rename(self.path)

    def tip(self, branch: str) -> str | None:
        if self._tips is None:
            listing = (
                self.git.text("for-each-ref", "--format=%(refname) %(objectname)", "refs/heads")
                if self.path.exists()
                else ""
            )
            self._tips = dict(line.split() for line in listing.splitlines())
        return self._tips.get(branch)

    def names(self, branch: str, folder: str, *, recursive: bool = False) -> list[str]:
        tip = self.tip(branch)
        depth = ("-r",) if recursive else ()
        return self.git.fields("ls-tree", "-z", "--name-only", *depth, tip, folder) if tip else []

    def read(self, branch: str, paths: Sequence[str]) -> list[bytes | None]:
        tip = self.tip(branch)
        return self.git.blobs([f"{tip}:{path}" for path in paths]) if tip else [None] * len(paths)

    def commit(self, branch: str, message: str, files: Mapping[str, bytes]) -> None:
        """Add files on top of a branch, all or nothing. The caller holds the lock."""
        tip = self.tip(branch)
        stream = [
            f"commit {branch}\ncommitter evreg <> {int(time.time())} +0000\n".encode(),
            _data(message.encode()),
            f"from {tip}\n".encode() if tip else b"",
        ]
        for path, content in files.items():
            stream += [f"M 100644 inline {path}\n".encode(), _data(content)]
        self.git.raw("fast-import", "--quiet", "--done", stdin=b"".join([*stream, b"done\n"]))
        self._tips = None


def _data(content: bytes) -> bytes:
    return b"data %d\n%b\n" % (len(content), content)
