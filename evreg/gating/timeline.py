"""Which records are each side's, and how the two sides stood after each of them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property

from evreg.gating.inputs import SideRuns, SuiteInput
from evreg.gating.noise import SIDES, SideName
from evreg.gating.pooling import WINDOW, Lineage, Pool
from evreg.gating.readings import Reader
from evreg.gating.renames import grading
from evreg.gating.requirements import Scope
from evreg.models.facts import Measured
from evreg.models.outcomes import Unscored

_MOST_SAMPLE_ERRORS = 4


def in_ledger_order(record: Measured) -> tuple[int, str]:
    return record.position, record.run.created


def is_failed_sample(record: Measured, health: float) -> bool:
    """The answers that got through say nothing for a system that fails so often."""
    run, errors = record.run, (sample.errored for samples in record.results.values() for sample in samples)
    return run.purpose == "sample" and not run.follow_up and run.ruled_error_rate > health and sum(errors) > 2


def _graded(record: Measured, case: str) -> set[tuple[str, ...]]:
    asked = record.suite.cases[case]
    return {(case, asked.stimulus_hash, asked.key_hash, grading(record.suite, check)) for check in asked.metrics}


def is_measured_by_ci(side: SideRuns, records: Sequence[Measured]) -> bool:
    own = (record.run for record in records if side.suite and record.suite.hash == side.suite.hash)
    return any(run.is_from_ci and run.purpose != "sample" for run in own)


def _preferring_ci(records: Sequence[Measured]) -> list[Measured]:
    """Other machines' results count only for the cases and checks that CI has not run."""
    if all(record.run.is_from_ci for record in records):
        return list(records)
    runs = (record for record in records if record.run.is_from_ci and record.run.purpose != "sample")
    known = {way for record in runs for case in record.results for way in _graded(record, case)}

    def adding(record: Measured) -> Measured:
        results = {case: samples for case, samples in record.results.items() if not _graded(record, case) <= known}
        return replace(record, results=results)

    found = (record if record.run.is_from_ci or not known else adding(record) for record in records)
    return [record for record in found if record.results]


def _until(records: Sequence[Measured], end: datetime, health: float, lineage: Lineage) -> list[Measured]:
    """Without the runs after `end` that only repeat an earlier one. The provider may have moved since."""
    runs = [record for record in records if record.run.purpose == "measure"]
    known = {
        (record.suite.hash, record.run.environment)
        for record in runs
        if lineage.times[record.id] <= end and record.run.ruled_error_rate <= health
    }
    later = {r.id for r in runs if lineage.times[r.id] > end and (r.suite.hash, r.run.environment) in known}
    return [record for record in records if record.id not in later and lineage.root(record.id) not in later]


def _of_reference(side: SideRuns, candidate: SideRuns) -> list[Measured]:
    """Another branch that merely runs the same inputs again says nothing about this side."""
    own_suite = side.suite and side.suite.hash
    firsts = (side.records, [record for record in side.records if record.suite.hash == own_suite])
    first = [records[0].run for records in firsts if records]
    branches = {*side.branches, *(run.branch for run in first if run.branch)}
    commits = {side.commit, *side.ancestors, *(run.commit for run in first)}
    found = [
        record
        for record in side.records
        if record.run.commit in commits or record.run.branch in branches or record.run.purpose == "rescore"
    ]
    if side.commit != candidate.commit:
        found = [record for record in found if record.run.commit != candidate.commit] or found
    return found


def _of_unchanged_system(
    candidate: SideRuns, baseline: SideRuns, theirs: Sequence[Measured], health: float
) -> list[Measured]:
    """The candidate's own runs, and the baseline's first healthy one where it has none: not the later ones."""
    suite = candidate.suite and candidate.suite.hash
    edited = suite != (baseline.suite and baseline.suite.hash)
    own = [
        record
        for record in candidate.records
        if record.run.commit == candidate.commit or (edited and record.suite.hash == suite)
    ]
    runs = [record for record in theirs if record.run.purpose in ("measure", "retry")]
    runs = [record for record in runs if baseline.suite and record.suite.hash == baseline.suite.hash] or runs
    first = next((record for record in runs if record.run.ruled_error_rate <= health), runs[-1] if runs else None)
    answered = {case for record in own if record.run.purpose != "sample" for case in record.results}
    lineage = Lineage(theirs)
    inherited = [
        replace(record, results={case: samples for case, samples in record.results.items() if case not in answered})
        for record in theirs
        if first and lineage.root(record.id) == lineage.root(first.id) and record not in own
    ]
    return [*(record for record in inherited if record.results), *own]


