"""Which run counts at each commit of a branch.

Loading a commit's definitions gives the answer, and is too slow for thousands of commits. Most need no loading: each
suite either depends on nothing that the commit changed, or has just one run, made on this very tree.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from evreg.describe import some
from evreg.errors import DefinitionError, InputUnavailable, UsageError
from evreg.gating import selection
from evreg.ledger.layout import Entry
from evreg.models.paths import matcher
from evreg.models.records import KEY_LENGTH, Run, Stored, tree_key
from evreg.models.suite import suite_label
from evreg.project.project import Project
from evreg.vcs.git import as_lines
from evreg.workflows.session import Session
from evreg.workflows.sides import Side, SuiteKey

_HALF_KEY = KEY_LENGTH // 2
# An edit to one of these can change which other files are inputs, or what they hold.
_REFERRING = (".py", ".dvc", "dvc.lock", "dvc.yaml", ".gitmodules")
_PLAIN_EDIT = re.compile(r":(100\d{3}) \1 ")  # an ordinary file that keeps its mode


class Commit(NamedTuple):
    id: str
    tree: str
    parents: str
    date: str
    author: str
    subject: str


Placed = dict[str, list[tuple[Commit, Stored[Run]]]]  # by the suite's label, oldest first


def first_parents(session: Session, tip: str, *paths: str, most: int | None = None) -> list[Commit]:
    """Oldest first. A merge stands for the branch that it brought in."""
    options = ("--first-parent", "--no-show-signature", "--no-patch", "-z", "--format=%H%n%T%n%P%n%cI%n%aN <%aE>%n%s")
    entries = session.history.git.fields("log", *options, f"--max-count={most or -1}", tip, "--", *paths)
    return [Commit(*entry.split("\n", 5)) for entry in reversed(entries)]


def _changed_files(session: Session, commits: Sequence[Commit]) -> list[dict[str, bool]]:
    """For each commit, the paths that differ from the one before it, and whether only their content does."""
    pairs = as_lines(f"{commit.id} {before.id}" for before, commit in pairwise(commits))
    options = ("--stdin", "--always", "-r", "-z", "--no-renames", "--ignore-submodules=none")
    fields = iter(os.fsdecode(session.history.git.raw("diff-tree", *options, stdin=pairs)).split("\0")[:-1])
    changes: list[dict[str, bool]] = [{}]
    for entry in fields:
        if entry.startswith(":"):
            changes[-1][next(fields)] = bool(_PLAIN_EDIT.match(entry))
        else:
            changes.append({})
    return changes


class _RecordedRuns:
    """The runs that were made on the commits' trees, and all others of their inputs, read in bulk."""

    def __init__(self, session: Session, commits: Sequence[Commit]) -> None:
        self._session, self._history = session, session.ledger.index("history")
        trees = {tree_key(commit.tree) for commit in commits}
        made = self._load(entry for entry in self._history if tree_key(entry.key) in trees)
        sources, known = {run.record.source_hash[:KEY_LENGTH] for run in made}, {run.id for run in made}
        related = (entry for entry in session.ledger.index("inputs") if entry.key in sources and entry.id not in known)
        self._by_source: dict[tuple[str, str], list[Stored[Run]]] = defaultdict(list)
        self._sources: dict[str, dict[SuiteKey, set[str]]] = defaultdict(lambda: defaultdict(set))
        for stored in sorted([*made, *self._load(related)], key=lambda stored: stored.position):
            run = stored.record
            self._by_source[run.source_hash, run.label].append(stored)
            if stored.id in known:
                self._sources[run.tree][run.suite, run.holdout].add(run.source_hash)

    def _load(self, entries: Iterable[Entry]) -> list[Stored[Run]]:
        runs = self._session.ledger.load(Run, [entry for entry in entries if entry.kind == "run"])
        return [run for run in runs if run.record.root == self._session.root]

    @cached_property
    def imported_suites(self) -> set[SuiteKey]:
        """Judged by the newest run of each suite."""
        newest = {entry.key[_HALF_KEY:]: entry for entry in sorted(self._history)}
        return {(run.record.suite, run.record.holdout) for run in self._load(newest.values()) if run.record.imported}

    def made_on(self, tree: str) -> dict[SuiteKey, Stored[Run] | None]:
        """Each suite that was run on a tree, with its run. None where there are several to choose from."""
        found = {}
        for key, sources in self._sources[tree].items():
            chains = selection.chains([run for source in sources for run in self._by_source[source, suite_label(*key)]])
            found[key] = chains[0].last if len(chains) == 1 else None
        return found


