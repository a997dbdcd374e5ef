"""What a run measures: one revision's system under one revision's suite."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from evreg.describe import some
from evreg.errors import EvregError, InputUnavailable
from evreg.hashing import digest
from evreg.models.policy import Policy
from evreg.models.project import SystemInputs
from evreg.models.records import ModelIdentity, Purpose, Run, Stored
from evreg.project import inputs
from evreg.project.checkout import env_files, ignored_in
from evreg.project.project import CONFIG, Project
from evreg.project.suites import LoadedSuite
from evreg.project.work_tree import WorkTree
from evreg.systems.secrets import Redactor
from evreg.workflows.origin import old_runs_of
from evreg.workflows.session import Session


@dataclass(eq=False, repr=False)
class RunTarget:
    session: Session
    project: Project  # whose system answers
    suite_project: Project  # whose cases and checks are used
    loaded: LoadedSuite

    @property
    def key(self) -> tuple[str, bool]:
        return self.loaded.suite.name, self.loaded.suite.holdout

    @cached_property
    def _own_suite(self) -> LoadedSuite | None:
        return self.project.suite(*self.key)

    @property
    def purpose(self) -> Purpose:
        return "measure" if self._own_suite and self._own_suite.suite.hash == self.loaded.suite.hash else "suite_from"

    @cached_property
    def system(self) -> SystemInputs:
        if self._own_suite and self.purpose == "measure":
            return self.project.system(self._own_suite)
        return self.project.system_for(self.loaded, (self._own_suite or self.loaded).system)

    @cached_property
    def source_hash(self) -> str:
        return self.project.source_hash(*self.key)

    @cached_property
    def inputs_hash(self) -> str:
        suite = self.loaded.suite
        return self._with_environment(inputs.source_hash(self.project.root, suite.label, suite.hash, self.system))

    @cached_property
    def system_hash(self) -> str:
        return inputs.system_hash(self.project.root, self.system, os.environ)

    @property
    def model_version(self) -> str:
        """What says which model answers, though no request need show it: its id, its files and declared variables."""
        spec, project = self.system.spec, self.project
        files = [project.tree.content_ids(project.path(path)) for path in spec.model.files]
        return digest([spec.model.id, files, {name: os.environ.get(name) for name in spec.env}])

    def records(self) -> list[Stored[Run]]:
        """Every record of exactly these inputs, oldest first."""
        found = self.session.ledger.find(Run, ("inputs", self.source_hash), local=True)
        old = old_runs_of(self.session, self.project, *self.key) if self.purpose == "measure" else []
        return [
            *(run for run in old if run.record.inputs_hash == self._with_environment(run.record.source_hash)),
            *(run for run in found if run.record.inputs_hash == self.inputs_hash),
        ]

    def _with_environment(self, source_hash: str) -> str:
        return inputs.inputs_hash(source_hash, self.system, os.environ)

    @property
    def branch(self) -> str | None:
        """None for a revision other than HEAD."""
        return self.session.branch if self.project.tree.commit == self.session.history.head() else None

    @cached_property
    def policies(self) -> list[Policy]:
        """Those that the suite must meet to be merged."""
        policies = self.project.policies.values()
        return [policy for policy in policies if policy.applies_at("merge") and policy.covers(self.key[0])]

    @cached_property
    def redactor(self) -> Redactor:
        spec, top = self.system.spec, self.session.top
        files = [top / path for path in env_files(top, ignored_in(top))] if spec.runs_code else []
        return Redactor([spec, *self.suite_project.config.judges.values()], os.environ, files)

    @property
    def texts(self) -> dict[str, str]:
        kept = {**self.suite_project.policy_texts, **self.loaded.resources.quoted}
        return {path: self.redactor.text(text) for path, text in kept.items()}

    def fields(self) -> dict[str, Any]:
        spec = self.system.spec
        return {
            "commit": self.project.tree.commit,
            "branch": self.branch,
            "tree": self.project.tree.tree_id,
            "model_hash": inputs.model_hash(self.system, os.environ),
            "inputs_hash": self.inputs_hash,
            "source_hash": self.source_hash,
            "system_hash": self.system_hash,
            "system": self.system.name,
            "system_kind": spec.kind,
            "model": ModelIdentity(id=spec.model.id, params=self.redactor.value(spec.model.params)),
            "deterministic": spec.deterministic,
        }

    @cached_property
    def _live(self) -> Project | None:
        """The side that is the work tree, if either is."""
        return next((side for side in (self.project, self.suite_project) if isinstance(side.tree, WorkTree)), None)

    def _watched(self) -> set[str]:
        resources = self.loaded.resources
        suite_files = resources.parsed | resources.hashed if self._live is self.suite_project else ()
        return {*suite_files, *(self.system.files if self._live is self.project else ())}

    def _fingerprint(self, project: Project) -> str | None:
        """What of the live side matters to this run."""
        with suppress(EvregError):
            if loaded := project.suite(*self.key):
                return project.source_hash(*self.key) if self._live is self.project else loaded.suite.hash
        return None

    def uncommitted(self) -> str:
        """Why a run of this would be a draft; empty if it would not."""
        if self._live is None:
            return ""
        tree, watched = self._live.tree, self._watched()
        assert isinstance(tree, WorkTree)
        if not tree.dirty:
            return ""
        dirty = tree.dirty & {*watched, self._live.path(CONFIG)}
        if not dirty and self._fingerprint(self._live) == self._fingerprint(self.session.project_at(tree.commit)):
            return ""
        return f"uncommitted changes in {some(sorted(dirty or tree.dirty))}"

    def absent_input(self) -> InputUnavailable | None:
        """An input whose content the work tree lacks. A system may answer without noticing."""
        tree, spec, root = self.project.tree, self.system.spec, self.project.root
        if not isinstance(tree, WorkTree):
            return None
        opened = set(self.loaded.resources.hashed if self.project is self.suite_project else ())
        if spec.runs_code:
            # Weights that DVC has no remote for can only identify a model that is served elsewhere.
            holders = {path: tree.holder_of(path) for path in inputs.model_files(tree, root, spec)}
            weights = {path: tree.tracked[holder] for path, holder in holders.items() if holder in tree.tracked}
            served = {path for path, out in weights.items() if not tree.external.dvc.has_source(out)}
            opened |= self.system.files.keys() - served
        elif spec.chat:
            opened.update(path for named in spec.chat.files() for path in tree.content_ids(self.project.path(named)))
        return next(tree.absent(opened), None)

    def runnable(self) -> "RunTarget":
        """This or, if the work tree lacks some of its data, the same in a checkout of HEAD."""
        if not self.absent_input() or self.uncommitted():
            return self
        committed = self.session.project_at(self.project.tree.commit)
        loaded = committed.suite(*self.key)
        assert loaded
        return RunTarget(self.session, committed, committed, loaded)

    def in_place(self) -> "RunTarget":
        """This or, if the work tree holds the same inputs, the same there, with the user's environment and servers."""
        session, workspace = self.session, self.session.workspace
        if self.project is not self.suite_project or self.project.tree.commit != workspace.tree.commit:
            return self
        with suppress(EvregError):  # an unfinished edit in the work tree is no concern of the commit's
            if loaded := workspace.suite(*self.key):
                live = RunTarget(session, workspace, workspace, loaded)
                if live.source_hash == self.source_hash and (self.project is workspace or not live.uncommitted()):
                    return live.runnable()
        return self

    def modification_times(self) -> dict[str, int]:
        """Even an edit that is undone before the run ends leaves a mark here."""
        times = {}
        for path in self._watched():
            with suppress(OSError):
                times[path] = (self.session.top / path).stat().st_mtime_ns
        return times

    def changed_since(self, times: dict[str, int]) -> str:
        """What changed under the run; empty if nothing did."""
        if self._live is None:
            return ""
        before, after = self._live.tree, self.session.snapshot()
        now = self.modification_times()
        touched = sorted(path for path in times if times[path] != now.get(path))
        if not touched and (different := {path for path, _ in before.files.items() ^ after.files.items()}):
            same_inputs = self._fingerprint(Project(after, self.project.root)) == self._fingerprint(self._live)
            touched = [] if same_inputs else sorted(different)
        if touched:
            return f"its inputs changed while it ran: {some(touched)} (have Git ignore files that the system writes)"
        return "HEAD moved while it ran" if before.commit != after.commit else ""
