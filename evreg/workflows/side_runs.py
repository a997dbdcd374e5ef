"""What is recorded of one side for one suite, and which of it may count."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property, reduce

from evreg.gating.inputs import SideRuns
from evreg.hashing import digest, short
from evreg.models.config import VARIABLE, SystemSpec
from evreg.models.facts import Absent, Measured
from evreg.models.project import SystemInputs
from evreg.models.records import Run, Stored
from evreg.models.suite import Suite
from evreg.project.inputs import inputs_hash, manifests_among, model_hash
from evreg.project.suites import LoadedSuite
from evreg.systems.secrets import SECRET_NAME
from evreg.workflows.gate_sides import GateSides
from evreg.workflows.recording import full_set
from evreg.workflows.sides import Side
from evreg.workflows.system_runs import Runs, SuitePair, identity, of_system, recent, system_under

_LACKING = ("missing_run", "unjoined_shards")


def _together(first: Suite, later: Suite) -> Suite:
    """A later import of one commit may add cases and checks, but can take none away."""
    cases, instruments = {**later.cases, **first.cases}, {**later.instruments, **first.instruments}
    for name in first.cases.keys() & later.cases.keys() if first.hash != later.hash else ():
        cases[name] = replace(cases[name], metrics=tuple(sorted({*cases[name].metrics, *later.cases[name].metrics})))
    same = (suite for suite in (first, later) if (suite.cases, suite.instruments) == (cases, instruments))
    return next(same, replace(first, hash=digest([first.hash, later.hash]), cases=cases, instruments=instruments))


def _has_variable_setting(spec: SystemSpec) -> bool:
    """Whether a variable in its command may change its answers. An address or a credential differs from job to job."""
    names = VARIABLE.findall(" ".join((*(spec.command or ()), *(spec.start or ()))))
    return any(name not in VARIABLE.findall(spec.endpoint) and not SECRET_NAME.search(name) for name in names)


@dataclass(eq=False, repr=False)
class SideFinder:
    sides: GateSides
    side: Side
    pair: SuitePair
    candidate: "SideFinder | None" = None  # given to the baseline's

    def __post_init__(self) -> None:
        self.is_candidate = self.side is self.sides.candidate
        self.key = self.pair.ours if self.is_candidate or self.side.defined(self.pair.ours) else self.pair.theirs

    @cached_property
    def _any_definition(self) -> LoadedSuite | None:
        defining = (self.sides.candidate, self.pair.ours), (self.sides.baseline, self.pair.theirs)
        return next(filter(None, (side.project.suite(*key) for side, key in defining if side.project)), None)

    @cached_property
    def system(self) -> SystemInputs | None:
        return system_under(self.side, self.key, self._any_definition)

    @cached_property
    def identity(self) -> str:
        if self.side.pinned:
            return self.side.pinned.id
        assert self.side.project
        return identity(self.system) if self.system else self.side.project.default_source_hash

    @cached_property
    def can_run(self) -> bool:
        """Another revision's code is measured neither with this change's packages, nor on this change's server."""
        if self.system is None or self.is_candidate:
            return self.system is not None
        spec, ours = self.system.spec, system_under(self.sides.candidate, self.pair.ours, None)
        if spec.is_already_running:
            return self.side.commit == self.sides.session.history.head() and not self.sides.is_dirty
        if ours is None or spec.setup or not spec.runs_code:
            return True
        return manifests_among(self.system.files) == manifests_among(ours.files)

    def _usable(self, runs: Sequence[Stored[Run]]) -> Runs:
        """What cannot be run here serves as it was recorded, wherever that was."""
        suite = self.pair.theirs[0]
        return (
            [run for run in runs if self.sides.builds_on(run, suite)]
            if self.can_run
            else self.sides.trusted(runs, suite)
        )

    def _explained(self, absent: Absent, every: Runs, usable: Runs) -> Absent:
        name = self.side.name
        if absent.code == "ambiguous_run":
            return absent._replace(message=f"{absent.message}; choose one with --model-hash")
        if absent.code == "missing_run" and full_set(usable):
            return Absent("unjoined_shards", f"the shards of {name}'s run have not been joined")
        if absent.code == "missing_run" and (runs := [run for run in every if run.record.purpose == "measure"]):
            which = "that CI made" if self.sides.trusted(runs, self.key[0]) else "signed by a trusted runner"
            return absent._replace(message=f"{name} has no run {which}")
        return absent

    @cached_property
    def _every(self) -> Runs:
        return self.side.records(self.key, drafts=self.sides.candidate.is_workspace)

    @cached_property
    def _own(self) -> Runs:
        return self._usable(self._every)

    @cached_property
    def _measuring_runs(self) -> list[Run]:
        return [run.record for run in self._own if run.record.purpose == "measure"]

    @cached_property
    def _model_here(self) -> str | None:
        """The model hash under today's variables, if this command is to run the side as the candidate."""
        is_run_here = self.is_candidate and self.sides.is_running
        return model_hash(self.system, os.environ) if is_run_here and self.system else None

    def _is_in_history(self, run: Run) -> bool:
        """An amend or a rebase leaves only the branch's name to go by."""
        branch = self.sides.branch if self.is_candidate else None
        on_branch = branch is not None and run.branch == branch and branch not in self.sides.shared_branches
        return on_branch or self.sides.session.history.has_in_history(self.side.commit, run.commit)

    @property
    def _model(self) -> str | None:
        """Its model hash, which takes in the values of its declared variables."""
        return self._model_here or next((run.record.model_hash for run in self.stored[0]), None)

    def _meant(self) -> set[str]:
        """Of the declared environments that these inputs have run under: this commit's, or else its history's."""
        if self._model_here:
            return {self._model_here}
        runs = self._measuring_runs
        if len(every := {run.model_hash for run in runs}) < 2:
            return every
        if own := {run.model_hash for run in runs if run.commit == self.side.commit}:
            return own
        if not (earlier := list(filter(self._is_in_history, runs))):
            # A squash merge left the runs on the branch that brought these inputs.
            return {run.model_hash for run in runs if run.branch == runs[0].branch}
        latest = {run.model_hash for run in earlier if run.commit == earlier[-1].commit}
        # The baseline's latest may have been somebody's trial, unless the candidate has it too.
        return latest if not self.candidate or self.candidate._model in latest else {run.model_hash for run in earlier}

    def _hides_its_variables(self) -> bool:
        """Whether its inputs have run under other variables than today's, and no run at its commit has today's."""
        system = self.system
        if self.sides.model_hashes or self.side.pinned or not (system and self._model_here):
            return False
        runs, here = self._measuring_runs, self._model_here
        differs = any(run.model_hash != here for run in runs)
        if _has_variable_setting(system.spec):
            differs |= any(run.inputs_hash != inputs_hash(run.source_hash, system, os.environ) for run in runs)
        return differs and not any((run.commit, run.model_hash) == (self.side.commit, here) for run in runs)

    @cached_property
    def stored(self) -> tuple[Runs, Absent | None]:
        """Its records, and why it has no run of its own suite, if it has none."""
        side, drafts = self.side, self.sides.candidate.is_workspace
        every, own, found = self._every, self._own, self._own
        if self.system and not any(run.record.imported for run in own):
            found = self._usable(of_system(side, self.system, every, self.pair, drafts))
        chains, absent = side.chains(self.key, own, self.sides.model_hashes or self._meant()), None
        if isinstance(chains, Absent):
            absent = self._explained(chains, every, own)
            found = found if absent.code in _LACKING else []
        elif side.pinned:
            chosen = {link.id for link in chains[0].links}
            others = ("sample", "suite_from")
            found = [run for run in found if {run.id, run.record.parent} & chosen or run.record.purpose in others]
        model = found and (found[-1] if isinstance(chains, Absent) else chains[0].first).record.model_hash
        adopted = {run.record.parent for run in found if run.record.purpose == "sample"}
        found = [run for run in found if run.record.model_hash == model and run.id not in adopted]
        return [run for run in found if run.record.purpose != "shard"], absent

    def has_other_variables_than(self, other: "SideFinder") -> bool:
        """The same files are another system under other declared variables, or under unclear ones."""
        (ours, absent), (theirs, _) = self.stored, other.stored
        models = {run.record.model_hash for run in (*ours[:1], *theirs[:1])}
        return len(models) > 1 or bool(absent and absent.code == "ambiguous_run")

    def _suite(self, records: Sequence[Measured]) -> Suite | None:
        """As the side defines it, unless a run was named by its id or imported."""
        defined, runs = self.side.defined(self.key), [record for record in records if record.run.purpose == "measure"]
        if self.side.pinned:
            return runs[0].suite if runs else defined
        if defined or not (imports := [record for record in runs if record.run.imported]):
            return defined
        commits = self.side.commit, imports[0].run.commit
        return reduce(_together, (record.suite for record in imports if record.run.commit in commits))

    def runs(self, load: Callable[[Side, Stored[Run]], Measured], since: datetime | None) -> SideRuns:
        """What had left the pool by `since` is not loaded."""
        side, (stored, absent) = self.side, self.stored
        if since:
            stored = recent(stored, since, self.sides.health_limit(self.pair.theirs[0]))
        records = [load(side, run) for run in stored]
        suite = self._suite(records)
        if absent and absent.code == "missing_run" and not (suite or self.is_candidate or side.has_ever_run(self.key)):
            absent = None  # the suite is new
        unnamed = {record.run.commit for record in records[1:] if not record.run.branch} - {side.commit}
        shared, history = self.sides.shared_branches, side.session.history
        repeated = {r.run.commit for r in records[1:] if self.is_candidate and r.run.branch in shared} - {side.commit}
        return SideRuns(
            name=short(side.name) if side.pinned else side.name,
            commit=f"{side.commit} with edits" if side.is_workspace and self.sides.is_dirty else side.commit,
            system=self.identity,
            suite=suite,
            records=records,
            absent=absent,
            branches=shared,
            ancestors={commit for commit in unnamed if history.has_in_history(side.commit, commit)},
            merged={commit for commit in repeated if history.has_in_history(self.sides.baseline.commit, commit)},
            can_run=self.can_run,
            replays=bool(self.system and self.system.spec.replay),
            imported=self._any_definition is None,
            needs_own_run=self._hides_its_variables(),
        )
