"""A side's results under one suite's cases and checks, pooled case by case.

A score belongs to a question, an answer key and a way of grading, whatever record or name it is stored under.
Retries, re-scores and reused outputs copy earlier results, so each result is known by the call that made it.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cache, cached_property
from operator import attrgetter

from evreg.gating.readings import Call, Pooled, Result
from evreg.gating.renames import grading
from evreg.gating.selection import is_healthy
from evreg.models.facts import Measured
from evreg.models.metrics import EPSILON
from evreg.models.outcomes import Sample, Unscored
from evreg.models.suite import Case, Suite
from evreg.stats.columns import Columns, has_error, passes

WINDOW = timedelta(hours=24)


class Lineage:
    """Which record each retry, re-score or adopted draft goes back to, and when that was made."""

    def __init__(self, records: Iterable[Measured], called: Mapping[str, str] = {}) -> None:
        runs = {record.id: record.run for record in records}
        self._parents = {name: run.parent for name, run in runs.items() if run.parent}
        created = {**called, **{name: run.created for name, run in runs.items()}}
        self.times = {name: datetime.fromisoformat(time) for name, time in created.items()}

    def root(self, run: str) -> str:
        while run in self._parents:
            run = self._parents[run]
        return run

    def call(self, record: Measured, repeat: int, sample: Sample) -> Call:
        if sample.replays:
            return self.root(sample.replays[0]), sample.replays[1]
        return self.root(record.id), repeat


def _filled_in(old: Result, new: Result) -> Result:
    """Only an error is ever replaced, so grading again cannot change a score."""
    was, now = old.sample, new.sample
    if was.error is not None:
        return old if new.record.run.purpose == "rescore" else new
    kept = {check: score for check, score in was.scores.items() if score is not Unscored.ERROR}
    if now.error is not None or now.scores.keys() <= kept.keys():
        return old
    classes = {**was.classes, **{check: pair for check, pair in now.classes.items() if check not in kept}}
    return old._replace(sample=replace(was, scores=was.scores | now.scores | kept, classes=classes), record=new.record)


def _merged(results: tuple[Result, ...], new: Result) -> tuple[Result, ...]:
    for index, old in enumerate(results):
        if old.call == new.call or old.slot == new.slot:
            return (*results[:index], _filled_in(old, new), *results[index + 1 :])
    return (*results, new)


@dataclass(frozen=True, eq=False, repr=False)
class Pool:
    """`judges` has the served models whose verdicts count, by check. `health` is the limit on a run's errors."""

    suite: Suite
    lineage: Lineage
    binding: Sequence[str] = ()  # the checks whose errors make a run unhealthy
    health: float = 1.0
    judges: Mapping[str, Collection[str]] = field(default_factory=dict)
    held_back: Collection[str] = ()  # the cases on which the other side's required checks kept a judge from scoring
    is_candidate: bool = True  # its scores count even in an unhealthy run, or an error could hide a failure
    records: tuple[Measured, ...] = ()
    results: Pooled = field(default_factory=Pooled)  # every one, in ledger order
    _chosen: dict[tuple[object, ...], Pooled] = field(default_factory=dict, init=False)

    def names_in(self, record: Measured) -> dict[str, str]:
        """Our name for a check -> the record's name for the one that grades alike."""
        theirs = {grading(record.suite, name): name for name in record.suite.instruments}
        found = {}
        for name in self.suite.instruments:
            wanted = grading(self.suite, name)
            same_name = name in record.suite.instruments and grading(record.suite, name) == wanted
            if other := name if same_name else theirs.get(wanted):
                served, counted = record.run.served_judges.get(other), self.judges.get(name)
                if not (served and counted) or set(served) <= set(counted):
                    found[name] = other
        return found

    def _translated(self, sample: Sample, case: Case, names: Mapping[str, str]) -> Sample:
        """As this suite would have graded it. Its own required checks decide which others are held back."""
        scores = {name: sample.scores[names[name]] for name in case.metrics if names.get(name) in sample.scores}
        required = {name: self.suite.instruments[name].pass_at for name in self.suite.required}
        judged = {name for name in scores if self.suite.instruments[name].judge and name not in required}
        if passes(Sample(scores), required):
            unsure = case.id in self.held_back and any(name in required for name in {*case.metrics} - scores.keys())
            void = judged if unsure else ()
            scores = {name: one for name, one in scores.items() if one is not Unscored.SKIPPED and name not in void}
        elif Unscored.ERROR not in (scores.get(name) for name in required):
            scores |= dict.fromkeys(judged, Unscored.SKIPPED)
        if sample.error is not None:
            scores = dict.fromkeys(case.metrics, Unscored.ERROR)
        classes = {name: sample.classes[names[name]] for name in scores if names.get(name) in sample.classes}
        return replace(sample, scores=scores, classes=classes)

    def with_record(self, record: Measured) -> "Pool":
        lineage, results, names = self.lineage, Pooled(self.results), self.names_in(record)
        root, is_as_ours = lineage.root(record.id), self._is_as_ours(record)
        made = lineage.times.get(root) or lineage.times[record.id]
        slots = [(root, repeat) for repeat in range(max(map(len, record.results.values()), default=0))]
        is_copy = any(root in (lineage.root(other.id), *other.run.reused_from) for other in self.records)
        for name, samples in record.results.items():
            if not is_as_ours:
                ours, theirs = self.suite.cases.get(name), record.suite.cases[name]
                if ours is None or ours.stimulus_hash != theirs.stimulus_hash:
                    continue
                graded = names if ours.key_hash == theirs.key_hash else {}
                samples = tuple(self._translated(sample, ours, graded) for sample in samples)
            known = found = results.get(name, ())
            for sample, slot in zip(samples, slots, strict=False):
                call = lineage.call(record, slot[1], sample) if sample.replays else slot
                new = Result(sample, call, slot, record, made if call is slot else lineage.times.get(call[0], made))
                may_be_known = known and (is_copy or sample.replays) and not new.is_extra
                found = _merged(found, new) if may_be_known else (*found, new)
            results[name] = found
        if is_as_ours and not self.records:
            results.columns = Columns(record.results)  # the very same samples, so no copy is needed
        return replace(self, records=(*self.records, record), results=results)

    @cached_property
    def callers(self) -> set[str]:
        """The runs that made the calls behind these results."""
        return {result.call[0] for results in self.results.values() for result in results}

    @cached_property
    def followed(self) -> set[str]:
        return {case for record in self.records if record.run.follow_up for case in record.results}

    @cached_property
    def _unhealthy(self) -> set[str]:
        """The runs with too many errors, unless there is no other."""
        if all(is_healthy(record.run, self.health) for record in self.records):
            return set()
        ordinary = [result for results in self.results.values() for result in results if not result.is_extra]
        sizes = Counter(result.slot[0] for result in ordinary)
        errors = Counter(result.slot[0] for result in ordinary if has_error(result.sample, self.binding))
        return {run for run, count in errors.items() if count > (self.health + EPSILON) * sizes[run]}

    def _counted(self, results: Sequence[Result], checks: Sequence[str]) -> tuple[Result, ...]:
        if self._unhealthy:
            runs = [result.slot[0] for result in results if not result.is_extra]
            left_out = self._unhealthy if {*runs} - self._unhealthy else self._unhealthy - {*runs[-1:]}
            results = [
                result
                for result in results
                if result.slot[0] not in left_out or (self.is_candidate and not has_error(result.sample, checks))
            ]
        # A sample's error is no evidence. A run's stays in the denominator until a later run answers its case.
        results = [result for result in results if not (result.is_extra and has_error(result.sample, checks))]
        if not results:
            return ()
        newest = max(reversed(results), key=attrgetter("time"))
        served = {*newest.record.run.served_models}
        recent = [result for result in results if newest.time - result.time <= WINDOW]
        recent = [one for one in recent if not (own := one.record.run.served_models) or not served or served & {*own}]
        counted: list[Result] = []
        answered_by = None
        for result in reversed(recent):
            if not has_error(result.sample, checks):
                answered_by = answered_by or (not result.is_extra and result.slot[0])
            elif answered_by and answered_by != result.slot[0]:
                continue
            counted.append(result)
        return tuple(reversed(counted))

    @cached_property
    def _is_one_whole_run(self) -> bool:
        return len(self.records) == 1 and self.records[0].run.purpose != "sample" and self._is_as_ours(self.records[0])

    def _is_as_ours(self, record: Measured) -> bool:
        return record.suite.hash == self.suite.hash and len(self.names_in(record)) == len(self.suite.instruments)

    def counted(self, checks: Sequence[str] = (), environment: str | None = None) -> Pooled:
        """For each case that has them: the healthy results with these checks, of the day up to its newest."""
        key = *checks, environment
        if self._is_one_whole_run and environment in (None, self.records[0].run.environment):
            return self.results
        if key not in self._chosen:
            cases, chosen = self.suite.cases, Pooled()
            wanted = cache(lambda metrics: frozenset(checks).intersection(metrics))
            for name, results in self.results.items():
                needed = wanted(cases[name].metrics)
                usable = [
                    result
                    for result in results
                    if needed <= result.sample.scores.keys()
                    and not result.record.run.follow_up
                    and environment in (None, result.record.run.environment)
                ]
                if len(usable) == len(results) == 1 and not usable[0].is_extra:
                    chosen[name] = results
                elif usable and (found := self._counted(usable, checks)):
                    chosen[name] = found
            self._chosen[key] = chosen
        return self._chosen[key]

    def follow_ups(self, case: str, checks: Sequence[str]) -> list[Result]:
        """The scored results that were asked for because of how the case looked, of the same day as the others."""
        counted, needed = self.counted(checks).get(case), {*checks} & {*self.suite.cases[case].metrics}
        since = max(result.time for result in counted) - WINDOW if counted else datetime.max.replace(tzinfo=UTC)
        return [
            result
            for result in self.results.get(case, ())
            if result.record.run.follow_up
            and result.time >= since
            and needed <= result.sample.scores.keys()
            and not has_error(result.sample, checks)
        ]

    def errors(self, cases: Iterable[str], checks: Sequence[str]) -> dict[str, Result]:
        """For each of these cases that has one, a counted result that is an error."""
        counted, errored = self.counted(checks), filter(self._errored.__contains__, cases)
        failed = ((case, result) for case in errored for result in counted.get(case, ()))
        return {case: result for case, result in failed if has_error(result.sample, checks)}

    @cached_property
    def _errored(self) -> set[str]:
        return {case for case, results in self.results.items() for result in results if result.sample.errored}

    @cached_property
    def has_doubtful_repeats(self) -> bool:
        """Whether a case has several results, of which one is an error or uncertain."""
        repeated = (result.sample for results in self.results.values() if len(results) > 1 for result in results)
        return any(sample.errored or Unscored.UNCERTAIN in sample.scores.values() for sample in repeated)

    def error_count(self, cases: Iterable[str], checks: Sequence[str]) -> float:
        """A case counts by the share of its results that are errors."""
        repeats = (self.counted(checks)[case] for case in self.errors(cases, checks))
        return sum(sum(has_error(result.sample, checks) for result in found) / len(found) for found in repeats)

    def lacking(self, cases: Iterable[str], checks: Sequence[str]) -> list[str]:
        counted = self.counted(checks)
        return [] if len(counted) == len(self.suite.cases) else [case for case in cases if case not in counted]