def _without_schedule(side: SideRuns, health: float) -> list[Measured]:
    """A change that goes back to an old system does not answer for the scheduled runs of that time."""
    seen, later = set(), set()
    for record in side.records:
        run, kind = record.run, (record.suite.hash, record.run.environment)
        if (run.purpose == "measure" and kind in seen and run.commit in side.merged) or run.parent in later:
            later.add(record.id)
        elif run.purpose == "measure" and run.ruled_error_rate <= health:
            seen.add(kind)
    return [record for record in side.records if record.id not in later]


def _inherited(own: Sequence[Measured], earlier: Sequence[Measured], lineage: Lineage) -> Iterator[Measured]:
    """An earlier commit's results, on the cases where this one replays its replies and scores the same."""
    ours = {
        (record.suite.hash, case, lineage.call(record, repeat, sample)): sample.scores
        for record in own
        for case, samples in record.results.items()
        for repeat, sample in enumerate(samples)
        if sample.replays
    }
    alike: dict[tuple[str | None, str], set[str]] = {}
    known = {record.id for record in own}
    earlier = [record for record in earlier if ours and record.run.status == "complete" and record.id not in known]
    for record in earlier:
        suite = record.suite.hash
        for case, samples in record.results.items():
            if all(
                ours.get((suite, case, lineage.call(record, n, one))) == one.scores for n, one in enumerate(samples)
            ):
                alike.setdefault((record.run.system_hash, suite), set()).add(case)
    for record in earlier:
        if cases := alike.get((record.run.system_hash, record.suite.hash), set()) & record.results.keys():
            yield replace(record, results={case: record.results[case] for case in cases})


@dataclass(frozen=True, eq=False)
class Look:
    """Both sides as they stood after one record."""

    candidate: Pool
    baseline: Pool
    record: Measured | None = None
    sampled: bool = False  # whether the candidate's noise has been, or is being, sampled
    reader: Reader = field(default_factory=Reader)

    @property
    def day(self) -> str:
        return self.record.run.created[:10] if self.record else ""

    @property
    def is_of_sample(self) -> bool:
        return self.record is not None and self.record.run.purpose == "sample"

    @property
    def is_of_follow_up(self) -> bool:
        return self.record is not None and self.record.run.follow_up

    @cached_property
    def _samples(self) -> dict[SideName, list[Measured]]:
        """Each side's, since the candidate was first measured."""
        start = in_ledger_order(self.candidate.records[0])
        sides = zip(SIDES, (self.candidate.records, self.baseline.records), strict=True)
        return {
            side: [r for r in runs if r.run.purpose == "sample" and in_ledger_order(r) > start] for side, runs in sides
        }

    @property
    def sample_calls(self) -> dict[SideName, int]:
        return {side: sum(sum(map(len, run.results.values())) for run in runs) for side, runs in self._samples.items()}

    @cached_property
    def given_up(self) -> dict[SideName, set[str]]:
        """The cases whose samples keep ending in errors."""
        found = {}
        for side, runs in self._samples.items():
            errors = Counter(
                case for run in runs for case, samples in run.results.items() for s in samples if s.errored
            )
            found[side] = {case for case, count in errors.items() if count >= _MOST_SAMPLE_ERRORS}
        return found


