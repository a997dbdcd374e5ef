"""`evreg exp run`: every variant on one worker pool, under one budget."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count

from evreg.errors import BudgetSpent, EvregError, Interrupted, UsageError
from evreg.features.experiments.settings import combinations
from evreg.features.experiments.show import Experiments, require_metric, show_with
from evreg.features.experiments.store import ExperimentStore, Outcome
from evreg.features.experiments.variants import Variant, make_variant
from evreg.models.estimate import Estimate
from evreg.models.records import CallCounts, Run, Stored
from evreg.workflows.estimate import estimate_plans
from evreg.workflows.measuring import RunReport, carry_out_all, journals_of
from evreg.workflows.plans import RunPlan, plan_cases
from evreg.workflows.recording import total
from evreg.workflows.run import RunRequest, default_branch, targets_of, why_partial
from evreg.workflows.session import Session
from evreg.workflows.target import RunTarget

_MOST_SOURCES = 12


@dataclass(eq=False)
class _Work:
    """One variant on one suite."""

    variant: Variant
    target: RunTarget

    @property
    def name(self) -> str:
        return self.variant.experiment.name


class Sweep:
    """Making one loads and checks every variant, and calls nothing."""

    def __init__(
        self,
        suites: Sequence[str],
        keys: Sequence[str],
        files: Sequence[str],
        metric: str,
        request: RunRequest,
    ) -> None:
        choices = combinations(keys, files)
        self.session = session = Session(fetch=not request.offline)
        self.store, self.metric, workspace = ExperimentStore(session), metric, session.workspace
        self.bases = [RunTarget(session, workspace, workspace, t.loaded) for t in targets_of(session, suites, request)]
        for absent in filter(None, (base.absent_input() for base in self.bases)):
            raise absent
        self.variants = [make_variant(self.bases, settings, request) for settings in choices]
        self.work = [_Work(variant, target) for variant in self.variants for target in variant.targets]
        require_metric(metric, [work.target.loaded.suite for work in self.work])
        self.request = replace(request, baselines=[workspace, *default_branch(session)])
        self.file_times = [base.modification_times() for base in self.bases]
        self.known = self.store.all()
        self.runs = self.store.runs(self.known.values())
        self.reports: list[RunReport] = []
        self.stopped: BudgetSpent | Interrupted | None = None

    def _similar_runs(self, work: _Work) -> list[Stored[Run]]:
        """The runs of other experiments that are most likely to hold this one's replies."""
        settings, model = work.variant.experiment.settings.items(), work.target.system.spec.model.id
        found = {
            (
                run.record.model.id == model,
                sum(item in settings for item in other.settings.items()),
                run.record.created,
            ): run
            for other in self.known.values()
            if (run := self.runs.get(other.suites.get(work.target.key[0], Outcome()).run or ""))
        }
        return [found[likeness] for likeness in sorted(found, reverse=True)[:_MOST_SOURCES]]

    def _plan(self, work: _Work) -> RunPlan:
        target, earlier = work.target, self.known.get(work.name)
        if earlier and not self.request.no_cache and (outcome := earlier.suites[target.key[0]]).finished:
            if not (run := self.runs[outcome.run or ""]).record.metrics["error_rate"].errors:
                return RunPlan(target, self.request, "experiment", calls_system=False, parent=lambda: run)
        request = replace(self.request, also_from=self._similar_runs(work))
        cases = request.chosen(target)
        plan = plan_cases(target, request, cases)
        return replace(plan, purpose="experiment", variant=work.name, why_partial=why_partial(target, cases))

    def estimate(self) -> Estimate:
        plans = map(self._plan, self.work)
        return estimate_plans(plans, label=lambda plan: f"{plan.target.loaded.suite.label}: {plan.variant}")

    def _shares_with(self, work: _Work) -> str:
        """Work with the same answer may send the same requests."""
        spec, suite = work.target.system.spec, work.target.loaded.suite
        if any(instrument.judge for instrument in suite.instruments.values()):
            return "a judge"
        if spec.chat:
            return spec.model.model_dump_json(exclude={"files"})
        runs = [report.run.record for report in self.reports if report.run.record.metrics["error_rate"].value != 1]
        may_call_models = not runs or any(run.stored_replies for run in runs)
        return "an app" if (spec.python or spec.command or spec.start) and may_call_models else work.name

    def _next_round(self, waiting: Sequence[_Work]) -> list[_Work]:
        """Variants that may send the same requests take turns, so that each reuses the replies so far."""
        first: dict[tuple[str, str], _Work] = {}
        for work in waiting:
            first.setdefault((work.target.key[0], self._shares_with(work)), work)
        return list(first.values())

    def _keep(self, work: _Work, report: RunReport | EvregError) -> None:
        run, ending = (None, report) if isinstance(report, EvregError) else (report.run.id, report.stopped)
        if isinstance(report, RunReport):
            self.reports.append(report)
            self.runs[report.run.id] = report.run
        crash = work.target.redactor.text(str(ending or ""))
        if isinstance(ending, BudgetSpent | Interrupted):  # an outage is one variant's own
            self.stopped, crash = ending, ""
        experiment, suite = work.variant.experiment, work.target.key[0]
        experiment.suites[suite] = Outcome(run=run, finished=ending is None, crash=crash)
        self.store.save(experiment, work.variant.swapped)
        self.known[experiment.name] = experiment

    def _show_progress_as_one(self) -> None:
        if progress := self.request.progress:
            targets, done = [work.target for work in self.work], count(1)
            size = sum(t.loaded.suite.repeats_of(case) for t in targets for case in self.request.chosen(t))
            self.request.pool.progress = lambda *_: progress("all variants", min(size, next(done)), size)

    def run(self) -> Experiments:
        self._show_progress_as_one()
        for variant in self.variants:
            if earlier := self.known.get(variant.experiment.name):
                variant.experiment.suites.update(earlier.suites)
            self.store.save(variant.experiment, variant.swapped)
        waiting = self.work
        while waiting and not self.stopped:
            if self.file_times != [base.modification_times() for base in self.bases]:
                raise UsageError("the work tree changed during the sweep", fix="Undo the edit, and run it again.")
            chosen = self._next_round(waiting)
            plans = list(map(self._plan, chosen))
            for work, plan, report in zip(chosen, plans, carry_out_all(plans), strict=True):
                self._keep(work, report)
                if isinstance(report, RunReport) and not report.stopped:
                    journals_of(plan).clear()  # a filtered run's is kept otherwise, and its errors with it
            waiting = [work for work in waiting if work not in chosen]
        totals = {
            "stopped": self.stopped and self.stopped.cause,
            "calls": sum((report.calls for report in self.reports), CallCounts()),
            "spent": total(report.spent for report in self.reports),
        }
        names = [variant.experiment.name for variant in self.variants]
        return show_with(self.session, names, self.metric).model_copy(update=totals)
