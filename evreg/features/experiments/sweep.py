"""`evreg exp run`: every variant on one worker pool, under one budget."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from evreg.errors import BudgetSpent, EvregError, Interrupted, UsageError
from evreg.features.experiments.settings import Setting
from evreg.features.experiments.show import Experiments, require_metric, show_with
from evreg.features.experiments.store import ExperimentStore, Outcome
from evreg.features.experiments.variants import Variant, make_variants
from evreg.models.estimate import Estimate
from evreg.models.records import CallCounts, Run, Stored
from evreg.runner.pool import Progress
from evreg.workflows.estimate import estimate_plans
from evreg.workflows.measuring import RunReport, carry_out_all
from evreg.workflows.plans import RunPlan, plan_cases
from evreg.workflows.run import RunRequest, default_branch, targets_of, why_partial
from evreg.workflows.session import Session
from evreg.workflows.target import RunTarget

_MOST_SOURCES = 12


class Sweep:
    """Making one loads and checks every variant, and calls nothing."""

    def __init__(self, suites: Sequence[str], choices: list[tuple[Setting, ...]], metric: str, request: RunRequest):
        self.session = session = Session(fetch=not request.offline)
        self.store, self.metric, workspace = ExperimentStore(session), metric, session.workspace
        self.bases = [RunTarget(session, workspace, workspace, t.loaded) for t in targets_of(session, suites, request)]
        for absent in filter(None, (base.absent_input() for base in self.bases)):
            raise absent
        self.variants = [variant for settings in choices for variant in make_variants(self.bases, settings, request)]
        require_metric(metric, [variant.loaded.suite for variant in self.variants])
        self.request = replace(request, baselines=[workspace, *default_branch(session)])
        self.file_times = [base.modification_times() for base in self.bases]
        self.known = self.store.all()
        self.runs = self.store.runs(self.known.values())
        self.reports: list[RunReport] = []
        self.stopped: BudgetSpent | Interrupted | None = None

    def _similar_runs(self, variant: Variant) -> list[Stored[Run]]:
        """The runs of other experiments that are most likely to hold this one's replies."""
        settings, model = variant.experiment.settings.items(), variant.system.spec.model.id
        found = {}
        for other in self.known.values():
            if run := self.runs.get(other.suites.get(variant.key[0], Outcome()).run or ""):
                shared = sum(item in settings for item in other.settings.items())
                found[run.record.model.id == model, shared, run.record.created] = run
        return [found[likeness] for likeness in sorted(found, reverse=True)[:_MOST_SOURCES]]

    def _plan(self, variant: Variant) -> RunPlan:
        name = variant.experiment.name
        earlier = self.known.get(name)
        if earlier and not self.request.no_cache and (outcome := earlier.suites[variant.key[0]]).finished:
            if not (run := self.runs[outcome.run or ""]).record.metrics["error_rate"].errors:
                return RunPlan(variant, self.request, "experiment", calls_system=False, parent=lambda: run)
        request = replace(self.request, also_from=self._similar_runs(variant))
        cases = request.chosen(variant)
        plan = plan_cases(variant, request, cases)
        return replace(plan, purpose="experiment", variant=name, why_partial=why_partial(variant, cases))

    def estimate(self) -> Estimate:
        plans = map(self._plan, self.variants)
        return estimate_plans(plans, label=lambda plan: f"{plan.target.loaded.suite.label}: {plan.variant}")

    def _shares_with(self, variant: Variant) -> str:
        """Variants with the same answer may send the same requests."""
        spec, suite = variant.system.spec, variant.loaded.suite
        if any(instrument.judge for instrument in suite.instruments.values()):
            return "a judge"
        if spec.chat:
            return spec.model.model_dump_json(exclude={"files"})
        runs = [report.run.record for report in self.reports if report.run.record.metrics["error_rate"].value != 1]
        may_call_models = not runs or any(run.stored_replies for run in runs)
        return "an app" if (spec.python or spec.command or spec.start) and may_call_models else variant.experiment.name

    def _take_round(self, waiting: list[Variant]) -> list[Variant]:
        """Variants that may send the same requests take turns, so that each reuses the replies so far."""
        first: dict[tuple[str, str], int] = {}
        for position, variant in enumerate(waiting):
            first.setdefault((variant.key[0], self._shares_with(variant)), position)
        chosen = [waiting[position] for position in first.values()]
        for position in reversed(first.values()):
            del waiting[position]
        return chosen

    def _keep(self, variant: Variant, report: RunReport | EvregError) -> None:
        run, ending = (None, report) if isinstance(report, EvregError) else (report.run.id, report.stopped)
        if isinstance(report, RunReport):
            self.reports.append(report)
            self.runs[report.run.id] = report.run
        crash = variant.redactor.text(str(ending or ""))
        if isinstance(ending, BudgetSpent | Interrupted):  # an outage is one variant's own
            self.stopped, crash = ending, ""
        experiment, suite = variant.experiment, variant.key[0]
        experiment.suites[suite] = Outcome(run=run, finished=ending is None, crash=crash)
        self.store.save(experiment, variant.swapped)
        self.known[experiment.name] = experiment

    def run(self, progress: Progress) -> Experiments:
        size = sum(v.loaded.suite.repeats_of(case) for v in self.variants for case in self.request.chosen(v))
        done = count(1)
        self.request.pool.progress = lambda *_: progress("all variants", min(size, next(done)), size)
        for variant in self.variants:
            if earlier := self.known.get(variant.experiment.name):
                variant.experiment.suites.update(earlier.suites)
            self.store.save(variant.experiment, variant.swapped)
        waiting = list(self.variants)
        while waiting and not self.stopped:
            if self.file_times != [base.modification_times() for base in self.bases]:
                raise UsageError("the work tree changed during the sweep", fix="Undo the edit, and run it again.")
            chosen = self._take_round(waiting)
            plans = list(map(self._plan, chosen))
            for variant, plan, report in zip(chosen, plans, carry_out_all(plans), strict=True):
                self._keep(variant, report)
                if isinstance(report, RunReport) and not report.stopped:
                    plan.journals.clear()  # a filtered run's is kept otherwise, and its errors with it
        pool, found = self.request.pool, (report.run.record for report in self.reports if not report.is_new)
        calls = pool.calls + CallCounts(reused=sum(run.call_total for run in found))
        totals = {"stopped": self.stopped and self.stopped.cause, "calls": calls, "spent": pool.spent}
        names = [variant.experiment.name for variant in self.variants]
        return show_with(self.session, names, self.metric).model_copy(update=totals)