@dataclass
class Timeline:
    """A candidate and what it is compared with, under one side's version of the suite."""

    suite: SuiteInput
    reference: SideRuns
    scope: Scope
    health: float
    stage: str = "merge"

    @cached_property
    def lineage(self) -> Lineage:
        suite = self.suite
        earlier = *suite.earlier, *suite.earlier_on_baseline
        return Lineage((*suite.candidate.records, *self.reference.records, *earlier), suite.called)

    @cached_property
    def records(self) -> tuple[list[Measured], list[Measured]]:
        """The candidate's and the reference's."""
        candidate, baseline = self.suite.candidate, self.suite.baseline
        ours = list(candidate.records)
        if candidate.system == baseline.system and candidate.commit != baseline.commit and self.stage == "merge":
            theirs = _of_reference(baseline, candidate)
            ours = _of_unchanged_system(candidate, baseline, _preferring_ci(theirs), self.health) or ours
        elif candidate.system != baseline.system:
            ours = _without_schedule(candidate, self.health) if self.stage == "merge" else ours
            ours += _inherited(ours, self.suite.earlier, self.lineage)
        theirs = _of_reference(self.reference, candidate)
        if self.reference is baseline:
            theirs += _inherited(theirs, self.suite.earlier_on_baseline, self.lineage)
        if is_measured_by_ci(candidate, ours):
            ours, theirs = _preferring_ci(ours), _preferring_ci(theirs)
        if ours and candidate.system != self.reference.system:
            newest = max(self.lineage.times[record.id] for record in ours)
            theirs = _until(theirs, newest + WINDOW, self.health, self.lineage)
        ours, theirs = ([run for run in side if not is_failed_sample(run, self.health)] for side in (ours, theirs))
        return sorted(ours, key=in_ledger_order), sorted(theirs, key=in_ledger_order)

    def _served_judges(self, records: Sequence[Measured]) -> dict[str, tuple[str, ...]]:
        """By check: the judge that served the newest of these records."""
        served = {
            grading(record.suite, name): models
            for record in records
            for name, models in record.run.served_judges.items()
            if models and name in record.suite.instruments
        }
        suite = self.scope.suite
        return {name: served[key] for name in suite.instruments if (key := grading(suite, name)) in served}

    @cached_property
    def _held_back(self) -> set[str]:
        own = (
            record
            for record in self.records[0]
            if self.scope.suite.required and record.suite.hash == self.scope.suite.hash
        )
        results = (item for record in own for item in record.results.items())
        return {case for case, samples in results if any(Unscored.SKIPPED in one.scores.values() for one in samples)}

    def pool(self, records: Sequence[Measured], judged_like: Sequence[Measured] = ()) -> Pool:
        binding = self.scope.checks_behind("error_rate")
        judges = self._served_judges(judged_like)
        pool = Pool(self.scope.suite, self.lineage, binding, self.health, judges, self._held_back)
        for record in records:
            pool = pool.with_record(record)
        return pool

    @cached_property
    def every_result(self) -> Pool:
        """The candidate's, whichever judge model served them."""
        last = self.last.candidate
        return self.pool(last.records) if last.judges and len(last.records) > 1 else last

    @cached_property
    def looks(self) -> list[Look]:
        """One after each record, from the candidate's first on. A block at any of them stands."""
        ours, theirs = self.records
        is_ours, is_theirs = ({id(record) for record in side} for side in self.records)
        every = sorted({id(record): record for record in (*ours, *theirs)}.values(), key=in_ledger_order)
        looks, look = [], Look(self.pool([]), self.pool([]))
        for record in every:
            candidate, baseline, sampled = look.candidate, look.baseline, look.sampled
            if id(record) in is_ours:
                so_far = (*candidate.records, record)
                if self._served_judges(so_far) != candidate.judges:
                    candidate, baseline = (self.pool(side.records, so_far) for side in (candidate, baseline))
                # A run that `gate --run` made is the first round of its sampling.
                sampled |= record.run.purpose == "sample" or (record.run.for_gate and not candidate.records)
                if self.stage == "release" and candidate.records and record.run.purpose == "measure":
                    # A scheduled run that fails by itself stops a release, however good the runs before it were.
                    looks.append(Look(self.pool([record], so_far), baseline, record))
                candidate = candidate.with_record(record)
            if id(record) in is_theirs:
                baseline = baseline.with_record(record)
            look = Look(candidate, baseline, record, sampled)
            if candidate.records:
                looks.append(look)
        return looks or [look]

    @property
    def last(self) -> Look:
        return self.looks[-1]
