"""A suite's metrics, slices and changed cases, whatever the rules make of them."""

from collections.abc import Collection, Iterator

from evreg.gating.pairing import Pairing
from evreg.gating.references import Footing
from evreg.gating.trial import Trial
from evreg.models.metrics import EPSILON, LATENCY
from evreg.models.suite import Case
from evreg.models.verdict import CaseChange, Movement, SuiteResult
from evreg.stats.columns import clears, metric_names
from evreg.stats.summary import reported_slices, summarise_column

_OVERVIEW_RESAMPLES = 200
_MOST_SLICES = 200


def _movement(trial: Trial, pairing: Pairing | None, metric: str, ids: Collection[str]) -> Movement | None:
    if pairing and (metric in pairing.checks or metric not in trial.suite.instruments):
        paired = pairing.paired(metric, ids, resamples=_OVERVIEW_RESAMPLES)
        if paired.pairs:
            return paired.movement().model_copy(update={"agreement": trial.agreement(metric)})
    cells = trial.readings.column(metric)
    chosen = {case: cells[case] for case in ids if case in cells}
    if not chosen:
        return None
    alone = summarise_column(metric, chosen, trial.suite)
    return Movement(
        candidate=alone.value,
        n=alone.n,
        errors=alone.errors,
        uncertain=alone.uncertain,
        agreement=trial.agreement(metric),
    )


def _case_change(case: Case, metric: str, before: float | None, after: float | None) -> CaseChange:
    return CaseChange(id=case.id, metric=metric, baseline=before, candidate=after or 0.0, group=case.group)


def _regressed(trial: Trial, pairing: Pairing) -> Iterator[CaseChange]:
    cases = trial.reach.cases
    for check in pairing.checks:
        for pair in pairing.paired(check, cases).pairs:
            if pair.change < -EPSILON:
                yield _case_change(cases[pair.id], check, pair.before.value, pair.after.value)


def _new_failures(trial: Trial) -> Iterator[CaseChange]:
    new = [case for case in trial.reach.cases.values() if case.id not in trial.reach.inherited]
    for case in new:
        for check in case.metrics:
            cell = trial.readings.column(check)[case.id]
            if not clears(min(cell.points), trial.suite.instruments[check].pass_at):
                yield _case_change(case, check, None, cell.value)


def overview(trial: Trial, footing: Footing | None, ruled: dict[str, Movement]) -> SuiteResult:
    """`ruled` holds whole-suite movements that rules have already worked out."""
    pairing, suite = footing.pairing if footing else None, trial.suite
    ids = trial.reach.cases or suite.cases
    names = metric_names(suite.instruments, trial.candidate.results)
    metrics = {
        name: ruled.get(name) if name in LATENCY and name in ruled else _movement(trial, pairing, name, ids)
        for name in names
    }
    slices = {}
    for label, members in list(reported_slices(suite).items())[:_MOST_SLICES]:
        moved = {name: _movement(trial, pairing, name, members) for name in (*suite.instruments, "pass_rate")}
        slices[label] = {name: movement for name, movement in moved.items() if movement}
    reference = footing.reference.regraded or footing.reference.original if footing else None
    today = trial.facts.now.date()
    return SuiteResult(
        suite=suite.name,
        holdout=suite.holdout,
        candidate_run=trial.candidate.id,
        baseline_run=getattr(reference, "id", None),
        metrics={name: movement for name, movement in metrics.items() if movement},
        slices=slices,
        regressed=sorted(_regressed(trial, pairing), key=lambda c: (c.group != "safety", c.id, c.metric))
        if pairing
        else [],
        new_failures=list(_new_failures(trial)),
        known_failures=sorted(case.id for case in suite.cases.values() if case.is_excused(today)),
    )
