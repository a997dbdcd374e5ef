"""Questions about the code's commits."""

import re

from evreg.errors import UnknownRevision, UsageError
from evreg.git import Git
from evreg.hashing import digest_bytes

_ADDRESS = re.compile(r"<([^<>\s]+)>")
# Blob ids and line numbers change when the same edit is rebased.
_PLACEMENT = re.compile(rb"^(index [0-9a-f]+\.\.[0-9a-f]+.*|@@ .*)\n", re.MULTILINE)


class History:
    def __init__(self, git: Git) -> None:
        self.git = git

    def head(self) -> str:
        if commit := self.git.commit("HEAD"):
            return commit
        raise UsageError("this repository has no commit yet", fix="Commit first: git add -A && git commit")

    def local(self, name: str) -> str | None:
        """A branch wins over a tag of its name, and a remote's branch stands in for a missing local one."""
        spellings = (f"refs/heads/{name}", name, f"refs/remotes/origin/{name}")
        return next(filter(None, map(self.git.commit, spellings[name == "HEAD" :])), None)

    def resolve(self, name: str) -> str:
        if commit := self.local(name):
            return commit
        self.head()
        raise UnknownRevision(
            f"unknown revision '{name}'", fix="Name a branch, tag, commit or run id. `evreg log` lists runs."
        )

    def default_branch(self) -> str:
        if remote := self.git.maybe("symbolic-ref", "--quiet", "refs/remotes/origin/HEAD"):
            return remote.removeprefix("refs/remotes/origin/")
        return next((name for name in ("main", "master", "trunk") if self.local(name)), "main")

    def merge_base(self, one: str, other: str) -> str | None:
        """None only if the two share no history."""
        return self.git.maybe("merge-base", one, other)

    def trees(self, commit: str) -> list[str]:
        """The tree of every commit in a commit's history."""
        return self.git.text("log", "--no-show-signature", "--format=%T", commit, "--").split()

    def authors(self, base: str, commit: str) -> frozenset[str]:
        """Who wrote the commits since `base`, co-authors included."""
        layout = "--format=<%ae> <%aE> %(trailers:key=Co-authored-by,valueonly)"
        log = self.git.text("log", "--no-show-signature", layout, f"{base}..{commit}", "--")
        return frozenset(address.casefold() for address in _ADDRESS.findall(log))

    def change_hash(self, base: str, commit: str) -> str:
        """Names an edit whatever it is applied to. One line of context is what any clean merge preserves."""
        options = ("-p", "-U1", "--text", "--no-renames", "--no-ext-diff", "--no-textconv", "--diff-algorithm=myers")
        patch = self.git.raw("-c", "core.quotePath=true", "diff-tree", "--no-indent-heuristic", *options, base, commit)
        return digest_bytes(_PLACEMENT.sub(b"@\n", patch) or self.git.raw("rev-parse", f"{commit}^{{tree}}"))
