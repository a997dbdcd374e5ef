"""A suite's metrics, slices and changed cases, whatever the rules make of them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from evreg.gating.context import SuiteContext
from evreg.gating.evidence import Change
from evreg.gating.pairing import pair_up
from evreg.gating.readings import Assume
from evreg.gating.requirements import Requirement
from evreg.models.facts import Measured
from evreg.models.metrics import EPSILON, higher_is_better
from evreg.models.policy import default_rule
from evreg.models.verdict import CaseChange, Movement, SuiteResult
from evreg.stats.columns import clears, metric_names
from evreg.stats.summary import reported_slices, summarise_column

_RESAMPLES = 200
_MOST_SLICES = 200


def shown_run(records: Sequence[Measured], suite_hash: str, health: float) -> Measured | None:
    """The run that people are pointed to: the first healthy one of this very suite, as its retries left it."""
    runs = [record for record in records if record.run.purpose != "sample"]
    runs = [record for record in runs if record.suite.hash == suite_hash] or runs
    shown = next(
        (record for record in runs if record.run.ruled_error_rate <= health + EPSILON), runs[-1] if runs else None
    )
    for record in runs:
        if shown and record.run.purpose == "retry" and record.run.parent == shown.id:
            shown = record
    return shown


def overview(context: SuiteContext, ruled: Mapping[str, Movement]) -> SuiteResult:
    """`ruled` holds the whole-suite movements that rules have already worked out."""
    scope, suite, timeline = context.scope, context.scope.suite, context.timeline()
    look, ids = timeline.last, tuple(scope.cases or suite.cases)

    @cache
    def seen(metric: str) -> Change:
        checks = context.comparable(scope.checks_behind(metric)) or scope.checks_behind(metric)
        rule = default_rule("pass_rate").model_copy(update={"metric": metric})
        worse = -1 if higher_is_better(metric) else 1
        return Change(
            Requirement("comparison", scope, tuple(suite.cases), checks, rule, worse=worse),
            look,
            Assume.RECORDED,
            checks,
        )

    def movement(metric: str, cases: Sequence[str]) -> Movement | None:
        before, after = seen(metric).before, seen(metric).after
        agreement = context.agreement(metric)
        if (paired := pair_up(metric, before, after, cases, suite, resamples=_RESAMPLES)).pairs:
            return paired.movement().model_copy(update={"agreement": agreement})
        if not (cells := {case: after[case] for case in cases if case in after}):
            return None
        alone = summarise_column(metric, cells, suite)
        return Movement(
            candidate=alone.value, n=alone.n, errors=alone.errors, uncertain=alone.uncertain, agreement=agreement
        )

    def moved(metrics: Sequence[str], cases: Sequence[str], known: Mapping[str, Movement] = {}) -> dict[str, Movement]:
        return {name: found for name in metrics if (found := known.get(name) or movement(name, cases))}

    def changed_cases() -> Iterator[CaseChange]:
        for check, instrument in suite.instruments.items():
            before = seen(check).before
            for name, cell in seen(check).after.items():
                old, value = before.get(name), cell.value or 0.0
                was = None if old is None else old.value
                if was is None and clears(min(cell.points), instrument.pass_at):
                    continue
                if name in scope.cases and (
                    old is None or (not (old.errored or old.uncertain) and value < (was or 0) - EPSILON)
                ):
                    yield CaseChange(
                        id=name, metric=check, baseline=was, candidate=value, group=suite.cases[name].group
                    )

    theirs = context.suite.baseline.suite
    changes = list(changed_cases())
    regressed = (change for change in changes if change.baseline is not None)
    slices = list(reported_slices(suite).items())[:_MOST_SLICES]
    pools = {"candidate": look.candidate, "baseline": look.baseline}
    start = look.candidate.records[0].position
    samples = {
        side: sum(
            len(s)
            for r in pool.records
            if r.run.purpose == "sample" and r.position >= start
            for s in r.results.values()
        )
        for side, pool in pools.items()
    }
    return SuiteResult(
        suite=suite.name,
        holdout=suite.holdout,
        candidate_run=getattr(shown_run(look.candidate.records, suite.hash, timeline.health), "id", None),
        baseline_run=getattr(shown_run(look.baseline.records, suite.hash, timeline.health), "id", None),
        metrics=moved(metric_names(suite.instruments, look.candidate.records[0].results), ids, ruled),
        slices={label: moved((*suite.instruments, "pass_rate"), members) for label, members in slices},
        regressed=sorted(
            regressed, key=lambda c: (c.group != "safety", c.candidate - (c.baseline or 0), c.id, c.metric)
        ),
        new_failures=[
            c
            for c in changes
            if c.baseline is None and not (theirs and c.id in theirs.cases and theirs.cases[c.id].is_ruled(scope.today))
        ],
        known_failures=sorted(case.id for case in suite.cases.values() if case.is_excused(scope.today)),
        samples={side: calls for side, calls in samples.items() if calls},
    )