@dataclass
class Placement:
    session: Session
    suite: str | None
    notes: list[str]
    placed: Placed = field(default_factory=dict)
    # Each suite's files at the last commit that was loaded. None if the next commit must be loaded too.
    _inputs: dict[SuiteKey, set[str]] | None = None
    _inputs_may_have_grown: bool = False
    _loaded: Project | None = None  # while it is in memory, an unchanged suite is not parsed again

    def _wanted(self, key: SuiteKey) -> bool:
        return self.suite in (None, key[0])

    def _from_definitions(self, commit: Commit, recorded: _RecordedRuns) -> Iterator[Stored[Run]]:
        self._inputs, self._inputs_may_have_grown = None, False
        project = self.session.load_project(commit.id)
        side = Side(self.session, commit.id[:8], commit.id, project)
        keys = list(filter(self._wanted, side.suite_keys(holdout=True)))
        self._loaded = project
        for key in filter(side.records, keys):
            try:
                yield side.counted(key)
            except UsageError as error:
                self.notes.append(error.what)
        # Where only signed runs count, every run must be put to its commit's policies.
        if not any(policy.trusted_runners for policy in project.policies.values()):
            self._inputs = {key: _inputs_of(project, key) for key in filter(self._wanted, recorded.imported_suites)}
            self._inputs |= {key: _inputs_of(project, key) for key in keys}

    def _from_records(
        self, commit: Commit, changed: dict[str, bool], recorded: _RecordedRuns
    ) -> list[Stored[Run]] | None:
        """None if only the commit's definitions can tell."""
        if self._inputs is None:
            return None
        runs = {key: run for key, run in recorded.made_on(commit.tree).items() if self._wanted(key)}
        anything = any(not edited or path.endswith(_REFERRING) for path, edited in changed.items())
        unknown = anything or self._inputs_may_have_grown
        touched = {key for key, files in self._inputs.items() if unknown or not files.isdisjoint(changed)}
        if touched <= runs.keys() <= self._inputs.keys() and all(runs.values()):
            self._inputs_may_have_grown |= anything
            return [run for run in runs.values() if run]
        return None

    def visit(self, commits: Sequence[Commit]) -> None:
        """A run that stands for several commits is placed at the first."""
        recorded, unreadable = _RecordedRuns(self.session, commits), []
        is_definition = matcher([".evreg/", "policies/", "suites/"], self.session.root)
        for commit, changed in zip(commits, _changed_files(self.session, commits), strict=True):
            runs = None if any(map(is_definition, changed)) else self._from_records(commit, changed, recorded)
            try:
                for stored in self._from_definitions(commit, recorded) if runs is None else runs:
                    placed = self.placed.setdefault(stored.record.label, [])
                    if not placed or placed[-1][1].id != stored.id:
                        placed.append((commit, stored))
            except (DefinitionError, InputUnavailable):
                unreadable.append(commit.id[:8])
        if unreadable:
            why = "their definitions are invalid or cannot be fetched"
            self.notes.append(f"left out, because {why}: {some(unreadable)}")


def _inputs_of(project: Project, key: SuiteKey) -> set[str]:
    if not (loaded := project.suite(*key)):
        return set(project.default_inputs)
    system = project.system(loaded)
    return {*system.files, *(system.old_files or ()), *loaded.resources.parsed, *loaded.resources.hashed}
