"""A suite's metrics, slices and changed cases, whatever the rules make of them."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from evreg.gating.context import SuiteContext
from evreg.gating.evidence import Change
from evreg.gating.inputs import SuiteInput
from evreg.gating.pairing import pair_up
from evreg.gating.readings import Assume
from evreg.gating.requirements import Requirement
from evreg.models.facts import Measured
from evreg.models.metrics import EPSILON, LATENCY
from evreg.models.policy import default_rule
from evreg.models.suite import Suite
from evreg.models.verdict import CaseChange, Movement, RuleResult, SuiteResult
from evreg.stats.columns import clears, metric_names
from evreg.stats.summary import reported_slices, summarise_column

_RESAMPLES = 200
_MOST_SLICES = 200


def shown_run(records: Sequence[Measured], suites: Sequence[Suite | None], health: float) -> Measured | None:
    """The run that people are pointed to: the first healthy one of the first suite that has one, as last retried."""
    runs = [record for record in records if record.run.purpose != "sample"]
    of_each = ([run for run in runs if run.suite.hash == suite.hash] for suite in suites if suite)
    runs = next(filter(None, of_each), runs)
    measures: dict[str | None, Measured] = {}
    for record in runs:
        if record.run.purpose == "measure" or (record.run.purpose == "retry" and record.run.parent in measures):
            measures[record.id] = record
    runs = list(measures.values()) or runs  # a card cites a commit's own run, and never a re-score
    if not runs:
        return None
    shown = next((record for record in runs if record.run.ruled_error_rate <= health), runs[-1])
    for record in runs:
        if record.run.purpose == "retry" and record.run.parent == shown.id:
            shown = record
    return shown


class _Overview:
    def __init__(self, context: SuiteContext) -> None:
        self.context, self.scope, self.suite = context, context.scope, context.scope.suite
        self.look, self._seen = context.timeline().last, dict[str, Change]()

    def seen(self, metric: str) -> Change:
        if metric not in self._seen:
            behind = self.scope.checks_behind(metric)
            rule = default_rule("pass_rate").model_copy(update={"metric": metric})
            every = Requirement("comparison", self.scope, self.ids, self.context.comparable(behind) or behind, rule)
            self._seen[metric] = Change(every, self.look, Assume.RECORDED, every.checks)
        return self._seen[metric]

    @cached_property
    def ids(self) -> tuple[str, ...]:
        return tuple(self.suite.cases)

    def movements(self, metrics: Sequence[str], cases: Sequence[str]) -> Iterator[tuple[str, Movement]]:
        for metric in metrics:
            seen, agreement = self.seen(metric), self.context.agreement(metric)
            paired = pair_up(metric, seen.before, seen.after, cases, self.suite, resamples=_RESAMPLES)
            if paired.pairs:
                yield metric, paired.movement().model_copy(update={"agreement": agreement})
            elif cells := {case: seen.after[case] for case in cases if case in seen.after}:
                alone = summarise_column(metric, cells, self.suite)
                counts = alone.model_dump(include={"n", "errors", "uncertain"})
                yield metric, Movement(candidate=alone.value, agreement=agreement, **counts)

    def changed_cases(self) -> Iterator[CaseChange]:
        """Those that got worse, and the failing ones that the baseline's rules did not reach."""
        theirs, today = self.context.suite.baseline.suite, self.scope.today
        for check, instrument in self.suite.instruments.items():
            before = self.seen(check).before
            for name, new in self.seen(check).after.items():
                if (old := before.get(name)) == new or name not in self.scope.cases:
                    continue
                is_new = old is None and not (theirs and name in theirs.cases and theirs.cases[name].is_ruled(today))
                value, was = new.value or 0.0, old.value if old and not (old.errored or old.uncertain) else None
                if (is_new and not clears(min(new.points), instrument.pass_at)) or value < (was or 0.0) - EPSILON:
                    yield CaseChange(
                        id=name, metric=check, baseline=was, candidate=value, group=self.suite.cases[name].group
                    )


def overview(suite: SuiteInput, context: SuiteContext | None, rows: Sequence[RuleResult]) -> SuiteResult:
    """`context` is None for a suite that the candidate has not run. `rows` spare working a percentile out twice."""
    look, health = (context.timeline().last, context.timeline().health) if context else (None, 1.0)
    theirs = shown_run(
        look.baseline.records if look else suite.baseline.records, [suite.candidate.suite, suite.baseline.suite], health
    )
    result = SuiteResult(suite=suite.name, holdout=suite.holdout, baseline_run=theirs.id if theirs else None)
    if not (context and look):
        return result
    found, scope = _Overview(context), context.scope
    whole = (
        row for row in rows if (row.suite, row.kind, row.slice, row.against) == (suite.label, "comparison", "", "")
    )
    timed = {row.metric: row.movement() for row in whole if row.n and row.metric in LATENCY}
    names = metric_names(scope.suite.instruments, look.candidate.records[0].results)
    metrics = (
        dict(found.movements([name for name in names if name not in timed], tuple(scope.cases) or found.ids)) | timed
    )
    slices = list(reported_slices(scope.suite).items())[:_MOST_SLICES]
    changes = sorted(found.changed_cases(), key=lambda c: (c.group != "safety", c.candidate - (c.baseline or 0), c.id))
    ours = shown_run(look.candidate.records, [scope.suite], health)
    figures = {
        "candidate_run": ours and ours.id,
        "metrics": {name: metrics[name] for name in names if name in metrics},
        "slices": {name: dict(found.movements((*scope.suite.instruments, "pass_rate"), ids)) for name, ids in slices},
        "regressed": [change for change in changes if change.baseline is not None],
        "new_failures": [change for change in changes if change.baseline is None],
        "known_failures": sorted(
            name
            for name in scope.suite.cases.keys() - scope.cases.keys()
            if scope.suite.cases[name].is_excused(scope.today)
        ),
        "samples": {side: calls for side, calls in look.sample_calls.items() if calls},
    }
    return result.model_copy(update=figures)
