"""The one boundary to Git. Only commands are used: GitPython's object layer fails in SHA-256 repositories."""

import os
import re
import shutil
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE, CompletedProcess

from evreg.errors import GitError

# Hooks export these, and they would aim every command at the hook's repository.
REPOSITORY_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_QUARANTINE_PATH",
    "GIT_PREFIX",
    "GIT_NAMESPACE",
    "GIT_SHALLOW_FILE",
)
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")
_BATCH_BYTES = 32 * 2**20
_environment_lock = threading.Lock()


@contextmanager
def outside_any_repository() -> Iterator[None]:
    """Hide inherited repository variables from child processes started within."""
    with _environment_lock:
        hidden = {name: os.environ.pop(name) for name in REPOSITORY_VARIABLES if name in os.environ}
        try:
            yield
        finally:
            os.environ.update(hidden)


def without_credentials(text: str) -> str:
    return _URL_CREDENTIALS.sub("", text)


class Git:
    """Runs commands in one repository."""

    def __init__(
        self, directory: Path, *, bare: bool = False, env: Mapping[str, str] | None = None, cwd: Path | None = None
    ) -> None:
        self.directory = directory
        self._cwd = cwd or directory
        self._prefix = ["git", f"--git-dir={directory}"] if bare else ["git"]
        # Without optional locks, `git status` leaves the user's index alone.
        self.env = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_REPLACE_OBJECTS": "1", **(env or {})}

    def attempt(
        self, *args: str, stdin: bytes = b"", env: Mapping[str, str] | None = None, detached: bool = False
    ) -> CompletedProcess[bytes]:
        """A `detached` command finishes even if our whole process group is killed, but has no terminal."""
        try:
            import git
        except ImportError as error:
            raise GitError("Git is not installed", fix="Install Git and put it on PATH.") from error

        with outside_any_repository():
            running = git.Git(self._cwd).execute(  # type: ignore[call-overload,unused-ignore]
                [*self._prefix, *args],
                istream=PIPE,
                as_process=True,
                env={**self.env, **(env or {})},
                start_new_session=detached,
            )
        stdout, stderr = running.communicate(stdin)
        return CompletedProcess(args, running.returncode, stdout, stderr)

    def raw(self, *args: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> bytes:
        done = self.attempt(*args, stdin=stdin, env=env)
        if done.returncode:
            raise GitError(f"git {args[0]} failed: {complaint(done)}")
        return done.stdout

    def text(self, *args: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> str:
        return os.fsdecode(self.raw(*args, stdin=stdin, env=env)).rstrip("\n")

    def maybe(self, *args: str) -> str | None:
        """The answer to a query that may have none."""
        done = self.attempt(*args)
        return None if done.returncode else os.fsdecode(done.stdout).rstrip("\n")

    def fields(self, *args: str) -> list[str]:
        """The output of a command that was given -z."""
        return os.fsdecode(self.raw(*args)).split("\0")[:-1]

    def commit(self, name: str) -> str | None:
        return self.maybe("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")

    def blobs(self, names: Sequence[str]) -> list[bytes | None]:
        """Read many objects with one process; a missing one is None."""
        if not names:
            return []
        output = self.raw("cat-file", "--batch", stdin=as_lines(names))
        contents: list[bytes | None] = []
        position = 0
        for _ in names:
            end = output.index(b"\n", position)
            last_word = output[position:end].rsplit(b" ", 1)[-1]
            position = end + 1
            if last_word.isdigit():
                contents.append(output[position : position + int(last_word)])
                position += int(last_word) + 1
            else:
                contents.append(None)
        return contents

    def sizes(self, names: Sequence[str]) -> list[int | None]:
        """The size of each object; a missing one is None."""
        output = self.raw("cat-file", "--batch-check=%(objectsize)", stdin=as_lines(names)) if names else b""
        return [int(line) if line.isdigit() else None for line in output.splitlines()]

    def stream(self, names: Sequence[str]) -> Iterator[bytes | None]:
        """Like `blobs`, with a bounded amount in memory."""
        start = held = 0
        for end, size in enumerate(self.sizes(names), 1):
            held += size or 0
            if held >= _BATCH_BYTES or end == len(names):
                yield from self.blobs(names[start:end])
                start, held = end, 0

    def is_ancestor(self, older: str, newer: str) -> bool:
        return self.maybe("merge-base", "--is-ancestor", older, newer) is not None

    def settings(self) -> list[tuple[str, str]]:
        """The effective configuration, in the order that Git reads it."""
        entries = (entry.partition("\n") for entry in self.fields("config", "--list", "-z"))
        return [(key, value if has_value else "true") for key, has_value, value in entries]


def create_bare(path: Path, object_format: str, branch: str = "main") -> Git:
    """A repository of evreg's own, which appears whole or not at all, and runs no hook or background job."""
    staged = path.with_suffix(".new")
    shutil.rmtree(staged, ignore_errors=True)
    options = ("--bare", "--template=", f"--object-format={object_format}", f"--initial-branch={branch}")
    Git(path.parent).raw("init", *options, str(staged))
    with (staged / "config").open("a") as config:
        config.write(f"[core]\nhooksPath = {os.devnull}\n[gc]\nautoDetach = false\npackRefs = false\n")
    staged.rename(path)
    return Git(path, bare=True)


def as_lines(names: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{name}\n" for name in names))


def configured(settings: Sequence[tuple[str, str]]) -> dict[str, str]:
    """Variables that add settings for one command, so that they reach neither the disk nor its arguments."""
    inherited = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    env = {"GIT_CONFIG_COUNT": str(inherited + len(settings))}
    for index, (key, value) in enumerate(settings, inherited):
        env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return env


def complaint(done: CompletedProcess[bytes]) -> str:
    return without_credentials(done.stderr.decode(errors="replace").strip())
