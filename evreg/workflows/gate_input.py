"""Gathers what the gate decides from. It reads records, writes nothing and calls no model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING

from evreg.errors import EmptyAlias, UnknownRevision, UsageError, suggest
from evreg.gating.edits.classify import classify, without_merged
from evreg.gating.inputs import GateInput, SideRuns, SuiteInput
from evreg.gating.renames import renamed_suites
from evreg.gating.requirements import active_policies, is_demanded
from evreg.hashing import short
from evreg.models.facts import Absent, Measured
from evreg.models.project import Definitions
from evreg.models.records import Run, Stored
from evreg.models.suite import Suite, suite_label
from evreg.workflows.branch_runs import branch_runs, sampled_baseline_runs
from evreg.workflows.gate_sides import GateSides, last_valid
from evreg.workflows.side_runs import SideFinder
from evreg.workflows.sides import Side, SuiteKey, open_side
from evreg.workflows.system_runs import SuitePair

if TYPE_CHECKING:
    from evreg.models.judging import Calibration, Preference


@dataclass(eq=False, repr=False)
class GateLoader:
    """It can load again once more has been recorded, and reads each run only once."""

    sides: GateSides
    _measured: dict[str, Measured] = field(default_factory=dict)

    def measured(self, side: Side, stored: Stored[Run]) -> Measured:
        known = self._measured.get(stored.id) or side.measured(stored)
        if known.position != stored.position:  # a push puts our records after other people's
            known = replace(known, position=stored.position)
        self._measured[stored.id] = known
        return known

    def _demanded(self, side: Side) -> Iterator[SuiteKey]:
        """An import whose result would not count makes no suite."""
        for key in side.suite_keys(holdout=True):
            defined, (name, holdout) = side.defined(key), key
            suite = defined or Suite(name, "", {}, {}, holdout=holdout)
            is_known = defined or side is self.sides.candidate or self.sides.trusted(side.records(key), name)
            if is_known and is_demanded(suite, self.sides.stage, self.sides.policies(name)):
                yield key

    def _pair(self, ours: SuiteKey, theirs: SuiteKey) -> SuitePair:
        defined = self.sides.candidate.defined(ours), self.sides.baseline.defined(theirs)
        return SuitePair(ours, theirs, frozenset(suite.hash for suite in defined if suite))

    @cached_property
    def pairs(self) -> list[SuitePair]:
        candidate, baseline, only = self.sides.candidate, self.sides.baseline, self.sides.only
        if pinned := {key for side in (candidate, baseline) if side.pinned for key in side.suite_keys()}:
            if len(pinned) > 1:
                raise UsageError("these two runs are of different suites", fix="Name two runs of one suite.")
            return [SuitePair(key, key) for key in pinned]
        new_names = renamed_suites(baseline.definitions, candidate.definitions)
        old_names = {now: was for was, now in new_names.items()}
        keys = {
            *self._demanded(candidate),
            *((new_names.get(n, n), holdout) for n, holdout in self._demanded(baseline)),
        }
        known = {*candidate.definitions.suites, *baseline.definitions.suites, *(name for name, _ in keys)}
        policies = active_policies(candidate.definitions, self.sides.stage).values()
        unknown = {name for policy in policies for name in policy.named_suites} - known
        keys |= {(name, False) for name in unknown if baseline.has_ever_run((name, False))}
        for name in {*only} - (demanded := {name for name, _ in keys}):
            fix = "It waits for --stage release." if name in known else suggest(name, demanded)
            raise UsageError(f"there is no suite '{name}' at this stage", fix=fix)
        chosen = (key for key in sorted(keys) if not only or key[0] in only)
        return [self._pair((name, holdout), (old_names.get(name, name), holdout)) for name, holdout in chosen]

    def _anchor(self, name: str, pair: SuitePair, since: datetime) -> SideRuns:
        try:
            side = open_side(self.sides.session, name)
        except EmptyAlias as error:
            # A first release has no past, or the alias could never be started.
            absent = Absent("missing_anchor", f"the anchor is empty: {error.what}. {error.fix}")
            return SideRuns(name, absent=None if self.sides.is_empty else absent)
        except UnknownRevision:
            hint = "" if name.startswith("@") else f' (an alias is written "@{name}")'
            return SideRuns(name, absent=Absent("missing_anchor", f"the anchor '{name}' is not a known revision{hint}"))
        new_names = renamed_suites(side.definitions, self.sides.candidate.definitions)
        if then := next((was for was, now in new_names.items() if now == pair.ours[0]), None):
            pair = pair._replace(theirs=(then, pair.ours[1]))
        return SideFinder(self.sides, side, pair).runs(self.measured, since)

    def _earlier(self, pair: SuitePair, ours: SideRuns, theirs: SideRuns) -> list[Measured]:
        """They matter only for safety cases, and where replies were reused."""
        suites = filter(None, (ours.suite, theirs.suite))
        has_safety = any(case.group == "safety" for suite in suites for case in suite.cases.values())
        if not (self.sides.fork and any(has_safety or record.run.reused_from for record in ours.records)):
            return []
        runs = branch_runs(self.sides, pair, ours, ours.system == theirs.system)
        return [self.measured(self.sides.candidate, run) for run in runs]

    def _earlier_on_baseline(
        self, pair: SuitePair, ours: SideRuns, theirs: SideRuns, since: datetime
    ) -> list[Measured]:
        """They matter only where it replays their replies, and the change has another system."""
        origins = {origin for record in theirs.records for origin in record.run.reused_from}
        if ours.system == theirs.system or not origins:
            return []
        own = {record.run.system_hash for record in (*ours.records, *theirs.records)}
        found = sampled_baseline_runs(self.sides, pair, origins, since)
        runs = (run for run in found if run.record.system_hash not in own)
        return [self.measured(self.sides.baseline, run) for run in runs]

    def _preferences(self, pair: SuitePair, ours: SideRuns, theirs: SideRuns) -> list["Preference"]:
        if not (ours.records and any(policy.preferences for policy in self.sides.policies(pair.ours[0]))):
            return []
        from evreg.models.judging import Preference

        about = (("about", record.id) for record in ours.records if record.run.purpose != "sample")
        stored = self.sides.trusted(self.sides.session.ledger.find(Preference, *about, local=True), pair.theirs[0])
        candidates, baselines = ({record.id for record in side.records} for side in (ours, theirs))
        found = (item.record for item in stored)
        return [item for item in found if item.candidate_run in candidates and item.baseline_run in baselines]

    def _called(self, records: Sequence[Measured]) -> dict[str, str]:
        origins = {origin for record in records for origin in record.run.reused_from}
        unknown = sorted(origins - {record.id for record in records})
        found = (self.sides.session.ledger.by_prefix(Run, origin) for origin in unknown)
        return {run.id: run.record.created for run in found if run}

    def _start(self, runs: Iterable[Run], is_unchanged: bool) -> datetime:
        """When the change was first measured. An unchanged system's runs are the baseline's, but for its commit's."""
        ours, theirs = self.sides.candidate.commit, self.sides.baseline.commit
        own = (run for run in runs if not is_unchanged or run.commit == ours != theirs)
        return min((datetime.fromisoformat(run.created) for run in own), default=self.sides.session.now)

    def _forked(self, pair: SuitePair, theirs: SideRuns, since: datetime) -> Suite | None:
        """The suite as the change found it. If it has no definition, its import at the merge base says."""
        sides = self.sides
        base = sides.baseline.definitions if sides.policies_from else sides.merge_base
        old_names = {now: was for was, now in renamed_suites(base, sides.candidate.definitions).items()}
        keys = pair.theirs, pair.ours, (old_names.get(pair.ours[0], ""), pair.ours[1])  # both may have renamed it
        defined = next(filter(None, (base.suites.get(suite_label(*key)) for key in keys)), None)
        if defined or sides.baseline.defined(pair.theirs):
            return defined
        if sides.fork and sides.is_behind and (valid := last_valid(sides.session, sides.fork)[0]):
            then = SideFinder(sides, open_side(sides.session, valid), pair).runs(self.measured, since)
            return then.suite or theirs.suite
        return theirs.suite

    def suite_input(self, pair: SuitePair) -> SuiteInput:
        sides = self.sides
        finder = SideFinder(sides, sides.candidate, pair)
        other = SideFinder(sides, sides.baseline, pair, finder)
        differs = finder.has_other_variables_than(other)
        is_unchanged = sides.stage == "merge" and finder.identity == other.identity and not differs
        since = self._start((run.record for run in finder.stored[0]), is_unchanged)
        ours = finder.runs(self.measured, since if is_unchanged else None)
        ours = replace(ours, system=f"{ours.system} changed") if differs else ours
        theirs = SideRuns(sides.baseline_name) if sides.is_empty else other.runs(self.measured, since)
        anchors = {policy.anchor for key in (pair.ours, pair.theirs) for policy in sides.policies(key[0])}
        return SuiteInput(
            *pair.ours,
            candidate=ours,
            baseline=theirs,
            forked=self._forked(pair, theirs, since),
            anchors={name: self._anchor(name, pair, since) for name in anchors if name},
            earlier=self._earlier(pair, ours, theirs),
            earlier_on_baseline=self._earlier_on_baseline(pair, ours, theirs, since),
            called=self._called([*ours.records, *theirs.records]),
            preferences=self._preferences(pair, ours, theirs),
        )

    def _calibrations(self, suites: Sequence[SuiteInput]) -> dict[str, list["Calibration"]]:
        judges = {preference.judge.hash: suite.name for suite in suites for preference in suite.preferences}
        for suite in suites:
            defined = filter(None, (suite.candidate.suite, suite.baseline.suite))
            judges |= {item.judge.hash: one.name for one in defined for item in one.instruments.values() if item.judge}
        if not judges:
            return {}
        from evreg.models.judging import Calibration

        ledger = self.sides.session.ledger
        return {
            judge: [
                stored.record for stored in self.sides.trusted(ledger.find(Calibration, ("instrument", judge)), suite)
            ]
            for judge, suite in judges.items()
        }

    def _compared_definitions(self, suites: Sequence[SuiteInput]) -> tuple[Definitions, Definitions]:
        """The merge base's and the candidate's. Suites known only from runs are taken from their manifests."""
        base, ours = self.sides.merge_base, self.sides.candidate.definitions
        for suite in suites:
            if (new := suite.candidate.suite) and (old := suite.forked):
                if old.label not in base.suites and not self.sides.baseline.defined((old.name, old.holdout)):
                    base = replace(base, initialised=True, suites={**base.suites, old.label: old})
                ours = replace(ours, suites={new.label: new, **ours.suites})
        if not self.sides.candidate.project:
            base = replace(
                base, suites={k: v for k, v in base.suites.items() if k in ours.suites}, signers="", config=ours.config
            )
        return base, ours

    def load(self, *, sampling: bool = False) -> GateInput:
        sides = self.sides
        candidate, baseline = sides.candidate, sides.baseline
        if not (candidate.definitions.initialised or baseline.definitions.initialised):
            what = f"neither {candidate.name} nor {baseline.name} has .evreg/config.yaml"
            raise UsageError(what, fix="Run `evreg init`, and commit.")
        if candidate.project:
            candidate.project.require_fresh_stages(
                [name for name in sides.only if name in candidate.project.suite_paths]
            )
        suites = [self.suite_input(pair) for pair in self.pairs]
        base, ours = self._compared_definitions(suites)
        changes = classify(base, ours)
        return GateInput(
            candidate_name=short(candidate.name) if candidate.pinned else candidate.name,
            baseline_name=sides.baseline_name,
            candidate_commit=candidate.commit,
            baseline_commit=sides.baseline_commit,
            candidate=ours,
            baseline=Definitions() if sides.is_empty else baseline.definitions,
            merge_base=base,
            suites=suites,
            now=sides.session.now,
            stage=sides.stage,
            sampling=sampling,
            behind=sides.is_behind,
            only=sorted(sides.only),
            selective=bool(sides.only or candidate.pinned or baseline.pinned),
            invalid_baseline=sides.why_invalid,
            default_branch=sides.default_definitions,
            changes=without_merged(changes, baseline.definitions, ours) if sides.is_behind else changes,
            calibrations=self._calibrations(suites),
        )
