"""Gathers what the gate decides from. It reads records, writes nothing and calls no model."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property

from evreg.errors import UnknownRevision, UsageError, suggest
from evreg.gating.edits.classify import classify
from evreg.gating.inputs import GateInput, SideRuns, SuiteInput
from evreg.gating.renames import renamed_suites
from evreg.gating.requirements import active_policies, is_demanded, max_error_rate
from evreg.hashing import digest, short
from evreg.models.facts import Absent, Measured
from evreg.models.judging import Calibration, Preference
from evreg.models.project import Definitions, SystemInputs
from evreg.models.records import Run, Stored
from evreg.models.suite import Suite, suite_label
from evreg.models.verdict import BASELINE, CANDIDATE
from evreg.project import inputs
from evreg.workflows import side_runs
from evreg.workflows.gate_sides import GateSides
from evreg.workflows.origin import is_ancestor
from evreg.workflows.session import environment_label
from evreg.workflows.shards import full_set
from evreg.workflows.sides import Side, SuiteKey, open_side

_BRANCH_MEMORY = timedelta(days=30)
_MOST_BRANCH_COMMITS = 50


@dataclass(frozen=True)
class SuitePair:
    """One suite on both sides. Its keys differ if it was renamed."""

    ours: SuiteKey
    theirs: SuiteKey


@dataclass
class GateLoader:
    """With `only_ci`, results count only if CI made them. It can load again once more has been recorded."""

    sides: GateSides
    only_ci: bool = False
    _measured: dict[str, Measured] = field(default_factory=dict)

    def measured(self, side: Side, stored: Stored[Run]) -> Measured:
        known = self._measured.get(stored.id) or side.measured(stored)
        self._measured[stored.id] = (
            known if known.position == stored.position else replace(known, position=stored.position)
        )
        return self._measured[stored.id]

    def side(self, role: str) -> Side:
        return (
            self.sides.candidate
            if role == CANDIDATE
            else self.sides.baseline
            if role == BASELINE
            else open_side(self.sides.session, role)
        )

    def _is_demanded(self, side: Side, key: SuiteKey) -> bool:
        definitions = (
            self.sides.candidate.definitions,
            self.sides.baseline.definitions,
            self.sides.trusted_definitions,
        )
        policies = [policy for one in definitions for policy in active_policies(one, self.sides.stage, key[0]).values()]
        return is_demanded(side.defined(key) or Suite(key[0], "", {}, {}, holdout=key[1]), self.sides.stage, policies)

    @cached_property
    def pairs(self) -> list[SuitePair]:
        candidate, baseline, only = self.sides.candidate, self.sides.baseline, self.sides.only
        if pinned := {key for side in (candidate, baseline) if side.pinned for key in side.suite_keys()}:
            if len(pinned) > 1:
                raise UsageError("these two runs are of different suites", fix="Name two runs of one suite.")
            return [SuitePair(key, key) for key in pinned]
        new_names = renamed_suites(baseline.definitions.suites, candidate.definitions.suites)
        old_names = {now: was for was, now in new_names.items()}
        ours = [key for key in candidate.suite_keys(holdout=True) if self._is_demanded(candidate, key)]
        theirs = [key for key in baseline.suite_keys(holdout=True) if self._is_demanded(baseline, key)]
        keys = {*ours, *((new_names.get(name, name), holdout) for name, holdout in theirs)}
        known = {name for side in (candidate, baseline) for name, _ in side.suite_keys()} | {name for name, _ in keys}
        named = {
            name
            for policy in active_policies(candidate.definitions, self.sides.stage).values()
            for name in policy.named_suites
        }
        keys |= {(name, False) for name in named - known if baseline.has_ever_run((name, False))}
        for name in only:
            if name not in (demanded := {name for name, _ in keys}):
                fix = "It waits for --stage release." if name in known else suggest(name, demanded)
                raise UsageError(f"there is no suite '{name}' at this stage", fix=fix)
        return [
            SuitePair(key, (old_names.get(key[0], key[0]), key[1]))
            for key in sorted(keys)
            if not only or key[0] in only
        ]

    def _can_run(self, side: Side, pair: SuitePair, system: SystemInputs | None) -> bool:
        """Another revision's code is not measured with this change's packages."""
        if system is None or side is self.sides.candidate:
            return system is not None
        spec, ours = system.spec, side_runs.system_under(self.sides.candidate, pair.ours, None)
        if ours is None or spec.setup or not (spec.python or spec.command or spec.start):
            return True
        return inputs.manifests_among(system.files) == inputs.manifests_among(ours.files)

    def builds_on(self, run: Stored[Run], suite: str) -> bool:
        record = run.record
        made_here = record.is_from_ci or record.environment == environment_label()
        return (made_here or not self.only_ci) and bool(self.sides.trusted([run], suite))

    def _absent(
        self, side: Side, key: SuiteKey, every: Sequence[Stored[Run]], own: Sequence[Stored[Run]]
    ) -> Absent | None:
        found = side.chains(key, own, self.sides.model_hashes)
        if not isinstance(found, Absent) or found.code != "missing_run":
            return found if isinstance(found, Absent) else None
        if full_set(own):
            return Absent("unjoined_shards", f"the shards of {side.name}'s run have not been joined")
        if any(run.record.purpose == "measure" for run in every):
            signed = self.sides.trusted(every, key[0])
            return replace(
                found, message=f"{side.name} has no run {'that CI made' if signed else 'signed by a trusted runner'}"
            )
        return found

    def _records(
        self, side: Side, pair: SuitePair, key: SuiteKey, system: SystemInputs | None
    ) -> tuple[side_runs.Runs, Absent | None]:
        drafts, can_run = self.sides.candidate.is_workspace, self._can_run(side, pair, system)
        every = side.records(key, drafts=drafts)

        def usable(runs: Sequence[Stored[Run]]) -> side_runs.Runs:
            if can_run:
                return [run for run in runs if self.builds_on(run, pair.theirs[0])]
            return self.sides.trusted(runs, pair.theirs[0])

        own = usable(every)
        absent = self._absent(side, key, every, own)
        if absent and absent.code not in ("missing_run", "unjoined_shards"):
            return [], absent
        found = own
        if system and not any(run.record.imported for run in own):
            found = usable(side_runs.of_system(side, system, every, {pair.ours, pair.theirs}, drafts))
        if not absent:
            chains = side.chains(key, own, self.sides.model_hashes)
            assert not isinstance(chains, Absent)
            found = [run for run in found if run.record.model_hash == chains[0].first.record.model_hash]
            if side.pinned:
                chosen = {link.id for link in chains[0].links}
                found = [run for run in found if run.id in chosen or run.record.purpose not in ("measure", "retry")]
                found = [run for run in found if run.record.purpose != "rescore" or run.record.parent in chosen]
        elif len({run.record.model_hash for run in found}) > 1:
            found = [run for run in found if run.record.model_hash == found[-1].record.model_hash]
        return [run for run in found if run.record.purpose != "shard"], absent

    def _side_runs(self, side: Side, pair: SuitePair, since: datetime | None = None) -> SideRuns:
        """`since` is when the candidate was first measured. What had left the pool by then is not loaded."""
        candidate, baseline = self.sides.candidate, self.sides.baseline
        key = pair.ours if side is candidate or side.defined(pair.ours) else pair.theirs
        defining = ((candidate, pair.ours), (baseline, pair.theirs))
        other = next((loaded for one, name in defining if one.project and (loaded := one.project.suite(*name))), None)
        system = side_runs.system_under(side, key, other)
        runs, absent = self._records(side, pair, key, system)
        if side is candidate and self.sides.stage == "merge":
            own = (run.record.created for run in runs if run.record.commit == side.commit != baseline.commit)
            same = (
                system
                and (theirs := side_runs.system_under(baseline, pair.theirs, other))
                and side_runs.identity(theirs) == side_runs.identity(system)
            )
            since = min(map(datetime.fromisoformat, own), default=side.session.now) if same else None
        if since:
            health = max_error_rate(
                list(active_policies(self.sides.trusted_definitions, self.sides.stage, pair.theirs[0]).values())
            )
            runs = side_runs.recent(runs, since, health)
        records = [self.measured(side, run) for run in runs]
        recorded = next((record.suite for record in records if record.run.purpose in ("measure", "retry")), None)
        is_own = bool(side.pinned) or any(record.run.imported for record in records)
        suite = recorded if is_own and not (side.defined(key) and not side.pinned) else side.defined(key)
        if side.pinned and (defined := side.defined(key)) and (recorded is None or defined.hash == recorded.hash):
            suite = defined
        if (
            suite is None
            and absent
            and absent.code == "missing_run"
            and side is not candidate
            and not side.has_ever_run(key)
        ):
            absent = None  # the suite is new
        default = side.project.default_source_hash if side.project and (is_own or not system) else ""
        return SideRuns(
            name=short(side.name) if side.pinned else side.name,
            commit=side.commit if not (side.is_workspace and self.sides.is_dirty) else f"{side.commit}+",
            system=(
                side.pinned.id if side.pinned else side_runs.identity(system) if system and not is_own else default
            ),
            suite=suite,
            records=records,
            absent=absent,
            branches=self.sides.shared_branches,
            can_run=self._can_run(side, pair, system),
            replays=bool(system and system.spec.replay),
            imported=other is None,
        )

    def _earlier(self, pair: SuitePair, ours: SideRuns, theirs: SideRuns) -> list[Measured]:
        """The branch's drafts and earlier commits, amended ones included, where they can matter."""
        sides, session = self.sides, self.sides.session
        suites = list(filter(None, (ours.suite, theirs.suite)))
        has_safety = any(case.group == "safety" for suite in suites for case in suite.cases.values())
        if not (ours.records and sides.fork and (has_safety or any(record.run.reused_from for record in ours.records))):
            return []
        on_head = sides.candidate.name in ("HEAD", "workspace")
        names = {session.branch if on_head else sides.candidate.name}
        names |= {record.run.branch for record in ours.records if record.run.commit == sides.candidate.commit}
        keys = [
            ("branch", digest([session.root, name])) for name in names if name and name not in sides.shared_branches
        ]
        keys += [
            ("commit", commit)
            for commit in session.history.between(sides.fork, sides.candidate.commit)[:_MOST_BRANCH_COMMITS]
        ]
        found = session.ledger.find(Run, *keys, local=True)
        hashes = {record.run.system_hash for record in ours.records if ours.system != theirs.system} - {None}
        found += (
            run
            for run in session.ledger.find(Run, *(("system", str(name)) for name in hashes), local=True)
            if run.record.status != "complete"
        )
        # A pinned run does not hide the failures of its commit's other runs.
        counted = {record.id for record in (*theirs.records, *(ours.records if ours.system != theirs.system else ()))}
        found = [
            run
            for run in {run.id: run for run in found}.values()
            if (run.record.suite, run.record.holdout) in (pair.ours, pair.theirs)
            and run.record.root == session.root
            and run.id not in counted
            and run.record.purpose != "experiment"
            and session.now - datetime.fromisoformat(run.record.created) < _BRANCH_MEMORY
        ]
        merged = {
            commit
            for commit in {run.record.commit for run in found if run.record.status == "complete"}
            if is_ancestor(session, commit, sides.baseline.commit)
        }
        found = [run for run in found if run.record.status != "complete" or run.record.commit not in merged]
        return [self.measured(sides.candidate, run) for run in sides.trusted(found, pair.theirs[0])]

    def _anchors(self, pair: SuitePair, since: datetime) -> Iterator[tuple[str, SideRuns]]:
        for name in sorted(
            {
                policy.anchor
                for key in {pair.ours, pair.theirs}
                for policy in self.sides.policies(key[0])
                if policy.anchor
            }
        ):
            try:
                yield name, self._side_runs(open_side(self.sides.session, name), pair, since)
            except UnknownRevision:
                yield (
                    name,
                    SideRuns(name, absent=Absent("missing_anchor", f"the anchor '{name}' is not a known revision")),
                )

    def _preferences(self, pair: SuitePair, ours: SideRuns, theirs: SideRuns) -> list[Preference]:
        if not (ours.records and any(policy.preferences for policy in self.sides.policies(pair.ours[0]))):
            return []
        about = (("about", record.id) for record in ours.records if record.run.purpose != "sample")
        found = self.sides.trusted(self.sides.session.ledger.find(Preference, *about, local=True), pair.theirs[0])
        candidates, baselines = ({record.id for record in side.records} for side in (ours, theirs))
        return [
            item.record
            for item in found
            if item.record.candidate_run in candidates and item.record.baseline_run in baselines
        ]

    def _called(self, records: Sequence[Measured]) -> dict[str, str]:
        origins = {origin for record in records for origin in record.run.reused_from} - {
            record.id for record in records
        }
        found = (self.sides.session.ledger.by_prefix(Run, origin) for origin in sorted(origins))
        return {run.id: run.record.created for run in found if run}

    def suite_input(self, pair: SuitePair) -> SuiteInput:
        sides = self.sides
        ours = self._side_runs(sides.candidate, pair)
        first = [record.run.created for record in ours.records[:1]]
        since = min(map(datetime.fromisoformat, first), default=sides.session.now)
        theirs = SideRuns(sides.baseline_name) if sides.is_empty else self._side_runs(sides.baseline, pair, since)
        base = sides.baseline.definitions if sides.policies_from else sides.merge_base
        labels = (suite_label(*key) for key in (pair.theirs, pair.ours))
        forked = next((base.suites[label] for label in labels if label in base.suites), None)
        return SuiteInput(
            *pair.ours,
            candidate=ours,
            baseline=theirs,
            forked=forked or (None if sides.baseline.defined(pair.theirs) else theirs.suite),
            anchors=dict(self._anchors(pair, since)),
            earlier=self._earlier(pair, ours, theirs),
            called=self._called([*ours.records, *theirs.records]),
            preferences=self._preferences(pair, ours, theirs),
        )

    def _calibrations(self, suites: Sequence[SuiteInput]) -> dict[str, list[Calibration]]:
        judges = {preference.judge.hash: suite.name for suite in suites for preference in suite.preferences}
        for suite in suites:
            defined = filter(None, (suite.candidate.suite, suite.baseline.suite))
            judges |= {item.judge.hash: one.name for one in defined for item in one.instruments.values() if item.judge}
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
            if (new := suite.candidate.suite) and (old := suite.baseline.suite) and not self.sides.policies_from:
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
            with suppress(UsageError):
                candidate.project.require_fresh_stages(
                    name for name in sides.only if name in candidate.project.suite_paths
                )
        suites = [self.suite_input(pair) for pair in self.pairs]
        base, ours = self._compared_definitions(suites)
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
            behind=not sides.policies_from and sides.fork not in (None, sides.baseline_commit),
            selective=bool(sides.only or candidate.pinned or baseline.pinned),
            invalid_baseline=sides.why_invalid,
            default_branch=sides.default_definitions,
            changes=classify(base, ours),
            calibrations=self._calibrations(suites),
        )
