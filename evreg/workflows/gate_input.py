"""Gathers what the gate decides from. It reads records, and calls no model."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from evreg.errors import DefinitionError, UnknownRevision, UsageError, suggest
from evreg.gating import selection
from evreg.gating.edits.classify import classify
from evreg.gating.noise import MAX_SAMPLES
from evreg.gating.pairing import Pairing
from evreg.gating.references import wants_regrading
from evreg.gating.rules import active_policies, max_error_rate
from evreg.hashing import short
from evreg.models.facts import Absent, Facts, Measured, Reference, SignedApproval, SuiteFacts
from evreg.models.judging import Calibration, Preference
from evreg.models.policy import Policy
from evreg.models.project import Definitions
from evreg.models.records import Approval, R, Run, Stored
from evreg.workflows.session import Session
from evreg.workflows.shards import join_shards
from evreg.workflows.sides import Side, SuiteKey, open_side, trusted

STAGES = ("merge", "release")
Chains = list[selection.Chain] | Absent


def _found(chains: Chains) -> list[selection.Chain]:
    return [] if isinstance(chains, Absent) else chains


@dataclass
class Docket:
    """A candidate and a baseline before the gate."""

    session: Session
    candidate: Side
    baseline: Side
    stage: str = "merge"
    only: Collection[str] = ()
    model_hashes: Collection[str] = ()

    @cached_property
    def authority(self) -> Definitions:
        return self.baseline.definitions if self.baseline.definitions.initialised else self.candidate.definitions

    def policies(self, suite: str | None = None) -> list[Policy]:
        sides = (self.baseline.definitions, self.candidate.definitions)
        return [policy for side in sides for policy in active_policies(side, self.stage, suite).values()]

    def trusted(self, records: Sequence[Stored[R]], suite: str | None) -> list[Stored[R]]:
        """Trust is the baseline's to give, so the change that introduces `trusted_runners` is not yet bound by it."""
        runners = [policy.trusted_runners for policy in active_policies(self.authority, self.stage, suite).values()]
        return trusted(self.session, records, runners, self.authority.signers)

    def health_limit(self, suite: str) -> float:
        """The baseline's, so that a change cannot disqualify a run that it dislikes."""
        return max_error_rate(list(active_policies(self.authority, self.stage, suite).values()))

    def _runs(self, side: Side, key: SuiteKey) -> tuple[list[Stored[Run]], Chains]:
        everything = side.records(key, drafts=self.candidate.is_workspace)
        records = self.trusted(everything, key[0])
        if not selection.chains(records) and (joined := join_shards(self.session, records, self.session.signing_key)):
            records += self.trusted([joined], key[0])
        chains = side.chains(key, records, self.model_hashes)
        if isinstance(chains, Absent) and chains.code == "missing_run" and selection.chains(everything):
            chains = replace(chains, message=f"{side.name} has no run signed by a trusted runner")
        return records, chains

    def _samples(self, side: Side, records: Sequence[Stored[Run]], like: Measured, environment: str) -> list[Measured]:
        found = selection.fresh_samples(records, like.run, environment, self.health_limit(like.run.suite))
        return [side.measured(sample) for sample in found[:MAX_SAMPLES]]

    def _regraded(
        self, side: Side, records: Sequence[Stored[Run]], candidate: Measured, original: Measured | Absent
    ) -> Measured | None:
        """The first re-graded record that pairs best, if it pairs better than the original."""

        def fit(measured: Measured) -> tuple[bool, int]:
            pairing = Pairing(candidate, measured)
            return not pairing.breaks, len(pairing.cases)

        wanted = {name: instrument.hash for name, instrument in candidate.suite.instruments.items()}
        options = [
            side.measured(chain.last)
            for chain in selection.healthy_in_order(
                selection.chains(records, ("rescore", "suite_from")), self.health_limit(candidate.run.suite)
            )
            if all(wanted.get(name) == instrument.hash for name, instrument in chain.last.record.instruments.items())
            and (
                chain.first.record.purpose == "suite_from" or chain.first.record.parent == getattr(original, "id", None)
            )
            and (isinstance(original, Absent) or chain.first.record.model_hash == original.run.model_hash)
        ]
        best = max(options, key=fit, default=None)
        return best if best and (isinstance(original, Absent) or fit(best) > fit(original)) else None

    def _reference(
        self,
        side: Side,
        key: SuiteKey,
        candidate: Measured | None,
        records: Sequence[Stored[Run]],
        chains: Chains,
        chosen: selection.Chain | None,
    ) -> Reference | None:
        if isinstance(chains, Absent) and not side.pinned and not side.defined(key):
            if chains.code == "missing_run" and not selection.chains(side.records(key)) and not side.has_ever_run(key):
                return None
            if candidate and not candidate.run.imported:
                chains = replace(chains, command=f"{side.run_command(key)} --suite-from {self.candidate.name}")
        original = side.measured(chosen.last) if chosen else chains
        assert not isinstance(original, list)
        if candidate is None:
            return Reference(side.name, original)
        regraded = self._regraded(side, records, candidate, original) if wants_regrading(candidate, original) else None
        used = regraded or original
        if isinstance(used, Absent):
            return Reference(side.name, original)
        healthy = selection.is_healthy(used.run, self.health_limit(key[0]))
        return Reference(
            side.name, original, regraded, self._samples(side, records, used, candidate.run.environment), healthy
        )

    def _anchor(self, name: str, key: SuiteKey, candidate: Measured) -> Reference | None:
        try:
            side = open_side(self.session, name)
        except UnknownRevision:
            return Reference(
                name, Absent("missing_anchor", f"the anchor '{name}' is not a known revision"), anchored_by=name
            )
        records, chains = self._runs(side, key)
        chosen = selection.counted(_found(chains), self.health_limit(key[0]), [candidate.run.environment])
        reference = self._reference(side, key, candidate, records, chains, chosen)
        return reference and replace(reference, anchored_by=name)

    def _preferences(self, candidate: Measured, baseline: Reference | None) -> list[Preference]:
        if baseline is None or not any(policy.preferences for policy in self.policies(candidate.run.suite)):
            return []
        against = {getattr(measured, "id", None) for measured in (baseline.original, baseline.regraded)}
        found = self.trusted(
            self.session.ledger.find(Preference, ("about", candidate.id), local=True), candidate.run.suite
        )
        return [filed.record for filed in found if filed.record.baseline_run in against]

    def suite_facts(self, key: SuiteKey) -> SuiteFacts:
        limit = self.health_limit(key[0])
        (our_records, ours), (their_records, theirs) = self._runs(self.candidate, key), self._runs(self.baseline, key)
        our_chain, their_chain = selection.counted_pair(_found(ours), _found(theirs), limit)
        candidate = self.candidate.measured(our_chain.last) if our_chain else None
        baseline = self._reference(self.baseline, key, candidate, their_records, theirs, their_chain)
        original = baseline.original if baseline else None
        baseline_suite = self.baseline.defined(key) or (original.suite if isinstance(original, Measured) else None)
        if candidate is None or our_chain is None:
            assert isinstance(ours, Absent)
            dropped = self.candidate.project and not self.candidate.defined(key) and self.baseline.defined(key)
            return SuiteFacts(*key, None if dropped else ours, baseline, baseline_suite)
        suites = (candidate.suite, *filter(None, [baseline_suite]))
        has_safety = any(case.group == "safety" for suite in suites for case in suite.cases.values())
        siblings = [
            run for run in our_records if run.record.suite_hash == candidate.run.suite_hash and run.id != candidate.id
        ]
        first = selection.counted(_found(theirs), limit)
        late = their_chain and first and first != their_chain and their_chain.first.position > our_chain.first.position
        names = sorted({policy.anchor for policy in self.policies(key[0]) if policy.anchor})
        return SuiteFacts(
            *key,
            candidate=candidate,
            baseline=baseline,
            baseline_suite=baseline_suite,
            anchors=[anchor for name in names if (anchor := self._anchor(name, key, candidate))],
            other_runs=[self.candidate.measured(run) for run in siblings] if has_safety else (),
            samples=self._samples(self.candidate, our_records, candidate, candidate.run.environment),
            displaced=self.baseline.measured(first.last) if late and first else None,
            preferences=self._preferences(candidate, baseline),
        )

    def suite_keys(self) -> list[SuiteKey]:
        sides = (self.candidate, self.baseline)
        if pinned := {key for side in sides if side.pinned for key in side.suite_keys()}:
            if len(pinned) > 1:
                raise UsageError("these two runs are of different suites", fix="Name two runs of one suite.")
            return list(pinned)
        keys = {key for side in sides for key in side.suite_keys(holdout=True)}
        keys = {(name, holdout) for name, holdout in keys if not holdout or any(p.holdout for p in self.policies(name))}
        named = {
            name
            for policy in active_policies(self.candidate.definitions, self.stage).values()
            for name in policy.named_suites
        }
        keys |= {
            (name, False) for name in named - {name for name, _ in keys} if self.baseline.has_ever_run((name, False))
        }
        for name in self.only:
            if name not in (known := {name for name, _ in keys}):
                raise UsageError(f"there is no suite '{name}'", fix=suggest(name, known))
        return sorted(key for key in keys if not self.only or key[0] in self.only)

    def _calibrations(self, suites: Sequence[SuiteFacts]) -> dict[str, list[Calibration]]:
        judges = {preference.judge.hash: suite.name for suite in suites for preference in suite.preferences}
        for suite in suites:
            if isinstance(suite.candidate, Measured):
                judges |= {
                    item.judge.hash: suite.name for item in suite.candidate.suite.instruments.values() if item.judge
                }
        found = {
            judge: self.trusted(self.session.ledger.find(Calibration, ("instrument", judge)), suite)
            for judge, suite in judges.items()
        }
        return {judge: [filed.record for filed in records] for judge, records in found.items()}

    @cached_property
    def fork(self) -> str | None:
        """The merge base, where both commits still exist and are related."""
        if not (self.candidate.project and self.baseline.project):
            return None
        return self.session.history.merge_base(self.candidate.commit, self.baseline.commit)

    def compared_definitions(self, suites: Sequence[SuiteFacts]) -> tuple[Definitions, Definitions]:
        """The merge base's and the candidate's. Suites known only from runs are taken from their manifests."""
        base = self.session.project_at(self.fork).definitions if self.fork else self.baseline.definitions
        ours = self.candidate.definitions
        for suite in suites:
            if isinstance(suite.candidate, Measured) and (old := suite.baseline_suite):
                if old.label not in base.suites and not self.baseline.defined((suite.name, suite.holdout)):
                    base = replace(base, initialised=True, suites={**base.suites, old.label: old})
                ours = replace(ours, suites={old.label: suite.candidate.suite, **ours.suites})
        if not self.candidate.project:
            base = replace(
                base, suites={k: v for k, v in base.suites.items() if k in ours.suites}, signers="", config=ours.config
            )
        return base, ours

    def facts(self) -> Facts:
        if not (self.candidate.definitions.initialised or self.baseline.definitions.initialised):
            raise UsageError(
                f"neither {self.candidate.name} nor {self.baseline.name} has .evreg/config.yaml",
                fix="Run `evreg init`, and commit.",
            )
        suites = [self.suite_facts(key) for key in self.suite_keys()]
        base, ours = self.compared_definitions(suites)
        return Facts(
            candidate_name=short(self.candidate.name) if self.candidate.pinned else self.candidate.name,
            baseline_name=short(self.baseline.name) if self.baseline.pinned else self.baseline.name,
            candidate_commit=self.candidate.commit,
            baseline_commit=self.baseline.commit,
            candidate=ours,
            baseline=self.baseline.definitions,
            merge_base=base,
            suites=suites,
            now=self.session.now,
            stage=self.stage,
            behind=self.fork is not None and self.fork != self.baseline.commit,
            selective=bool(self.only or self.candidate.pinned or self.baseline.pinned),
            changes=classify(base, ours),
            calibrations=self._calibrations(suites),
        )

    @cached_property
    def change_hash(self) -> str | None:
        """None for uncommitted work, which nobody can approve."""
        if self.fork is None or (self.candidate.is_workspace and self.session.snapshot().dirty):
            return None
        return self.session.history.change_hash(self.fork, self.candidate.commit)

    def signed(self, approvals: Sequence[Stored[Approval]]) -> list[SignedApproval]:
        return [
            SignedApproval(filed, self.session.ledger.signers(filed, self.authority.signers)) for filed in approvals
        ]

    def authors(self) -> frozenset[str]:
        assert self.fork
        return self.session.history.authors(self.fork, self.candidate.commit)


def open_docket(
    session: Session,
    candidate: str,
    baseline: str | None,
    stage: str = "merge",
    only: Collection[str] = (),
    model_hashes: Collection[str] = (),
) -> Docket:
    if stage not in STAGES:
        raise UsageError(f"unknown stage '{stage}'", fix=suggest(stage, STAGES))
    sides = open_side(session, candidate), open_side(session, baseline or session.history.default_branch())
    if sides[1].is_workspace:
        raise UsageError("the workspace cannot be a baseline", fix="Put it first: evreg gate workspace main")
    _ = sides[0].definitions
    try:
        _ = sides[1].definitions
    except DefinitionError as error:
        error.fix = (
            f"{sides[1].name} itself is invalid. To gate its mending, name its last valid commit as the baseline."
        )
        raise
    return Docket(session, *sides, stage, only, model_hashes)
