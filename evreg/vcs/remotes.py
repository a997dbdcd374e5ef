"""Reaching the user's Git remotes from evreg's own repositories, with the user's credentials."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from subprocess import CompletedProcess

from evreg.errors import RemoteError, UsageError
from evreg.patterns import lazy_pattern
from evreg.vcs.git import Git, as_lines, configured

NAME = "evreg"
# Given only to commands that must know that blobs may be absent. Any other would fetch them one at a time.
PARTIAL = [(f"remote.{NAME}.promisor", "true"), (f"remote.{NAME}.partialclonefilter", "blob:none")]
_FETCH = ("fetch", "--quiet", "--no-tags", "--no-prune", "--no-write-fetch-head", "--no-auto-gc", "--refmap=")
_PUSH = ("push", "--porcelain", "--no-thin", "--no-follow-tags", "--no-signed", "--recurse-submodules=no")
_TRANSPORT = lazy_pattern(r"(http|credential|url|ssh|protocol)\..+|core\.(sshcommand|askpass|gitproxy)")
_OF_THE_REMOTE = ("url", "pushurl", "proxy", "proxyauthmethod", "uploadpack", "receivepack", "vcs")
_SECRET_PARTS = lazy_pattern(r"(?<=://)\S*@|\?[^\s']+")
_FILTERING_UPLOAD = "git -c uploadpack.allowFilter=true -c uploadpack.allowAnySHA1InWant=true upload-pack"
Settings = Sequence[tuple[str, str]]


@dataclass(eq=False, repr=False)
class Remote:
    name: str
    top: Path
    own: Settings  # url, pushurl and the like
    transport: Settings
    env: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return _SECRET_PARTS.sub("", self.name)

    @cached_property
    def is_folder(self) -> bool:
        urls = [value for key, value in self.own if key in ("url", "pushurl")]
        return all(url.startswith("file://") or (self.top / url).is_dir() for url in urls)

    def unseen_transport(self, git: Git) -> Settings:
        """What our repository would not read by itself. A header that is given twice is also sent twice."""
        seen, unseen = Counter(git.settings if self.transport else ()), []
        for setting in self.transport:
            seen[setting] -= 1
            if seen[setting] < 0:
                unseen.append(setting)
        return unseen

    def _settings(self, git: Git) -> Settings:
        own = list(self.own)
        if self.is_folder and "uploadpack" not in dict(own):
            own.append(("uploadpack", _FILTERING_UPLOAD))
        stalls = [("http.lowspeedlimit", "1"), ("http.lowspeedtime", "300")]
        return [
            *(setting for setting in stalls if setting[0] not in dict(self.transport)),
            *self.unseen_transport(git),
            *((f"remote.{NAME}.{key}", value) for key, value in own),
        ]

    def _attempt(
        self, git: Git, *args: str, stdin: bytes = b"", more: Settings = (), detached: bool = False
    ) -> CompletedProcess[bytes]:
        # Relative paths in the user's settings start from the top of their work tree.
        there = Git(git.directory, bare=True, cwd=self.top, env=configured([*self._settings(git), *more]))
        return there.attempt(*args, stdin=stdin, env=self.env, detached=detached)

    def fetch(self, git: Git, wanted: Sequence[str], *options: str, more: Settings = ()) -> bool:
        """False if the remote answered that it lacks something wanted."""
        stdin = as_lines(wanted)
        done = self._attempt(git, *_FETCH, "--recurse-submodules=no", *options, "--stdin", NAME, stdin=stdin, more=more)
        if done.returncode and not re.search(rb"couldn't find remote ref|not our ref|unadvertised object", done.stderr):
            raise self.failure("fetch from", done)
        return not done.returncode

    def push(self, git: Git, refspecs: Sequence[str]) -> CompletedProcess[bytes]:
        # A folder's receiving end is our own child. Killed with us, it would leave the branch locked for everyone.
        return self._attempt(git, *_PUSH, NAME, *refspecs, detached=self.is_folder)

    def listing(self, git: Git, *patterns: str) -> dict[str, str]:
        """Ref -> object id. A symbolic ref gives `ref: TARGET` instead."""
        done = self._attempt(git, "ls-remote", "--symref", NAME, *patterns)
        if done.returncode:
            raise self.failure("fetch from", done)
        rows = (line.split("\t") for line in reversed(done.stdout.decode(errors="replace").splitlines()))
        return {ref: value for value, ref in rows}

    def failure(self, action: str, done: CompletedProcess[bytes]) -> RemoteError:
        refusals = [line.rpartition(b"\t")[2] for line in done.stdout.splitlines() if line.startswith(b"!")]
        said = b"\n".join([*refusals[:1], done.stderr]).decode(errors="replace")
        lines = [line.strip() for line in _SECRET_PARTS.sub("", said).splitlines() if not line.startswith("hint:")]
        fix = (
            "Nothing is lost: your records are still here. Check that you may write there, and push again."
            if action == "push to"
            else "Check the address and your credentials. With --offline, evreg uses only what is here."
        )
        return RemoteError(f"cannot {action} {self}: {' '.join(filter(None, lines))[:600]}", fix=fix)


class Remotes:
    """The remotes of the user's repository."""

    def __init__(self, git: Git) -> None:
        self.git = git

    def at(self, url: str) -> Remote:
        transport = [(key, value) for key, value in self.git.settings if _TRANSPORT.fullmatch(key)]
        return Remote(url, self.git.directory, [("url", url)], transport)

    def named(self, name: str) -> Remote:
        """`name` may also be a URL or a path."""
        if name in self.git.remote_names:
            keys = {f"remote.{name}.{key}": key for key in _OF_THE_REMOTE}
            return replace(self.at(name), own=[(keys[key], value) for key, value in self.git.settings if key in keys])
        if re.search("[/:]", name) or (self.git.directory / name).is_dir():
            return self.at(name)
        raise UsageError(
            f"this repository has no remote '{name}'",
            fix=f"Add it with `git remote add {name} URL`, or put its URL in the config.",
        )

    @cached_property
    def default(self) -> Remote | None:
        return self.named(name) if (name := self.git.default_remote) else None
