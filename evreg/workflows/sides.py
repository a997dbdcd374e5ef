"""A revision, run id or `workspace`, and the runs that belong to it."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from evreg.errors import UnknownRevision, UsageError, suggest
from evreg.gating import selection
from evreg.gating.requirements import active_policies, health_limit
from evreg.hashing import short
from evreg.ledger.contents import read_definitions, read_measured
from evreg.models.facts import Absent, Measured
from evreg.models.project import Definitions
from evreg.models.records import IndexKey, R, Run, Stored, tree_key
from evreg.models.suite import Suite, suite_label
from evreg.project.project import POLICIES, Project, by_name, parse_policy
from evreg.workflows.origin import merged_as, old_runs_of
from evreg.workflows.session import WORKSPACE, Session

_RUN_ID = re.compile(r"[0-9a-f]{6,64}")
_IMPORTS_SEARCHED = 10
SuiteKey = tuple[str, bool]  # name, holdout


@dataclass(eq=False, repr=False)
class Side:
    """`project` is None for a run whose commit no longer exists. `pinned` is a run that was named by its id."""

    session: Session
    name: str
    commit: str
    project: Project | None
    pinned: Stored[Run] | None = None

    @property
    def is_workspace(self) -> bool:
        return self.name == WORKSPACE

    @cached_property
    def definitions(self) -> Definitions:
        if self.project:
            return self.project.definitions
        assert self.pinned
        texts = read_definitions(self.session.ledger, self.pinned.record)
        paths = by_name(texts, self.session.root, POLICIES)
        policies = {name: parse_policy(texts[path], path) for name, path in paths.items()}
        return Definitions(True, self.session.root, policies=policies)

    def defined(self, key: SuiteKey) -> Suite | None:
        loaded = self.project.suite(*key) if self.project else None
        return loaded.suite if loaded else None

    def _find(self, source_hash: str) -> list[Stored[Run]]:
        keys: list[IndexKey] = [("inputs", source_hash), *([] if self.is_workspace else [("commit", self.commit)])]
        found = self.session.ledger.find(Run, *keys, local=self.is_workspace)
        return [run for run in found if run.record.root == self.session.root]

    def records(self, key: SuiteKey, *, drafts: bool = False) -> list[Stored[Run]]:
        """Every record of a suite on this side's inputs, whatever its purpose, oldest first."""
        source = (
            self.project.source_hash(*key) if self.project else self.pinned.record.source_hash if self.pinned else ""
        )
        found = self._find(source)
        if self.project and self.defined(key):
            old = old_runs_of(self.session, self.project, *key)
            if not any(run.record.source_hash == source and run.record.status == "complete" for run in found):
                # An upgrade of evreg's checks must not part a revision from the run that it shared.
                old += self.session.ledger.find(Run, ("inputs", self.project.first_source_hash(*key)))
            if old:
                found = sorted({run.id: run for run in (*found, *old)}.values(), key=lambda run: run.position)
        if drafts and not self.is_workspace:
            # Grading a baseline with the workspace's suite makes a draft too.
            local = self.session.ledger.find(Run, ("inputs", source), local=True)
            found += [
                run
                for run in local
                if run.record.status == "draft"
                and run.record.purpose in ("rescore", "suite_from", "sample")
                and run.record.commit == self.commit
            ]
        defined = self.defined(key) is not None
        return [
            run
            for run in found
            if run.record.label == suite_label(*key)
            and (run.record.status != "partial" or run.record.purpose == "shard")
            and not (defined and run.record.imported)
        ]

    def suite_keys(self, *, holdout: bool = False) -> list[SuiteKey]:
        """The suites that this side defines, and those that were imported for it."""
        if self.pinned:
            return [(self.pinned.record.suite, self.pinned.record.holdout)]
        assert self.project
        keys = [
            (name, split)
            for name in self.project.suite_paths
            for split in self.project.splits(name)
            if holdout or not split
        ]
        keys += (
            (run.suite, run.holdout)
            for run in (stored.record for stored in self._find(self.project.default_source_hash))
            if run.imported and run.suite not in self.project.suite_paths and (holdout or not run.holdout)
        )
        return sorted(set(keys))

    def has_ever_run(self, key: SuiteKey) -> bool:
        """Whether the suite has a run anywhere in this side's history."""
        session, entries = self.session, self.session.ledger.history(self.session.root, suite_label(*key))
        if not (entries and self.project):
            return False
        if {tree_key(entry.key) for entry in entries}.intersection(map(tree_key, session.history.trees(self.commit))):
            return True
        # A squash merge keeps a run's inputs, and seldom its tree.
        imports = (run for run in session.ledger.load(Run, entries[-_IMPORTS_SEARCHED:]) if run.record.imported)
        return any(session.history.is_ancestor(merged_as(session, run) or "", self.commit) for run in imports)

    def measured(self, stored: Stored[Run]) -> Measured:
        return read_measured(self.session.ledger, stored, self.defined((stored.record.suite, stored.record.holdout)))

    def run_command(self, key: SuiteKey, *, imported: bool = False) -> str:
        is_here = self.name in ("HEAD", WORKSPACE)
        if imported:
            return f"evreg import FILE --suite {key[0]}" + ("" if is_here else f"  # at {self.name}")
        return "evreg run" + ("" if is_here else f" --at {self.name}") + (" --holdout" if key[1] else "")

    def chains(
        self, key: SuiteKey, records: Sequence[Stored[Run]], model_hashes: Collection[str] = ()
    ) -> list[selection.Chain] | Absent:
        """The runs that could count for this side, or why none can."""
        if self.pinned:
            return self._pinned_chain(records)
        found = selection.chains(records)
        models = sorted({chain.first.record.model_hash for chain in found})
        if len(models) > 1:
            chosen = [model for model in models if model.startswith(tuple(model_hashes))]
            if len(chosen) != 1:
                hashes = ", ".join(map(short, models))
                message = f"{self.name} has runs under different declared environments, with model hashes {hashes}"
                return Absent("ambiguous_run", message)
            found = [chain for chain in found if chain.first.record.model_hash == chosen[0]]
        return found or Absent(
            "missing_run", self._why_missing(key), self.run_command(key, imported=not self.defined(key))
        )

    def _why_missing(self, key: SuiteKey) -> str:
        assert self.project
        self.session.refuse_if_never_fetched(f"a run of {suite_label(*key)} at {self.name}")
        local = self.session.ledger.find(Run, ("inputs", self.project.source_hash(*key)), local=True)
        statuses = {run.record.status for run in local if run.record.label == suite_label(*key)}
        if "draft" in statuses:
            return f"{self.name} has only a draft of these inputs; `evreg run --if-needed` adopts it"
        return f"{self.name} has {'only partial runs' if 'partial' in statuses else 'no recorded run'}"

    def _pinned_chain(self, records: Sequence[Stored[Run]]) -> list[selection.Chain] | Absent:
        assert self.pinned
        run = self.pinned.record
        for chain in selection.chains(records):
            if self.pinned.id in (link.id for link in chain.links):
                return [chain]
        kind = (
            run.status
            if run.status != "complete"
            else "not trusted"
            if run.purpose == "measure"
            else f"a {run.purpose} record"
        )
        return Absent("unusable_run", f"run {short(self.pinned.id)} is {kind}, so it is not a commit's result")

    def health_limit(self, suite: str) -> float:
        return health_limit(self.definitions, "merge", suite)

    def trusted_records(self, key: SuiteKey) -> list[Stored[Run]]:
        """Under this side's own policies."""
        runners = [policy.trusted_runners for policy in active_policies(self.definitions, "merge", key[0]).values()]
        return trusted(self.session, self.records(key), runners, self.definitions.signers)

    def counted(self, key: SuiteKey, environments: Sequence[str] = ()) -> Stored[Run]:
        """The run that the gate would use for this side on its own."""
        found = self.chains(key, self.trusted_records(key))
        if isinstance(found, Absent):
            fix = "Name its commit instead." if self.pinned else "Name a run by its id."
            what = f"{suite_label(*key)}: {found.message}"
            raise UsageError(what, fix=f"Run: {found.command}" if found.command else fix)
        chain = selection.counted(found, self.health_limit(key[0]), environments)
        assert chain
        return chain.last


