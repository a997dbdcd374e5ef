"""Which records speak for each side (laws 5 and 6). One system can be run by many commits, branches and machines."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from evreg.gating.inputs import SideRuns, SuiteInput
from evreg.gating.pooling import WINDOW, Lineage
from evreg.gating.renames import grading
from evreg.gating.selection import is_healthy
from evreg.models.facts import Measured

Records = Sequence[Measured]


def in_ledger_order(record: Measured) -> tuple[int, str]:
    return record.position, record.run.created


def is_failed_sample(record: Measured, health: float) -> bool:
    """The answers that got through say nothing for a system that fails so often."""
    run, errors = record.run, (sample.errored for samples in record.results.values() for sample in samples)
    return run.purpose == "sample" and not run.follow_up and not is_healthy(run, health) and sum(errors) > 2


def _of_own_suite(side: SideRuns, records: Records) -> Records:
    return [record for record in records if side.suite and record.suite.hash == side.suite.hash]


def is_measured_by_ci(side: SideRuns, records: Records) -> bool:
    return any(record.run.is_from_ci and record.run.purpose != "sample" for record in _of_own_suite(side, records))


def _on_cases(records: Records, keeps: Callable[[Measured, str], bool]) -> Iterator[Measured]:
    for record in records:
        if results := {case: samples for case, samples in record.results.items() if keeps(record, case)}:
            yield replace(record, results=results)


def _graded(record: Measured, case: str) -> set[tuple[str, ...]]:
    asked = record.suite.cases[case]
    return {(case, asked.stimulus_hash, asked.key_hash, grading(record.suite, check)) for check in asked.metrics}


def _beyond(known: Records, others: Records) -> Iterator[Measured]:
    """The `others`, on the cases and checks that no run among the `known` records has."""
    runs = (record for record in known if record.run.purpose != "sample")
    graded = {way for record in runs for case in record.results for way in _graded(record, case)}
    return _on_cases(others, lambda record, case: not _graded(record, case) <= graded)


def _preferring_ci(records: Records) -> Records:
    """Other machines' results count only for the cases and checks that CI has not run."""
    by_ci, others = ([record for record in records if record.run.is_from_ci == kind] for kind in (True, False))
    if not (others and any(record.run.purpose != "sample" for record in by_ci)):
        return records
    return sorted([*by_ci, *_beyond(by_ci, others)], key=in_ledger_order)


def _without_repeats(records: Records, health: float, is_late: Callable[[Measured], bool]) -> Records:
    """Without the late runs that only repeat a healthy one, and without their retries and re-scores."""
    seen, dropped = set(), set()
    for record in sorted(records, key=in_ledger_order):
        run, kind = record.run, (record.suite.hash, record.run.environment)
        if run.parent in dropped or (run.purpose == "measure" and kind in seen and is_late(record)):
            dropped.add(record.id)
        elif run.purpose == "measure" and is_healthy(run, health):
            seen.add(kind)
    return [record for record in records if record.id not in dropped]


def _of_reference(side: SideRuns, candidate: SideRuns) -> Records:
    """Another branch that merely runs the same inputs again says nothing about this side."""
    if (side.commit, side.system) == (candidate.commit, candidate.system):
        return side.records  # a commit cannot do worse than itself
    first = [record.run for record in (*side.records[:1], *_of_own_suite(side, side.records)[:1])]
    branches = {*side.branches, *(run.branch for run in first if run.branch)}
    commits = {side.commit, *side.ancestors, *(run.commit for run in first)}
    own: dict[str | None, Measured] = {}
    for record in side.records:
        run = record.run
        completes = run.purpose == "rescore" or (run.purpose == "retry" and run.parent in own)
        if run.commit in commits or run.branch in branches or completes:
            own[record.id] = record
    found = list(own.values())
    others = [record for record in found if record.run.commit != candidate.commit]
    if side.commit == candidate.commit or len(others) in (0, len(found)):
        return found
    # Where only the candidate has run this side's inputs, that run is this side's too.
    shared = _of_own_suite(side, [record for record in found if record.run.commit == candidate.commit])
    return sorted([*others, *_beyond(others, shared)], key=in_ledger_order)


