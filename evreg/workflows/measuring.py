"""Carrying out plans, and recording what came of them."""

import json
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import starmap
from pathlib import Path

from evreg.errors import EvregError, RunStopped
from evreg.hashing import digest
from evreg.models.outcomes import Evidence
from evreg.models.records import CallCounts, Run, Stored
from evreg.models.summaries import RunSummary
from evreg.project.tree import RevisionTree
from evreg.project.work_tree import WorkTree
from evreg.runner.checkouts import checkout_of, prepare_checkout
from evreg.runner.engine import Job, Task, execute, execute_all
from evreg.runner.journal import Journals
from evreg.runner.reads import ReadLog
from evreg.runner.spending import Bill, calls_of
from evreg.systems.base import Checkout, System
from evreg.systems.recording.recorder import Recorder, ServedModels
from evreg.systems.recording.store import ReplyStore
from evreg.systems.secrets import is_masked
from evreg.workflows.plans import RunPlan
from evreg.workflows.recording import record_run, total
from evreg.workflows.session import environment_label
from evreg.workflows.target import RunTarget


@dataclass(frozen=True)
class RunReport:
    """What came of one plan. `calls` and `spent` are those of this command."""

    run: Stored[Run]
    is_new: bool = False  # False for a run that was found, adopted or joined
    calls: CallCounts = field(default_factory=CallCounts)
    spent: float | None = 0.0  # None if a call's price is unknown
    stopped: RunStopped | None = None  # why the run is unfinished, if it is

    def summary(self, *notes: str) -> RunSummary:
        advice = [self.stopped.fix] if self.stopped and self.stopped.fix else []
        return RunSummary.of(self.run, reused=not self.is_new, notes=[*advice, *notes])


def journals_of(plan: RunPlan) -> Journals:
    target, tree = plan.target, plan.target.project.tree
    inputs = isinstance(tree, WorkTree) or (tree.commit if isinstance(tree, RevisionTree) else target.inputs_hash)
    slot = [str(target.session.top), target.project.root, target.key, plan.purpose, plan.fields.get("shard"), inputs]
    return Journals(target.session.home / "journals" / digest(slot)[:20])


def journal_identity(plan: RunPlan, parent: str | None) -> str:
    """Only an attempt at the very same work can be resumed."""
    environment = plan.fields.get("environment") or environment_label(plan.options.environment)
    return digest([plan.target.inputs_hash, environment, parent, *filter(None, [plan.variant, plan.options.no_cache])])


def _on_cluster(target: RunTarget, checkout: Checkout, address: str) -> System:
    from evreg.runner.cluster import ClusterSystem, pack

    return ClusterSystem(address, pack(target.project, target.system, checkout, str(target.session.top)))


