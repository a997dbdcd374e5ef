"""The bare repository that holds the local copy of the ledger."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from evreg.errors import RemoteError
from evreg.ledger.home import Home
from evreg.ledger.layout import BRANCH, Edit
from evreg.vcs.git import Git, configured, create_bare, file_lock
from evreg.vcs.remotes import PARTIAL, Remote

_BLOBS_PER_FETCH = 5000
# Git unpacks an import of few objects, which keeps packs few but takes three times as long.
_UNPACKED_BYTES = 2**20


class NotFetched(RemoteError):
    """Something is known to be on the remote, and we may not fetch it."""


class Store:
    """Files on branches. It is separate from the user's repository, which shallow fetches would otherwise change.

    Wherever a branch is read, a commit id will do too.
    """

    def __init__(self, home: Home, object_format: str) -> None:
        self.home = home
        self.path = home.path / "ledger.git"
        self.object_format = object_format
        self.git = Git(self.path, bare=True)
        self.before_first_read: Callable[[], object] | None = None
        self.blob_source: Callable[[], Remote | None] = lambda: None
        self._tips: dict[str, str | None] = {}

    def _clear(self, *patterns: str) -> None:
        """Remove Git's lock files, which only a holder of our lock who was killed can have left."""
        for pattern in patterns:
            for stale in self.path.glob(pattern):
                stale.unlink(missing_ok=True)

    @contextmanager
    def _without_fetching(self) -> Iterator[None]:
        waiting, self.before_first_read, self._tips = self.before_first_read, None, {}
        try:
            yield
        finally:
            self.before_first_read, self._tips = waiting, {}

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the writers' lock. Nothing is fetched under it, so an outage cannot cost a finished run."""
        with file_lock(self.home.path / "ledger.lock"), self._without_fetching():
            if not self.path.exists():
                create_bare(self.path, self.object_format, BRANCH)
            self._clear("HEAD.lock", "refs/heads/*.lock")
            yield

    @contextmanager
    def exchanging(self, *, wait: bool = True) -> Iterator[None]:
        """Hold the lock for talking to the remote. It is not the writers', whom a slow network must not hold up."""
        with file_lock(self.home.path / "remote.lock", wait=wait), self._without_fetching():
            if not self.path.exists():
                with self.locked():
                    pass
            self._clear("shallow.lock", "refs/remotes/*.lock")
            yield

    def tidy(self) -> None:
        """Pack the repository if it has grown untidy, unless someone else is busy with it."""
        with suppress(BlockingIOError), self.exchanging(wait=False):
            self.git.attempt("gc", "--auto", "--quiet", env=configured([*PARTIAL, ("gc.writeCommitGraph", "false")]))

    def tip(self, branch: str) -> str | None:
        if not branch.startswith("refs/"):
            return branch
        if self.before_first_read:
            self.before_first_read()
        if branch not in self._tips:
            self._tips[branch] = self.git.commit(branch) if self.path.exists() else None
        return self._tips[branch]

    def forget_tips(self) -> None:
        self._tips = {}

    def move(self, branch: str, commit: str | None) -> None:
        self.git.raw("update-ref", *((branch, commit) if commit else ("-d", branch)))
        self._tips = {}

    @property
    def asked_mark(self) -> Path:
        """Exists once a remote has answered, even if only to say that it has no ledger."""
        return self.path / "asked"

    @property
    def is_shallow(self) -> bool:
        return (self.path / "shallow").exists()

    def names(self, branch: str, folder: str) -> list[str]:
        """The paths directly inside a folder, which ends in a slash."""
        tip = self.tip(branch)
        return [folder + name for name in self.git.folder(f"{tip}:{folder}")] if tip else []

    def blob_id(self, branch: str, path: str) -> str | None:
        """Known even where the file's content has not been fetched."""
        folder, _, name = path.rpartition("/")
        return self.git.folder(f"{tip}:{folder}").get(name) if (tip := self.tip(branch)) else None

    def files(self, branch: str) -> dict[str, str]:
        """Path -> blob id, for the whole branch."""
        tip = self.tip(branch)
        rows = (row.split("\t", 1) for row in (self.git.fields("ls-tree", "-r", "-z", tip) if tip else ()))
        return {path: details.rpartition(" ")[2] for details, path in rows}

    def edits(self, old: str | None, new: str | None) -> list[Edit]:
        """How one commit's files differ from another's. None has no files."""
        if not (old and new):
            files = self.files(either) if (either := old or new) else {}
            return [Edit("A" if new else "D", path, blob) for path, blob in files.items()]
        fields = self.git.fields("diff-tree", "-r", "-z", "--no-renames", old, new)
        return [Edit(row[-1], path, row.split()[3]) for row, path in zip(fields[::2], fields[1::2], strict=True)]

    def read(self, branch: str, paths: Sequence[str], along: Sequence[str] = ()) -> list[bytes | None]:
        """None means that there is no such file. If anything must be fetched, `along` comes on the same trip."""
        tip = self.tip(branch)
        if not tip:
            return [None] * len(paths)
        contents = [self.git.blob(f"{tip}:{path}") for path in paths]
        unread = [path for path, data in zip(paths, contents, strict=True) if data is None]
        if self._is_partial() and any(self.blob_id(tip, path) for path in unread):
            self.obtain([blob for path in (*unread, *along) if (blob := self.blob_id(tip, path))])
            return [self.git.blob(f"{tip}:{path}") for path in paths]
        return contents

    def _is_partial(self) -> bool:
        return any(self.path.glob("objects/pack/*.promisor"))

    def obtain(self, blobs: Collection[str]) -> None:
        """Fetch those of the blobs that are not here yet."""
        absent = self.git.absent(sorted(set(blobs))) if self._is_partial() else []
        if not absent:
            return
        remote = self.blob_source()
        if remote is None:
            raise NotFetched(
                "part of the ledger that this needs has not been fetched yet",
                fix="Leave out --offline, or first fetch all of it with: evreg pull",
            )
        for start in range(0, len(absent), _BLOBS_PER_FETCH):
            more = [*PARTIAL, ("fetch.negotiationAlgorithm", "noop")]
            if not remote.fetch(self.git, absent[start : start + _BLOBS_PER_FETCH], "--filter=blob:none", more=more):
                raise RemoteError(
                    f"{remote} no longer has records that its ledger once listed",
                    fix="In a clone that has all of the ledger, run: evreg push --restore",
                )

    def commit(
        self, branch: str, parent: str | None, message: str, files: Mapping[str, bytes | str], *options: str
    ) -> None:
        """Add files, given by content or blob id, on top of `parent`: all or nothing. The caller holds the lock."""
        stream = [
            f"commit {branch}\ncommitter evreg <evreg@localhost> {int(time.time())} +0000\n".encode(),
            _data(message.encode()),
            f"from {parent}\n".encode() if parent else b"",
        ]
        for path, content in files.items():
            if isinstance(content, str):
                stream.append(f"M 100644 {content} {path}\n".encode())
            else:
                stream += [f"M 100644 inline {path}\n".encode(), _data(content)]
        self._tips = {}
        data = b"".join([*stream, b"done\n"])
        settings = [("fastimport.unpackLimit", "0"), ("pack.compression", "1")] if len(data) > _UNPACKED_BYTES else []
        self.git.raw("fast-import", "--quiet", "--done", "--depth=0", *options, stdin=data, env=configured(settings))


def _data(content: bytes) -> bytes:
    return b"data %d\n%b\n" % (len(content), content)
