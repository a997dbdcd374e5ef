"""Questions about the code's commits. What a shallow or single-branch clone cannot answer is fetched."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from evreg.errors import RemoteError, UnknownRevision, UsageError
from evreg.hashing import digest_bytes
from evreg.patterns import lazy_pattern
from evreg.vcs.fetched import FetchedCode
from evreg.vcs.git import Git
from evreg.vcs.remotes import Remote, Remotes

if TYPE_CHECKING:
    from evreg.models.moves import Move

_ADDRESS = lazy_pattern(r"<([^<>\s]+)>")
# Blob ids and line numbers change when the same edit is rebased.
_PLACEMENT = lazy_pattern(rb"^(index [0-9a-f]+\.\.[0-9a-f]+.*|@@ .*)\n", re.MULTILINE)
_COMMIT_ID = lazy_pattern(r"[0-9a-f]{40}|[0-9a-f]{64}")
_REVISION = lazy_pattern(r"(?P<name>[^\s~^:?*\[\\-][^\s~^:?*\[\\]*)(?P<steps>([~^]\d*)*)")
_ALIAS = lazy_pattern(r"@(?P<name>\w[\w-]*)(?P<steps>([~^]\d*)*)")
_EVERYTHING = 2**31 - 1
_DEPTHS = (2, 32, 1024, _EVERYTHING)


class History:
    """`git` is the user's repository, and also sees the commits that `resolve` has fetched."""

    def __init__(
        self,
        git: Git,
        remotes: Remotes,
        fetched: FetchedCode,
        promoted: Callable[[str], "Move"],
        *,
        fetch: bool,
        may_be_stale: bool = False,
    ) -> None:
        """A CI machine's own branches `may_be_stale`, so there the remote says what the default branch is."""
        self._may_be_stale = may_be_stale
        self._promoted = promoted
        self.git = Git(git.directory)
        self._remotes, self._fetched, self._may_fetch = remotes, fetched, fetch
        self._edge: set[str] | None = None
        self._resolved: dict[str, str] = {}
        self._merge_bases: dict[tuple[str, str], str | None] = {}

    @property
    def _remote(self) -> Remote | None:
        return self._remotes.default if self._may_fetch else None

    @cached_property
    def remote_name(self) -> str:
        return self._remotes.default.name if self._remotes.default else "origin"

    def _cut_off(self) -> set[str]:
        """The commits whose parents are not here."""
        if self._edge is None:
            self._edge = self._fetched.share_with(self.git)
        return self._edge

    def _fetch(self, remote: Remote, wanted: set[str], depth: int) -> bool:
        self._edge = None
        found = self._fetched.fetch(remote, wanted, depth)
        self._cut_off()
        return found

    def head(self) -> str:
        if commit := self.git.commit("HEAD"):
            return commit
        raise UsageError("this repository has no commit yet", fix="Commit first: git add -A && git commit")

    def _local_name(self, name: str) -> str | None:
        spellings = (f"refs/heads/{name}", name)
        return next(filter(None, map(self.git.commit, spellings[name == "HEAD" :])), None)

    def local(self, name: str) -> str | None:
        """A branch wins over a tag of its name, and a remote's branch stands in for a missing local one."""
        return self._local_name(name) or self.git.commit(f"refs/remotes/{self.remote_name}/{name}")

    def resolve(self, name: str) -> str:
        """`@NAME` is an alias. Any other name means what it means to Git here, or failing that, to the remote."""
        if name not in self._resolved and (alias := _ALIAS.fullmatch(name)):
            self._resolved[name] = self.resolve(self.commit_of(self._promoted(alias["name"].lower())) + alias["steps"])
        if name not in self._resolved:
            if not (commit := self._local_name(name) or self._from_remote(name)):
                self.head()
                unasked = " here, and nothing may be fetched" if self._remotes.default and not self._may_fetch else ""
                raise UnknownRevision(
                    f"unknown revision '{name}'{unasked}",
                    fix="Name a branch, tag, commit or run id. `evreg log` lists runs.",
                )
            self._resolved[name] = commit
        return self._resolved[name]

    def commit_of(self, move: "Move") -> str:
        """Once a promoted branch is squashed and deleted, the default branch's commit of the same files stands in."""
        self._cut_off()
        if self._by_id(move.commit):
            return move.commit
        for commit in self.first_parents(self.default_commit):
            if (tree := self.git.read_object(f"{commit}^{{tree}}")) and tree.id == move.tree:
                return commit
        raise UnknownRevision(
            f"{move.alias} holds commit {move.commit}, which is neither here nor on the remote",
            fix="Push that commit from the clone that promoted it.",
        )

    def _from_remote(self, revision: str) -> str | None:
        if not (match := _REVISION.fullmatch(revision)):
            return None
        self._cut_off()
        name, steps = match["name"], match["steps"]
        start = self._local_name(name) or (self._by_id(name) if _COMMIT_ID.fullmatch(name) else self._by_name(name))
        if start and steps:
            self._deepen(start, until=lambda: bool(self.git.commit(start + steps)))
        return start and self.git.commit(start + steps)

    def _by_id(self, commit: str) -> str | None:
        if not self.git.commit(commit) and self._remote:
            self._fetch(self._remote, {commit}, 1)
        return self.git.commit(commit)

    def _by_name(self, name: str) -> str | None:
        """A remote-tracking branch may be as old as the last job on this machine, so the remote is asked."""
        if not (remote := self._remote):
            return self._as_last_seen(name)
        short = name.removeprefix("refs/remotes/").removeprefix(f"{remote.name}/")
        refs = [short] if short.startswith("refs/") else [f"refs/heads/{short}", f"refs/tags/{short}", f"refs/{short}"]
        listed = self._fetched.listing(remote, *refs, *(f"{ref}^{{}}" for ref in refs))
        ref = next((ref for ref in refs if ref in listed), None)
        if not (commit := ref and self._by_id(listed.get(f"{ref}^{{}}", listed[ref]))):
            return self.local(name)
        self._fetched.remember(name, commit)
        return commit

    def _as_last_seen(self, name: str) -> str | None:
        tracked, recalled = self.local(name), self._fetched.recall(name)
        recalled = recalled and self.git.commit(recalled)
        return tracked if not recalled or (tracked and self.git.is_ancestor(recalled, tracked)) else recalled

    def _deepen(self, *walk: str, until: Callable[[], bool] = lambda: False, depths: tuple[int, ...] = _DEPTHS) -> None:
        """Fetch history until a walk over it no longer runs into the edge of a shallow clone."""
        for depth in (*depths, None):
            if not self._cut_off() or until():
                return
            if not (edge := self._cut_off().intersection(self.git.text("rev-list", *walk, "--").split())):
                return
            if not (depth and self._remote and self._fetch(self._remote, edge, depth)):
                raise RemoteError(
                    f"this clone is shallow, and the history behind {min(edge)[:12]} is needed",
                    fix="Get it with: git fetch --unshallow" if self._may_fetch else "Leave out --offline.",
                )

    def default_branch(self) -> str:
        """The remote's copy of it, when the local branch has only fallen behind. In CI, whenever the two differ."""
        name = self.default_name()
        upstream = f"{self.remote_name}/{name}"
        if self._may_be_stale and self._local_name(name) not in (None, self.default_commit):
            self._resolved[upstream] = self.default_commit
            return upstream
        return upstream if self.newer_upstream(name) else name

    @cached_property
    def default_commit(self) -> str:
        """The default branch as the remote has it now. What is only on the local branch has had no review."""
        self._cut_off()
        name = self.default_name()
        shared = self._by_name(f"{self.remote_name}/{name}") if self._remotes.default else None
        return shared or self.local(name) or self.head()

    def first_parents(self, commit: str) -> list[str]:
        """Newest first. Offline, a shallow clone gives as many as it has."""
        if self._remote:
            self._deepen(commit, depths=(_EVERYTHING,))
        return self.git.text("rev-list", "--first-parent", commit, "--").split()

    @cached_property
    def _cloned_head(self) -> str | None:
        prefix = f"refs/remotes/{self.remote_name}/"
        known = self.git.maybe("symbolic-ref", "--quiet", f"{prefix}HEAD") if self._remotes.default else None
        return known and known.removeprefix(prefix)

    def default_name(self, *, may_guess: bool = False) -> str:
        if self._cloned_head:
            return self._cloned_head
        usual = next((name for name in ("main", "master", "trunk") if self.local(name)), None)
        if usual and (may_guess or not self._may_be_stale):
            return usual
        named = self._remote_head
        # A remote that is somebody's work tree names whatever they have checked out, such as this very change.
        if usual and named and self.local(named) == self.git.commit("HEAD"):
            return usual
        return named or usual or self._fetched.recall("HEAD") or "main"

    @cached_property
    def _remote_head(self) -> str | None:
        head = self._fetched.listing(self._remote, "HEAD").get("HEAD", "") if self._remote else ""
        if not head.startswith("ref: "):
            return None
        self._fetched.remember("HEAD", name := head.removeprefix("ref: refs/heads/"))
        return name

    def newer_upstream(self, branch: str) -> str | None:
        """The name of a local branch's remote copy, if that was last seen strictly ahead of it."""
        if not self._remotes.default or not _REVISION.fullmatch(branch):
            return None
        ours, theirs = f"refs/heads/{branch}", f"refs/remotes/{self.remote_name}/{branch}"
        local, upstream = self.git.commit(ours), self.git.commit(theirs)
        behind = local and upstream and local != upstream and self.git.is_ancestor(local, upstream)
        return f"{self.remote_name}/{branch}" if behind else None

    def merge_base(self, one: str, other: str) -> str | None:
        """None only if the two share no history."""
        if one == other:
            return one
        if (one, other) not in self._merge_bases:
            self._deepen(f"{one}...{other}", until=lambda: self.git.maybe("merge-base", one, other) in (one, other))
            self._merge_bases[one, other] = self.git.maybe("merge-base", one, other)
        return self._merge_bases[one, other]

    def is_ancestor(self, older: str, newer: str) -> bool:
        """False where either commit is not here. A name from a record is resolved before it is passed to Git."""
        first, second = self.git.commit(older), self.git.commit(newer)
        return bool(first and second and self.git.is_ancestor(first, second))

    def has_in_history(self, commit: str, older: str) -> bool:
        """A shallow clone is deepened to find out, but not without end."""
        with suppress(RemoteError):
            if self.git.commit(commit):
                self._deepen(commit, until=lambda: self.is_ancestor(older, commit), depths=_DEPTHS[1:-1])
        return self.is_ancestor(older, commit)

    def trees(self, commit: str) -> list[str]:
        """The tree of every commit in a commit's history."""
        self._deepen(commit, depths=(_EVERYTHING,))
        return self.git.text("log", "--no-show-signature", "--format=%T", commit, "--").split()

    def between(self, base: str, commit: str) -> list[str]:
        """The commits since `base`, newest first."""
        self._deepen(f"{base}..{commit}")
        return self.git.text("rev-list", f"{base}..{commit}", "--").split()

    def authors(self, base: str, commit: str) -> frozenset[str]:
        """Who wrote the commits since `base`, co-authors included. A merge counts only if it added something."""
        self._deepen(f"{base}..{commit}")
        layout = "--format=<%ae> <%aE> %(trailers:key=Co-authored-by,valueonly)"
        log = self.git.text("log", "--no-show-signature", "--no-merges", layout, f"{base}..{commit}", "--")
        for merge in self.git.text("rev-list", "--merges", f"{base}..{commit}", "--").split():
            if not self._is_clean(merge):
                log += self.git.text("log", "--no-show-signature", "-1", layout, merge, "--")
        return frozenset(address.casefold() for address in _ADDRESS.findall(log))

    def _is_clean(self, merge: str) -> bool:
        """Whether Git alone would have made this merge. Git before 2.36 cannot say."""
        options = ("--no-show-signature", "--remerge-diff", "--no-ext-diff", "--no-textconv", "--format=")
        return self.git.maybe("show", *options, merge, "--") == ""

    def change_hash(self, base: str, commit: str) -> str:
        """Names an edit whatever it is applied to. One line of context is what any clean merge preserves."""
        options = ("-p", "-U1", "--text", "--no-renames", "--no-ext-diff", "--no-textconv", "--diff-algorithm=myers")
        patch = self.git.raw("-c", "core.quotePath=true", "diff-tree", "--no-indent-heuristic", *options, base, commit)
        return digest_bytes(_PLACEMENT.sub(b"@\n", patch) or self.git.raw("rev-parse", f"{commit}^{{tree}}"))
