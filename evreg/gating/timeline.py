"""How the two sides stood after each of their records."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property, reduce

from evreg.gating.attribution import Records, in_ledger_order, records_of_sides
from evreg.gating.inputs import SideRuns, SuiteInput
from evreg.gating.pooling import Lineage, Pool
from evreg.gating.renames import grading
from evreg.gating.requirements import Scope
from evreg.models.outcomes import Unscored
from evreg.stats.sequential import SIDES, SideName

_MOST_SAMPLE_ERRORS = 4


@dataclass(frozen=True, eq=False, repr=False)
class Look:
    """Both sides as they stood after one record."""

    candidate: Pool
    baseline: Pool
    day: str = ""
    is_of_sample: bool = False
    is_of_follow_up: bool = False
    is_of_own_run: bool = False  # a run of the candidate, and no sample
    sampled: bool = False  # whether the candidate's noise has been, or is being, sampled

    @cached_property
    def sample_errors(self) -> dict[SideName, list[tuple[str, bool]]]:
        """For each call of a side's samples since the candidate was first measured: its case, and whether it failed."""
        start, found = in_ledger_order(self.candidate.records[0]), {}
        for side, pool in zip(SIDES, (self.candidate, self.baseline), strict=True):
            runs = (run for run in pool.records if run.run.purpose == "sample" and in_ledger_order(run) > start)
            found[side] = [(case, one.errored) for run in runs for case, own in run.results.items() for one in own]
        return found

    @property
    def sample_calls(self) -> dict[SideName, int]:
        return {side: len(calls) for side, calls in self.sample_errors.items()}

    @cached_property
    def given_up(self) -> dict[SideName, set[str]]:
        """The cases whose samples keep ending in errors."""
        return {
            side: {case for (case, failed), count in Counter(calls).items() if failed and count >= _MOST_SAMPLE_ERRORS}
            for side, calls in self.sample_errors.items()
        }


class Timeline:
    """A candidate and what it is compared with, under one side's version of the suite."""

    def __init__(self, suite: SuiteInput, reference: SideRuns, scope: Scope, health: float, stage: str) -> None:
        self.scope, self.health, self.stage = scope, health, stage
        every = *suite.candidate.records, *reference.records, *suite.earlier, *suite.earlier_on_baseline
        self.lineage = Lineage(every, suite.called)
        self.ours, self.theirs = records_of_sides(suite, reference, self.lineage, health, stage)

    def _served_judges(self, records: Records) -> dict[str, tuple[str, ...]]:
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
        suite = self.scope.suite
        own = (record for record in self.ours if suite.required and record.suite.hash == suite.hash)
        results = (item for record in own for item in record.results.items())
        return {case for case, samples in results if any(Unscored.SKIPPED in one.scores.values() for one in samples)}

    def pool(self, records: Records, judged_like: Records = (), *, is_candidate: bool = True) -> Pool:
        binding, judges = self.scope.checks_behind("error_rate"), self._served_judges(judged_like)
        empty = Pool(self.scope.suite, self.lineage, binding, self.health, judges, self._held_back, is_candidate)
        return reduce(Pool.with_record, records, empty)

    @cached_property
    def every_result(self) -> Pool:
        """The candidate's, whichever judge model served them."""
        last = self.last.candidate
        return self.pool(last.records) if last.judges and len(last.records) > 1 else last

    @cached_property
    def looks(self) -> list[Look]:
        """One after each record, from the candidate's first on. A block at any of them stands."""
        ours, theirs = set(self.ours), set(self.theirs)
        looks, candidate, baseline, sampled = list[Look](), self.pool([]), self.pool([], is_candidate=False), False
        for record in sorted(dict.fromkeys((*self.ours, *self.theirs)), key=in_ledger_order):
            run, is_sample = record.run, record.run.purpose == "sample"
            about = run.created[:10], is_sample, run.follow_up, record in ours and not is_sample
            if record in ours:
                so_far = (*candidate.records, record)
                if self._served_judges(so_far) != candidate.judges:
                    candidate = self.pool(candidate.records, so_far)
                    baseline = self.pool(baseline.records, so_far, is_candidate=False)
                # A run that `gate --run` made is the first round of its sampling.
                sampled |= is_sample or (run.for_gate and (not candidate.records or self.stage == "release"))
                if self.stage == "release" and candidate.records and run.purpose == "measure" and not run.for_gate:
                    # A scheduled run that fails by itself stops a release, however good the runs before it were.
                    looks.append(Look(self.pool([record], so_far), baseline, *about))
                candidate = candidate.with_record(record)
            if record in theirs:
                baseline = baseline.with_record(record)
            if candidate.records:
                looks.append(Look(candidate, baseline, *about, sampled))
        return looks or [Look(candidate, baseline)]

    @property
    def last(self) -> Look:
        return self.looks[-1]