def trusted(
    session: Session, records: Sequence[Stored[R]], runners: Sequence[Collection[str]], signers: str
) -> list[Stored[R]]:
    """The records signed by a trusted runner of every policy that lists any."""
    if not any(runners):
        return list(records)
    return [record for record in records if includes_runners(session.ledger.signers(record, signers), runners)]


def includes_runners(signers: Collection[str], runners: Sequence[Collection[str]]) -> bool:
    """Whether each list that names any runner names one of these signers."""
    names = set(map(str.casefold, signers))
    return all(not names.isdisjoint(map(str.casefold, listed)) for listed in runners if listed)


def find_run(session: Session, name: str) -> Stored[Run] | None:
    return session.ledger.by_prefix(Run, name) if _RUN_ID.fullmatch(name) else None


def open_side(session: Session, name: str) -> Side:
    if name == WORKSPACE:
        return Side(session, name, session.workspace.tree.commit, session.workspace)
    pinned = None if _RUN_ID.fullmatch(name) and session.history.local(name) else find_run(session, name)
    try:
        commit = session.history.resolve(pinned.record.commit if pinned else name)
    except UnknownRevision:
        if pinned is None:
            raise
        return Side(session, name, pinned.record.commit, None, pinned)
    return Side(session, name, commit, session.project_at(commit, short(commit) if pinned else name), pinned)


def run_named(
    session: Session, name: str, suite: str | None = None, holdout: bool = False, case: str | None = None
) -> Stored[Run]:
    """A run by its id, or the run that counts for a revision. A `case` that only one suite has names that suite."""
    if stored := find_run(session, name):
        return stored
    side = open_side(session, name)
    keys = [key for key in side.suite_keys(holdout=True) if suite in (None, key[0]) and key[1] == holdout]
    if case is not None and len(keys) > 1:
        keys = [key for key in keys if case in (side.defined(key) or side.measured(side.counted(key)).suite).cases]
        if len(keys) != 1:
            what = f"several suites of {name} have" if keys else f"no suite of {name} has"
            fix = (
                f"Add --suite, and one of: {', '.join(key[0] for key in keys)}."
                if keys
                else "Held-out cases need --holdout."
            )
            raise UsageError(f"{what} a case '{case}'", fix=fix)
    if len(keys) != 1:
        names = [key[0] for key in side.suite_keys()]
        wanted = ("held-out cases" if holdout else "suite") + (f" {'in ' * holdout}{suite!r}" if suite else "")
        what = f"{name} has several suites" if keys else f"{name} has no {wanted}"
        fix = f"Name one with --suite. {suggest(suite or '', names)}"
        raise UsageError(what, fix="Leave out --holdout." if holdout and not (keys or suite) else fix)
    return side.counted(keys[0])
