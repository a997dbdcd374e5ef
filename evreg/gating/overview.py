"""A suite's metrics, slices and changed cases, whatever the rules make of them."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from evreg.gating.context import SuiteContext
from evreg.gating.decision import Findings
from evreg.gating.evidence import Change
from evreg.gating.inputs import GateInput, SuiteInput
from evreg.gating.readings import Assume
from evreg.gating.requirements import Requirement
from evreg.gating.selection import chains, counted
from evreg.models.facts import Measured
from evreg.models.metrics import EPSILON, LATENCY
from evreg.models.policy import default_rule
from evreg.models.suite import Suite
from evreg.models.verdict import CaseChange, Movement, RuleResult, SuiteResult
from evreg.stats.columns import clears, metric_names
from evreg.stats.paired import pair_up
from evreg.stats.summary import reported_slices, summarise_column

_RESAMPLES = 200
_MOST_SLICES = 200
_CHANGE_FIELDS = set(CaseChange.model_fields)  # shared, since pydantic's set for each would be most of a change's size


def shown_run(records: Sequence[Measured], suites: Sequence[Suite | None], health: float) -> Measured | None:
    """The run that people are pointed to: the first healthy one of the first suite that has one, as last retried."""
    runs = [record for record in records if record.run.purpose != "sample"]
    of_each = ([run for run in runs if run.suite.hash == suite.hash] for suite in suites if suite)
    stored = [record.stored for record in next(filter(None, of_each), runs)]
    # A card cites a commit's own run, so a re-score is shown only where there is no such run.
    chain = counted(chains(stored) or chains(stored, ("rescore", "suite_from", "retry")), health)
    return next((record for record in runs if chain and record.id == chain.last.id), None)


def _seen(context: SuiteContext, metric: str) -> Change:
    """On every case, whether or not rules apply to it."""
    scope, behind = context.scope, context.scope.checks_behind(metric)
    rule = default_rule("pass_rate").model_copy(update={"metric": metric})
    every = Requirement("comparison", scope, tuple(scope.suite.cases), context.comparable(behind) or behind, rule)
    return Change(every, context.look, Assume.RECORDED, every.checks)


def _changed_cases(context: SuiteContext) -> Iterator[CaseChange]:
    """Those that got worse, and the failing ones that the baseline's rules did not reach."""
    theirs, scope = context.suite.baseline.suite, context.scope
    for check, instrument in scope.suite.instruments.items():
        seen = _seen(context, check)
        for name, new in seen.after.items():
            if (old := seen.before.get(name)) == new or name not in scope.cases:
                continue
            is_new = old is None and not (theirs and name in theirs.cases and theirs.cases[name].is_ruled(scope.today))
            value, was = new.value or 0.0, old.value if old and not (old.errored or old.uncertain) else None
            if (is_new and not clears(min(new.points), instrument.pass_at)) or value < (was or 0.0) - EPSILON:
                yield CaseChange.model_construct(
                    _CHANGE_FIELDS, id=name, metric=check, baseline=was, candidate=value, group=scope.cases[name].group
                )


def _worst_first(change: CaseChange) -> tuple[bool, float, str]:
    return change.group != "safety", change.candidate - (change.baseline or 0), change.id


def _movement(context: SuiteContext, seen: Change, cases: Collection[str]) -> Movement | None:
    suite, agreement = context.scope.suite, context.agreement(seen.metric)
    if (paired := pair_up(seen.metric, seen.before, seen.after, cases, suite, resamples=_RESAMPLES)).ids:
        return paired.movement().but(agreement=agreement)
    if not (cells := {case: seen.after[case] for case in cases if case in seen.after}):
        return None
    alone = summarise_column(seen.metric, cells, suite)
    counts = alone.model_dump(include={"n", "errors", "uncertain"})
    return Movement(candidate=alone.value, agreement=agreement, **counts)


def _figures(context: SuiteContext, rows: Sequence[RuleResult]) -> dict[str, Any]:
    """`rows` spare working a percentile out twice."""
    suite, compared = context.scope.suite, (row for row in rows if row.kind == "comparison" and row.n)
    whole = (row for row in compared if row.suite == context.label and not (row.slice or row.against))
    timed = {row.metric: row for row in whole if row.metric in LATENCY}
    parts = reported_slices(suite, _MOST_SLICES)
    metrics, slices = dict[str, Movement](), {name: dict[str, Movement]() for name in parts}
    for metric in metric_names(suite.instruments, context.look.candidate.records[0].results):
        seen, cases = _seen(context, metric), context.scope.cases or suite.cases
        if moved := timed[metric].movement() if metric in timed else _movement(context, seen, cases):
            metrics[metric] = moved
        for name, ids in parts.items() if metric in (*suite.instruments, "pass_rate") else ():
            if moved := _movement(context, seen, ids):
                slices[name][metric] = moved
    return {"metrics": metrics, "slices": slices}


def _overview(suite: SuiteInput, found: Findings, figures: bool) -> SuiteResult:
    context = found.measured.get(suite.label)
    records = context.look.baseline.records if context else suite.baseline.records
    health = context.timeline().health if context else 1.0
    theirs = shown_run(records, [suite.candidate.suite, suite.baseline.suite], health)
    result = SuiteResult(suite=suite.name, holdout=suite.holdout, baseline_run=theirs.id if theirs else None)
    if context is None:
        return result
    scope, ours = context.scope, shown_run(context.look.candidate.records, [context.scope.suite], health)
    changes = sorted(_changed_cases(context), key=_worst_first)
    unruled = scope.suite.cases.keys() - scope.cases.keys()
    return result.but(
        candidate_run=ours and ours.id,
        regressed=[change for change in changes if change.baseline is not None],
        new_failures=[change for change in changes if change.baseline is None],
        known_failures=sorted(name for name in unruled if scope.suite.cases[name].is_excused(scope.today)),
        samples={side: calls for side, calls in context.look.sample_calls.items() if calls},
        **(_figures(context, found.rows) if figures else {}),
    )


def overviews(gate: GateInput, found: Findings, *, figures: bool = True) -> list[SuiteResult]:
    """Without `figures`, the metrics and slices are left out, which is quicker."""
    return [_overview(suite, found, figures) for suite in gate.suites]