def _of_unchanged_system(suite: SuiteInput, health: float, lineage: Lineage) -> Records:
    """The candidate's own runs, and the baseline's first healthy one where it has none: not the later ones."""
    candidate, baseline = suite.candidate, suite.baseline
    is_edited = (candidate.suite and candidate.suite.hash) != (baseline.suite and baseline.suite.hash)
    of_edit = _of_own_suite(candidate, candidate.records) if is_edited else ()
    own = [record for record in candidate.records if record.run.commit == candidate.commit or record in of_edit]
    theirs = _preferring_ci(_of_reference(baseline, candidate))
    runs = [record for record in theirs if record.run.purpose in ("measure", "retry")]
    if not (runs := [*_of_own_suite(baseline, runs)] or runs):
        return own
    first = next((record for record in runs if is_healthy(record.run, health)), runs[-1])
    lent = [record for record in theirs if lineage.root(record.id) == lineage.root(first.id) and record not in own]
    answered = {case for record in own if record.run.purpose != "sample" for case in record.results}
    return [*_on_cases(lent, lambda _, case: case not in answered), *own]


def _scores_by_call(record: Measured, case: str, lineage: Lineage) -> Iterator[tuple[object, ...]]:
    for repeat, sample in enumerate(record.results[case]):
        yield record.suite.hash, case, lineage.call(record, repeat, sample), frozenset(sample.scores.items())


def _measures(record: Measured) -> tuple[object, ...]:
    """Only the source hash tells two versions of a case's context apart."""
    return record.run.system_hash, record.run.source_hash, record.suite.hash


def _inherited(own: Records, earlier: Records, lineage: Lineage) -> Iterator[Measured]:
    """An earlier commit's results, on the cases where this one replays its replies and scores the same."""
    known = {record.id for record in own}
    if not (earlier := [record for record in earlier if record.run.status == "complete" and record.id not in known]):
        return iter(())
    ours = {item for record in own for case in record.results for item in _scores_by_call(record, case, lineage)}
    alike = {
        (_measures(record), case)
        for record in earlier
        for case in record.results
        if ours.issuperset(_scores_by_call(record, case, lineage))
    }
    return _on_cases(earlier, lambda record, case: (_measures(record), case) in alike)


def records_of_sides(
    suite: SuiteInput, reference: SideRuns, lineage: Lineage, health: float, stage: str
) -> tuple[Records, Records]:
    """The candidate's and the reference's, each in ledger order."""
    candidate, baseline = suite.candidate, suite.baseline
    ours, theirs = candidate.records, _of_reference(reference, candidate)
    if candidate.system != baseline.system:
        # A change that goes back to an old system does not answer for the scheduled runs of that time.
        ours = _without_repeats(ours, health, lambda one: stage == "merge" and one.run.commit in candidate.merged)
        ours = [*ours, *_inherited(ours, suite.earlier, lineage)]
    elif candidate.commit != baseline.commit and stage == "merge":
        ours = _of_unchanged_system(suite, health, lineage) or ours
    if reference is baseline:
        theirs = [*theirs, *_inherited(theirs, suite.earlier_on_baseline, lineage)]
    if is_measured_by_ci(candidate, ours):
        if is_measured_by_ci(reference, theirs):
            # A laptop's run could add only cases that the reference no longer has, and CI does not build on it.
            theirs = [record for record in theirs if record.run.is_from_ci or record.run.purpose != "measure"]
        ours, theirs = _preferring_ci(ours), _preferring_ci(theirs)
    if ours and candidate.system != reference.system:
        end = max(lineage.times[record.id] for record in ours) + WINDOW  # the provider may have moved since
        theirs = _without_repeats(theirs, health, lambda record: lineage.times[record.id] > end)
    ours, theirs = ([run for run in side if not is_failed_sample(run, health)] for side in (ours, theirs))
    return sorted(ours, key=in_ledger_order), sorted(theirs, key=in_ledger_order)
