"""Scored live traffic against a recorded run. The requests differ, so nothing is paired."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from evreg.features.drift.findings import DriftedSuite, Examination, Shift, allowed, evaluate_limits, is_breached
from evreg.gating.context import Evaluation, SuiteContext
from evreg.gating.requirements import Requirement, max_error_rate, requirements_of
from evreg.gating.selection import is_healthy
from evreg.models.facts import Measured
from evreg.models.metrics import EPSILON
from evreg.models.outcomes import Results
from evreg.models.suite import Suite
from evreg.models.verdict import Movement, Reason
from evreg.stats.columns import column
from evreg.stats.means import clustered, mean
from evreg.stats.shifts import p_other_higher, unpaired_interval

# Without pairs, a small sample can hide a large drop behind a large p-value.
_TOO_LARGE_TO_IGNORE = 0.15
NO_OUTPUTS = "the baseline's outputs, which show whether it needs a key, are missing; --check vouches for it"


@dataclass(frozen=True)
class ScoredTraffic:
    """`suite` has one case for each record, and only the checks that were put to them."""

    suite: Suite
    results: Results
    served_models: Collection[str]
    served_judges: Mapping[str, Collection[str]]
    not_scored: Mapping[str, str]


def _shift(run: Measured, limit: Requirement, traffic: ScoredTraffic, live: Sequence[str]) -> Shift | None:
    recorded, scored = (column(limit.metric, results, {}) for results in (run.results, traffic.results))
    before = clustered(
        (run.suite.cluster_of(run.suite.cases[case]), cell.value or 0.0)
        for case in limit.cases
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
    elif (new - old) * limit.worse > allowed(limit, old) + _TOO_LARGE_TO_IGNORE:
        quiet = "it is too large to ignore"
    told = f"({sum(map(len, before)):,} cases, {len(after):,} records, unpaired)"
    return Shift(movement, is_breached(limit, old, new), told, quiet=quiet)


def _error_reasons(context: SuiteContext, traffic: ScoredTraffic) -> Iterator[Reason]:
    limit = max_error_rate(list(context.scope.policies.values()))
    samples = [sample for (sample,) in traffic.results.values()]
    answered = {record: (sample,) for record, (sample,) in traffic.results.items() if sample.error is None}
    if samples and (rate := 1 - len(answered) / len(samples)) > limit + EPSILON:
        message = f"{rate:.1%} of the records are errors, above the max_error_rate of {limit:.1%}"
        yield context.reason("error_rate", "errors", message)
    for check in traffic.suite.instruments:
        cells = column(check, answered, {})
        failed = [record for record, cell in cells.items() if cell.errored]
        if len(failed) > limit * len(cells) + EPSILON:
            message = (
                f"{check} could not score {len(failed):,} of {len(cells):,} records, first on line {failed[0]}; "
                "log what it reads, or choose other checks with --check"
            )
            yield context.reason("errors", check, message)


def _broken(context: SuiteContext, traffic: ScoredTraffic) -> list[str]:
    recorded = context.suite.candidate.records[-1].run.served_judges
    return [check for check, live in traffic.served_judges.items() if {*live} - {*(recorded.get(check) or live)}]


def _doubts(context: SuiteContext, traffic: ScoredTraffic) -> Iterator[Reason]:
    run = context.suite.candidate.records[-1].run
    if not is_healthy(run, max_error_rate(list(context.scope.policies.values()))):
        message = f"the baseline has no healthy run: {run.ruled_error_rate:.1%} of its cases errored"
        yield context.reason("unhealthy_baseline", "health", message, command="evreg run --retry-errors")
    if run.served_models and (others := sorted({*traffic.served_models} - {*run.served_models, run.model.id})):
        message = f"traffic was served by {'+'.join(others)}, and the baseline by {'+'.join(run.served_models)}"
        yield context.reason("model_changed", "served model", message)
    for check in _broken(context, traffic):
        yield context.reason("series_break", check, f"{check} cannot be compared: its served judge changed")
    for check in (check for check, why in traffic.not_scored.items() if why == NO_OUTPUTS):
        yield context.reason("unknown_values", check, f"{check} was not used: {NO_OUTPUTS}")


def examine_traffic(context: SuiteContext, traffic: ScoredTraffic) -> Examination:
    """The context's candidate is the run that a card would cite. Its rules select from the records as from cases."""
    run, checks = context.suite.candidate.records[-1], traffic.suite.instruments.keys() - _broken(context, traffic)
    of_traffic = requirements_of(replace(context.scope, suite=traffic.suite), context.gate.stage)
    live = {(item.policy, item.subject): item.cases for item in of_traffic}

    def test(limit: Requirement) -> Shift | None:
        records = live.get((limit.policy, limit.subject), ())
        return _shift(run, limit, traffic, records) if limit.metric in checks else None

    evaluations = list(evaluate_limits(context, test))
    compared = {item.row.metric for item in evaluations if item.row}
    unmatched = {check: "no record could be compared" for check in traffic.suite.instruments if check not in compared}
    not_scored = {**traffic.not_scored, **unmatched}
    summary = DriftedSuite(suite=context.suite.name, baseline_run=run.id, runs=[run.id], not_scored=not_scored)
    return summary, [*evaluations, Evaluation(reasons=[*_error_reasons(context, traffic), *_doubts(context, traffic)])]
