"""The one boundary to Git. Only commands are used: GitPython's object layer fails in SHA-256 repositories."""

import os
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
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

    def __init__(self, directory: Path, *, bare: bool = False, env: Mapping[str, str] | None = None) -> None:
        self.directory = directory
        self._prefix = ["git", f"--git-dir={directory}"] if bare else ["git"]
        # Without optional locks, `git status` leaves the user's index alone.
        self.env = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_REPLACE_OBJECTS": "1", **(env or {})}

    def attempt(self, *args: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> CompletedProcess[bytes]:
        try:
            import git
        except ImportError as error:
            raise GitError("Git is not installed", fix="Install Git and put it on PATH.") from error

        with outside_any_repository():
            running = git.Git(self.directory).execute(  # type: ignore[call-overload,unused-ignore]
                [*self._prefix, *args], istream=PIPE, as_process=True, env={**self.env, **(env or {})}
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
        output = self.raw("cat-file", "--batch", stdin=os.fsencode("\n".join(names) + "\n"))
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


def complaint(done: CompletedProcess[bytes]) -> str:
    return without_credentials(done.stderr.decode(errors="replace").strip())