class _Attempt:
    """One plan, from opening its journal to writing its record."""

    def __init__(self, plan: RunPlan, stack: ExitStack) -> None:
        self.plan, self.target, self.session = plan, plan.target, plan.target.session
        options = plan.options
        self.key = self.session.tested_signing_key(options.key)
        self.parent = plan.parent().id if plan.parent else None
        self.fields = self.target.fields() | {"environment": environment_label(options.environment)} | plan.fields
        self.uncommitted, self.file_times = self.target.uncommitted(), self.target.modification_times()
        self.started, self.clock = datetime.now(UTC), time.monotonic()
        self.journals, identity = journals_of(plan), journal_identity(plan, self.parent)
        resume = options.resume or (plan.resumes and self.journals.exist(identity))
        self.journal = stack.enter_context(closing(self.journals.open(identity, self.target.redactor, resume=resume)))
        self.checkouts = stack.enter_context(ExitStack())
        self.reads: ReadLog | None = None
        self.paid_before = self._bill()
        self.recorder = self._recorder()
        stack.callback(self.recorder.store.close)
        self.job = self._job()

    def _bill(self) -> Bill:
        bill = self.journal.spending.bill(system_is_free=bool(self.target.system.spec.replay))
        return replace(bill, dollars=bill.dollars + self.journal.cost_outside_rows())

    def _recorder(self) -> Recorder:
        plan, earlier = self.plan, self.plan.earlier
        return Recorder(
            self.target.redactor,
            self.target.model_version if plan.calls_system else "",
            earlier.replies(plan.built_on) if earlier else ReplyStore(),
            ServedModels(earlier.last_served if earlier else {}),
            keeps_pace=bool(earlier and earlier.measures_latency),
            shares_verdicts=not plan.options.no_cache and plan.purpose != "sample",
        )

    def _system_checkout(self, suite_checkout: Checkout) -> Checkout:
        target, top = self.target, self.session.top
        same = target.project is target.suite_project
        checkout = suite_checkout if same else self.checkouts.enter_context(checkout_of(target.project, top))
        if absent := target.absent_input():
            raise absent
        if isinstance(target.project.tree, RevisionTree):
            prepare_checkout(target.system.spec, checkout, top)
        scratch = self.checkouts.enter_context(tempfile.TemporaryDirectory(prefix="evreg-"))
        self.reads = ReadLog(Path(scratch, "reads"), target.project, target.system, target.loaded)
        return self.reads.watching(checkout)

    def _job(self) -> Job:
        plan, target = self.plan, self.target
        suite_checkout = self.checkouts.enter_context(checkout_of(target.suite_project, self.session.top))
        checkout = self._system_checkout(suite_checkout) if plan.calls_system else suite_checkout
        scheduler = plan.options.scheduler if plan.calls_system else None
        return Job(
            suite=target.loaded,
            journal=self.journal,
            check_checkout=suite_checkout,
            project=target.project,
            system=target.system if plan.calls_system else None,
            system_checkout=checkout,
            remote=_on_cluster(target, checkout, scheduler) if scheduler else None,
            cases=plan.cases,
            tasks=plan.tasks(),
            task_count=plan.task_count,
            recorder=self.recorder,
            advisory=plan.options.advisory,
            after_sample=self.reads.check_now_and_then if self.reads else None,
        )

    def _task_to_redo(self, row: Evidence) -> Task | None:
        calls, suite = calls_of(row), self.target.loaded.suite
        reused = (call for call in calls if call.get("reused"))
        roles = {call["role"] for call in reused if self.recorder.served.is_outdated(call["asked"], call.get("served"))}
        case = suite.cases[row["id"]]
        # A retry or a re-score stands for its parent's outputs, whichever model gave them.
        if "system" in roles and self.job.system and not self.parent:
            self.journal.spending.add({**row, "calls": [call for call in calls if call.get("reused")]}, -1)
            return Task(case, row["repeat"])
        if "judge" in roles and not is_masked(row["output"]):
            answer = [call for call in row["calls"] if call["role"] == "system"]
            verdicts = [call for call in calls if call["role"] == "judge" and call.get("reused")]
            self.journal.spending.add({**row, "calls": answer + verdicts}, -1)
            return Task(case, row["repeat"], {**row, "calls": answer, "checks": {}})
        return None

    def _redo_outdated(self) -> RunStopped | None:
        """A fresh call may have shown that another model now answers than the one whose replies were reused."""
        served, spending = self.recorder.served, self.journal.spending
        for asked, models in spending.fresh_models.items():
            served.seen_now[asked] |= models
        if not any(starmap(served.is_outdated, spending.reused_models)):
            return None
        tasks = list(filter(None, map(self._task_to_redo, map(json.loads, self.journal.lines()))))
        self.journal.forget((task.case.id, task.repeat) for task in tasks)
        system = self.job.system if any(task.prior is None for task in tasks) else None
        job = replace(self.job, system=system, cases=(), tasks=tasks, task_count=len(tasks))
        return execute(job, self.plan.options.pool)

    def finish(self, ending: EvregError | None) -> RunReport:
        """Record the results. A stop before any result is raised instead."""
        plan, journal = self.plan, self.journal
        try:
            with self.checkouts:
                stopped = ending or self._redo_outdated()
                if self.reads:
                    self.reads.check()
        except EvregError:
            # The system ran other code or read other files than its inputs, so nothing of this may be resumed.
            journal.close()
            self.journals.clear()
            raise
        if stopped is not None and not isinstance(stopped, RunStopped):
            raise stopped
        if self.reads and self.reads.depends_on_suite:
            self.fields["system_hash"] = None
        results = journal.results()
        if stopped and not results:
            raise stopped
        changed = self.target.changed_since(self.file_times)
        broken = changed or (stopped.what if stopped else "")
        spending, bill = journal.spending, self._bill()
        run = record_run(
            self.session,
            self.target.loaded.suite,
            results,
            self.target.texts,
            self.key,
            journal.lost_calls(),
            **self.fields,
            calls=bill.calls,
            spent=bill.spent,
            reused_from=sorted(spending.sources.union(source.id for source in plan.built_on)),
            reused_since=spending.reused_since,
            calls_per_answer=spending.model_calls_of_system / max(1, sum(map(len, results.values()))) or None,
            stored_replies=spending.stored_replies,
            fresh_models={asked: sorted(models) for asked, models in spending.fresh_models.items()},
            parent=self.parent,
            for_gate=plan.options.for_gate,
            # An unfinished shard must never be joined.
            purpose="measure" if broken and plan.purpose == "shard" else plan.purpose,
            status="partial" if broken or plan.why_partial else "draft" if self.uncommitted else "complete",
            status_reason=broken or plan.why_partial or self.uncommitted,
            created=self.started.isoformat(),
            duration_s=round(time.monotonic() - self.clock, 3),
            served_models=sorted(journal.served_models),
            served_judges={check: sorted(models) for check, models in journal.served_judges.items()},
            judge_cost=total(journal.judge_costs),
            evidence=self.session.evidence.write(journal.lines()),
        )
        journal.close()
        # The journal of a filtered run is kept, so that `--resume` can extend it to the whole suite.
        if changed or not (stopped or (plan.why_partial and plan.purpose != "shard")):
            self.journals.clear()
        plan.options.recorded.append(run)
        paid_now = bill.minus(self.paid_before)
        return RunReport(run, True, paid_now.calls, paid_now.spent, stopped)


def _already_done(plan: RunPlan) -> RunReport:
    assert plan.parent
    run = plan.parent()
    return RunReport(run, calls=CallCounts(reused=run.record.call_total))


def carry_out_all(plans: Sequence[RunPlan]) -> list[RunReport | EvregError]:
    """Side by side, on the pool of the first plan's options. One plan's failure does not stop the others."""
    reports: dict[int, RunReport | EvregError] = {}
    attempts: dict[int, _Attempt] = {}
    with ExitStack() as stack:
        for number, plan in enumerate(plans):
            try:
                if plan.is_done:
                    reports[number] = _already_done(plan)
                else:
                    attempts[number] = _Attempt(plan, stack)
            except EvregError as error:
                reports[number] = error
        jobs = [attempt.job for attempt in attempts.values()]
        endings = execute_all(jobs, plans[0].options.pool) if jobs else []
        for (number, attempt), ending in zip(attempts.items(), endings, strict=True):
            try:
                reports[number] = attempt.finish(ending)
            except EvregError as error:
                reports[number] = error
    return [reports[number] for number in range(len(plans))]


def carry_out(plan: RunPlan) -> RunReport:
    (report,) = carry_out_all([plan])
    if isinstance(report, EvregError):
        raise report
    return report
