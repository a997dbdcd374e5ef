"""Scored live traffic against a recorded run. The requests differ, so nothing is paired."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean

from evreg.features.drift.findings import Examination, Limit, Shift, limits, whole_suite_movements
from evreg.features.drift.result import DriftedSuite
from evreg.gating.rules import Reach, max_error_rate
from evreg.gating.trial import Trial
from evreg.models.metrics import EPSILON
from evreg.models.outcomes import Results
from evreg.models.suite import Suite
from evreg.models.verdict import Movement, Reason
from evreg.stats.columns import column
from evreg.stats.means import clustered, mean
from evreg.stats.shifts import p_other_higher, unpaired_interval

METHOD = (
    "This comparison is unpaired: the traffic and the suite hold different requests, so a difference may come "
    "from what users ask as well as from the system."
)
# Without pairs, a small sample can hide a large drop behind a large p-value.
_TOO_LARGE_TO_IGNORE = 0.15


@dataclass(frozen=True)
class ScoredTraffic:
    """`suite` has one case for each record, and only the checks that were put to them."""

    suite: Suite
    results: Results
    served_models: Collection[str]
    served_judges: Mapping[str, Collection[str]]
    not_scored: Mapping[str, str]
    unverified: Collection[str] = ()  # the checks among those that may well have needed no key


def _shift(
    trial: Trial, limit: Limit, label: str, ids: list[str], traffic: ScoredTraffic, live: list[str]
) -> Shift | None:
    recorded, scored = trial.readings.column(limit.metric), column(limit.metric, traffic.results, {})
    before = clustered(
        (trial.suite.cluster_of(trial.suite.cases[case]), cell.value or 0.0)
        for case in ids
        if (cell := recorded.get(case)) and not cell.errored
    )
    cells = [scored[record] for record in live if record in scored]
    after = [cell.value or 0.0 for cell in cells if not cell.errored]
    if not before or not after:
        return None
    old, new = mean(before), fmean(after)
    movement = Movement(
        baseline=old,
        candidate=new,
        delta=new - old,
        n=len(after),
        interval=unpaired_interval(before, after),
        p_worse=p_other_higher(before, after, limit.worse),
        errors=len(cells) - len(after),
        uncertain=sum(cell.uncertain for cell in cells),
    )
    quiet = ""
    if len({value for cluster in before for value in cluster}) == 1:
        quiet = "every case of the suite scored alike"
    elif (new - old) * limit.worse > limit.allowed(old) + _TOO_LARGE_TO_IGNORE:
        quiet = "it is too large to ignore"
    told = f"({sum(map(len, before)):,} cases, {len(after):,} records, unpaired)"
    return Shift(trial, limit, label, movement, limit.is_breached(old, new), told, quiet=quiet)


def _shifts(trial: Trial, traffic: ScoredTraffic, checks: Collection[str]) -> Iterator[Shift]:
    reach = Reach(traffic.suite, None, trial.facts.now.date())
    for limit in limits(trial):
        if limit.metric in checks:
            live = reach.slices(limit.bound)
            for label, ids in trial.reach.slices(limit.bound).items():
                if shift := _shift(trial, limit, label, ids, traffic, live.get(label, [])):
                    yield shift


def _error_reasons(trial: Trial, traffic: ScoredTraffic) -> Iterator[Reason]:
    limit, samples = max_error_rate(trial.policies), [sample for (sample,) in traffic.results.values()]
    answered = {record: (sample,) for record, (sample,) in traffic.results.items() if sample.error is None}
    if samples and (rate := 1 - len(answered) / len(samples)) > limit + EPSILON:
        message = f"{rate:.1%} of the records are errors, above the max_error_rate of {limit:.1%}"
        yield trial.reason("error_rate", "block", "errors", message)
    for check in traffic.suite.instruments:
        cells = column(check, answered, {})
        failed = [record for record, cell in cells.items() if cell.errored]
        if len(failed) > limit * len(cells) + EPSILON:
            message = (
                f"{check} could not score {len(failed):,} of {len(cells):,} records, first on line {failed[0]}; "
                "log what it reads, or choose other checks with --check"
            )
            yield trial.reason("errors", "refused", check, message)


def _broken(trial: Trial, traffic: ScoredTraffic) -> list[str]:
    recorded = trial.candidate.run.served_judges
    return [check for check, live in traffic.served_judges.items() if {*live} - {*(recorded.get(check) or live)}]


def _doubts(trial: Trial, traffic: ScoredTraffic) -> Iterator[Reason]:
    run = trial.candidate.run
    if run.ruled_error_rate > max_error_rate(trial.policies) + EPSILON:
        message = f"the baseline has no healthy run: {run.ruled_error_rate:.1%} of its cases errored"
        yield trial.reason("unhealthy_baseline", "review", "health", message, command="evreg run --retry-errors")
    if run.served_models and (others := sorted({*traffic.served_models} - {*run.served_models, run.model.id})):
        message = f"traffic was served by {'+'.join(others)}, and the baseline by {'+'.join(run.served_models)}"
        yield trial.reason("model_changed", "review", "served model", message)
    for check in _broken(trial, traffic):
        yield trial.reason("series_break", "refused", check, f"{check} cannot be compared: its served judge changed")
    for check in traffic.unverified:
        yield trial.reason("unknown_values", "review", check, f"{check} was not used: {traffic.not_scored[check]}")


def examine_traffic(trial: Trial, traffic: ScoredTraffic) -> Examination:
    """The trial's candidate is the run that the gate counts."""
    shifts = list(_shifts(trial, traffic, traffic.suite.instruments.keys() - _broken(trial, traffic)))
    compared = {shift.limit.metric for shift in shifts}
    unmatched = {check: "no record could be compared" for check in traffic.suite.instruments if check not in compared}
    summary = DriftedSuite(
        suite=trial.suite.name,
        baseline_run=trial.candidate.id,
        runs=[trial.candidate.id],
        metrics=whole_suite_movements(shifts),
        not_scored={**traffic.not_scored, **unmatched},
    )
    return Examination(summary, shifts, [*_error_reasons(trial, traffic), *_doubts(trial, traffic)])
