"""The one boundary to Git. Only commands are used: GitPython's object layer fails in SHA-256 repositories."""

import fcntl
import os
import re
import shutil
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from subprocess import PIPE, CompletedProcess
from typing import Any, NamedTuple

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
def without_variables(names: Iterable[str]) -> Iterator[None]:
    hidden = {name: os.environ.pop(name) for name in names if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)


@contextmanager
def outside_any_repository() -> Iterator[None]:
    """Hide inherited repository variables from child processes started within."""
    with _environment_lock, without_variables(REPOSITORY_VARIABLES):
        yield


def without_credentials(text: str) -> str:
    return _URL_CREDENTIALS.sub("", text)


class GitObject(NamedTuple):
    id: str
    kind: str
    size: int
    content: bytes  # empty if it is over the size that was asked for


class Git:
    """Runs commands in one repository."""

    def __init__(
        self, directory: Path, *, bare: bool = False, env: Mapping[str, str] | None = None, cwd: Path | None = None
    ) -> None:
        self.directory = directory
        # Given a folder that does not exist, GitPython would run the command in the current one.
        self._prefix = ["git", "-C", str(cwd or directory), *([f"--git-dir={directory}"] if bare else [])]
        # Without optional locks, `git status` leaves the user's index alone.
        self.env = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_REPLACE_OBJECTS": "1", **(env or {})}
        self._reader: Any = None
        self._reader_env: dict[str, str] = {}
        self._reader_lock = threading.Lock()
        self._listings: dict[str, list[str]] = {}

    def _start(self, *args: str, env: Mapping[str, str] | None = None, detached: bool = False) -> Any:
        """The process, which GitPython ends once nothing refers to it."""
        try:
            import git
        except ImportError as error:
            raise GitError("Git is not installed", fix="Install Git and put it on PATH.") from error

        with outside_any_repository():
            return git.Git().execute(  # type: ignore[call-overload,unused-ignore]
                [*self._prefix, *args],
                istream=PIPE,
                as_process=True,
                env={**self.env, **(env or {})},
                start_new_session=detached,
            )

    def attempt(
        self, *args: str, stdin: bytes = b"", env: Mapping[str, str] | None = None, detached: bool = False
    ) -> CompletedProcess[bytes]:
        """A `detached` command finishes even if our whole process group is killed, but has no terminal."""
        running = self._start(*args, env=env, detached=detached)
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

    def read_object(self, name: str, most_bytes: int = 2**63) -> GitObject | None:
        """One `cat-file` process answers every read. GitPython's own cannot read SHA-256 ids."""
        if "\n" in name:
            return None
        with self._reader_lock:
            # It is put back only after a whole answer, so that an interrupted read cannot garble the next.
            reader, self._reader = self._reader, None
            if reader is None or self._reader_env != self.env or reader.poll() is not None:
                reader, self._reader_env = self._start("cat-file", "--batch"), dict(self.env)
            reader.stdin.write(os.fsencode(name) + b"\n")
            reader.stdin.flush()
            if not (header := reader.stdout.readline()):
                raise GitError(f"cannot read {name}: {without_credentials(os.fsdecode(reader.stderr.read()).strip())}")
            found = None
            if header.split()[-1].isdigit():
                object_id, kind, size = header.decode().split()
                if int(size) > most_bytes:
                    return GitObject(object_id, kind, int(size), b"")
                found = GitObject(object_id, kind, int(size), reader.stdout.read(int(size)))
                if not reader.stdout.read(1):
                    raise GitError(f"Git stopped while it was reading {name}", fix="Check the repository: git fsck")
            self._reader = reader
        return found

    def commit(self, name: str) -> str | None:
        found = self.read_object(f"{name}^{{commit}}")
        return found.id if found else None

    def blob(self, name: str) -> bytes | None:
        found = self.read_object(name)
        return found.content if found else None

    def folder(self, name: str) -> dict[str, str]:
        """The id of each entry of a tree, such as `COMMIT:path`. A missing tree has none."""
        if not (tree := self.read_object(name)) or tree.kind != "tree":
            return {}
        entries = re.findall(rb"\d+ ([^\0]+)\0(.{%d})" % (len(tree.id) // 2), tree.content, re.DOTALL)
        return {os.fsdecode(entry): object_id.hex() for entry, object_id in entries}

    def listing(self, object_id: str) -> list[str]:
        """Every file of a commit or tree, as `ls-tree` gives it. The last two are kept, as a gate has two sides."""
        entries = self._listings.get(object_id) or self.fields("ls-tree", "-r", "-z", "--full-tree", object_id)
        self._listings = dict(list((self._listings | {object_id: entries}).items())[-2:])
        return entries

    def absent(self, ids: Sequence[str]) -> list[str]:
        """Those of the objects that are not here. A partial clone is not made to fetch them."""
        if not ids:
            return []
        output = self.text("cat-file", "--batch-check", stdin=as_lines(ids), env={"GIT_NO_LAZY_FETCH": "1"})
        return [line.split()[0] for line in output.splitlines() if line.endswith(" missing")]

    def empty_tree(self) -> str:
        return self.text("hash-object", "-t", "tree", "--stdin")

    def is_ancestor(self, older: str, newer: str) -> bool:
        return self.maybe("merge-base", "--is-ancestor", older, newer) is not None

    @cached_property
    def settings(self) -> list[tuple[str, str]]:
        """The effective configuration, in the order that Git reads it."""
        entries = (entry.partition("\n") for entry in self.fields("config", "--list", "-z"))
        return [(key, value if has_value else "true") for key, has_value, value in entries]

    @cached_property
    def remote_names(self) -> list[str]:
        matches = (re.fullmatch(r"remote\.(.+)\.url", key) for key, _ in self.settings)
        return list(dict.fromkeys(match[1] for match in matches if match))

    @property
    def default_remote(self) -> str | None:
        """`origin`, else the one that branches follow, else the first."""
        followed = [value for key, value in self.settings if re.fullmatch(r"branch\..+\.remote", key)]
        return next((name for name in ("origin", *followed, *self.remote_names) if name in self.remote_names), None)

    @cached_property
    def common_folder(self) -> Path:
        """`.git`, which linked work trees share."""
        return Path(self.text("rev-parse", "--path-format=absolute", "--git-common-dir"))


@contextmanager
def file_lock(path: Path, *, wait: bool = True) -> Iterator[None]:
    """A lock that the operating system releases if we are killed. Unless we `wait`, `BlockingIOError` if it is held."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield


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


def object_format_of(object_id: str) -> str:
    return "sha1" if len(object_id) == 40 else "sha256"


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
