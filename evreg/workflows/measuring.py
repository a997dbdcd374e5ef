"""Carrying out plans, and recording what came of them."""

import asyncio
import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple, TypeVar

from evreg.errors import DefinitionError, EvregError, Interrupted, RunStopped
from evreg.ledger.contents import Objects
from evreg.models.config import SystemSpec
from evreg.models.outcomes import Evidence, total
from evreg.models.records import CallCounts, Run, Stored
from evreg.models.summaries import RunList, RunSummary
from evreg.project.resources import located_at
from evreg.runner.answering import require_playable
from evreg.runner.checkouts import alarm_of, checkout_of
from evreg.runner.engine import Engine, Task
from evreg.runner.pool import DEFAULT_WIDTH, Pool
from evreg.runner.read_log import ReadLog
from evreg.runner.spending import calls_of
from evreg.systems.base import Checkout, System
from evreg.systems.bill import Bill
from evreg.systems.caller import Caller, create_system
from evreg.systems.recording.recorder import Recorder, ServedModels
from evreg.systems.recording.store import ReplyStore
from evreg.systems.recording.system import RecordedSystem, can_record, without_inferences
from evreg.systems.run_context import RunContext
from evreg.systems.secrets import is_masked
from evreg.workflows.plans import RunPlan
from evreg.workflows.recording import prepare_record, record_run

T = TypeVar("T")


class RunReport(NamedTuple):
    """What came of one plan."""

    run: Stored[Run]
    is_new: bool = False  # False for a run that was found, adopted or joined
    stopped: RunStopped | None = None  # why the run is unfinished, if it is

    def summary(self, *notes: str) -> RunSummary:
        advice = [self.stopped.fix] if self.stopped and self.stopped.fix else []
        return RunSummary.of(self.run, reused=not self.is_new, notes=[*advice, *notes])


class _Attempt:
    """One plan, from opening its journal to writing its record."""

    def __init__(self, plan: RunPlan, stack: ExitStack) -> None:
        self.plan, self.target, self.session = plan, plan.target, plan.target.session
        options, target, earlier = plan.options, plan.target, plan.earlier
        self.key = self.session.tested_signing_key(options.key)
        self.parent = plan.parent() if plan.parent else None
        self.fields = plan.record_fields()
        self.uncommitted, self.file_times = target.uncommitted(), target.modification_times()
        self.started, self.clock = datetime.now(UTC), time.monotonic()
        self.journal = stack.enter_context(closing(plan.open_journal()))
        stack.callback(self._count_calls)
        self.recorder = Recorder(
            self.journal,
            target.system.spec,
            target.model_version if plan.calls_system else "",
            stack.enter_context(closing(earlier.replies(plan.built_on) if earlier else ReplyStore())),
            ServedModels(earlier.last_served if earlier else {}),
            keeps_pace=bool(earlier and earlier.measures_latency),
            shares_verdicts=not options.no_cache and plan.purpose != "sample",
        )
        self.checkouts = stack.enter_context(ExitStack())
        own = self._system_checkout() if plan.calls_system else None
        shared = own if target.project is target.suite_project else None
        top = self.session.top
        self.suite_checkout = shared or self.checkouts.enter_context(checkout_of(target.suite_project, top))
        self.reads = ReadLog(target.project, target.system, target.loaded, own, alarm_of(own).parent) if own else None
        self.system_checkout = self.reads.checkout if self.reads else None
        self.objects = Objects()
        self.handed_out = asyncio.Event()  # set once it has no work left for a free worker
        self.ending: EvregError | None = Interrupted("it was interrupted")

    def _calls(self, bill: Bill) -> CallCounts:
        return self.journal.spending.calls(bill, system_is_free=bool(self.target.system.spec.replay))

    def _count_calls(self) -> None:
        bill = self.journal.new_bill
        # A retry copies the rest of its run, which is no saving.
        calls = CallCounts(made=self._calls(bill).made) if self.plan.purpose == "retry" else self._calls(bill)
        self.plan.options.pool.count(calls, self.journal.spending.spent(bill))

    def _system_checkout(self) -> Checkout:
        target, spec, latest = self.target, self.target.system.spec, self.plan.options.latest_setup
        if absent := target.absent_input():
            raise absent
        opener = latest.checkout_of if latest and spec.setup and spec.runs_code else checkout_of
        return self.checkouts.enter_context(opener(target.project, self.session.top, spec))

    def clashes_with(self, other: "_Attempt") -> bool:
        """Whether the two systems may want the same port, lock file or device, and so cannot be up together."""
        if not (self.plan.calls_system and other.plan.calls_system):
            return False
        ours, theirs = self.target.system.spec, other.target.system.spec
        same_app = bool(ours.python and theirs.python) and self.target.project is other.target.project
        return same_app or bool(ours.start and theirs.start) or 1 in (ours.concurrency, theirs.concurrency)

    async def _caller(self, checkout: Checkout, run_context: RunContext, concurrency: int | None) -> Caller:
        project, inputs, system = self.target.project, self.target.system, None
        spec = inputs.spec.model_copy(update={"concurrency": concurrency or inputs.spec.concurrency})
        if address := self.plan.options.scheduler:
            from evreg.runner.cluster import ClusterSystem, Shipment

            system = ClusterSystem(address, Shipment(project, inputs, checkout, self.session.top))
        with located_at(project.config_position("systems", inputs.name)):
            caller = await run_context.caller(spec, checkout, system or self._local_system(spec, checkout))
        require_playable(caller, self.plan.cases)
        return caller

    def _local_system(self, spec: SystemSpec, checkout: Checkout) -> System:
        system = create_system(spec, checkout)
        return RecordedSystem(system, spec, checkout, self.recorder) if can_record(spec, checkout) else system

    def _tasks(self, counts: Sequence[int]) -> Iterator[Task]:
        yield from self.plan.tasks()
        for case, count in zip(self.plan.cases, counts, strict=True):
            for repeat in range(count):
                yield Task(case, repeat)
        self.handed_out.set()

    async def _fill_journal(self, pool: Pool, run_context: RunContext) -> None:
        plan, target, suite, checkout = self.plan, self.target, self.target.loaded.suite, self.system_checkout
        if checkout:  # this runs while we wait for the system to start
            asyncio.get_running_loop().call_soon(prepare_record, self.session, suite, self.objects)
        caller = await self._caller(checkout, run_context, pool.concurrency) if checkout else None
        engine = Engine(target.loaded, target.project, self.journal, self.recorder, run_context, caller, self.reads)
        await engine.start_checks()
        counts = [max(suite.repeats_of(case), caller.system.repeats(case.id)) for case in plan.cases] if caller else []
        each = partial(pool.each, width=caller.spec.concurrency if caller else DEFAULT_WIDTH, label=suite.label)
        await each(self._tasks(counts), engine.complete, total=plan.task_count + sum(counts))
        if outdated := self._outdated_tasks():
            self.journal.forget((task.case.id, task.repeat) for task in outdated)
            await each(outdated, engine.complete, total=len(outdated))

    async def run(self, pool: Pool) -> None:
        try:
            async with pool.context(self.suite_checkout, self.target.redactor) as run_context:
                run_context.advisory, run_context.enter_call = self.plan.options.advisory, self.journal.enter_call
                await self._fill_journal(pool, run_context)
            self.ending = None
        except EvregError as error:
            self.ending = error
        finally:
            self.handed_out.set()

    def _task_to_redo(self, row: Evidence) -> Task | None:
        reused = [call for call in calls_of(row) if call.get("reused")]
        roles = {call["role"] for call in reused if self.recorder.served.is_outdated(call["asked"], call.get("served"))}
        case = self.target.loaded.suite.cases[row["id"]]
        # A retry or a re-score stands for its parent's outputs, whichever model gave them.
        if "system" in roles and self.plan.calls_system and not self.parent:
            return Task(case, row["repeat"])
        if "judge" in roles and not is_masked(row["output"]):
            answer = [call for call in row["calls"] if call["role"] == "system"]
            return Task(case, row["repeat"], {**row, "calls": answer, "checks": {}})
        return None

    def _outdated_tasks(self) -> list[Task]:
        """A fresh call may have shown that another model now answers than the one whose replies were reused."""
        served, spending = self.recorder.served, self.journal.spending
        for asked, models in spending.fresh_models.items():
            served.seen_now[asked] |= models
        if not any(starmap(served.is_outdated, spending.reused_models)):
            return []
        return list(filter(None, map(self._task_to_redo, map(json.loads, self.journal.lines()))))

    def _costs(self) -> dict[str, Any]:
        bill, spending = self.journal.bill, self.journal.spending
        judge_costs = [spending.on_judges(bill)] if spending.has_verdicts or bill.made("judge") else []
        if self.parent and self.plan.purpose == "retry" and self.parent.record.judge_cost is not None:
            judge_costs.append(self.parent.record.judge_cost)  # it keeps those verdicts
        costs = {"calls": self._calls(bill), "spent": spending.spent(bill), "judge_cost": total(judge_costs)}
        # Outputs that were made elsewhere cost what they say.
        return costs if self.target.system.spec.replay else costs | {"cost": spending.system_cost(bill)}

    def finish(self) -> RunReport:
        """Record the results. A stop before any result is raised instead."""
        plan, journal, stopped = self.plan, self.journal, self.ending
        try:
            with self.checkouts:
                if self.reads:
                    # An app that cannot be imported for want of a file has sought all that it will.
                    lacks_file = isinstance(stopped, DefinitionError) and "FileNotFoundError" in stopped.what
                    self.reads.check(is_finished=stopped is None or lacks_file)
        except EvregError:
            # The system ran other code or read other files than its inputs, so nothing of this may be resumed.
            journal.close()
            plan.journals.clear()
            raise
        if stopped is not None and not isinstance(stopped, RunStopped):
            raise stopped
        if self.reads and self.reads.depends_on_suite:
            self.fields["system_hash"] = None
        if journal.spending.model_calls and not journal.spending.sees_generation:
            journal.revise(without_inferences)
        results = journal.results()
        if stopped and not results:
            raise stopped
        changed = self.target.changed_since(self.file_times)
        broken = changed or (stopped.what if stopped else "")
        spending = journal.spending
        run = record_run(
            self.session,
            self.target.loaded.suite,
            results,
            self.target.texts,
            self.key,
            self.objects,
            **self.fields,
            **self._costs(),
            reused_from=sorted(spending.sources.union(source.id for source in plan.built_on)),
            reused_since=spending.reused_since,
            calls_per_answer=spending.model_calls / max(1, sum(map(len, results.values()))) or None,
            stored_replies=spending.stored_replies,
            fresh_models={asked: sorted(models) for asked, models in spending.fresh_models.items()},
            parent=self.parent and self.parent.id,
            for_gate=plan.options.for_gate,
            # An unfinished shard must never be joined.
            purpose="measure" if broken and plan.purpose == "shard" else plan.purpose,
            status="partial" if broken or plan.why_partial else "draft" if self.uncommitted else "complete",
            status_reason=broken or plan.why_partial or self.uncommitted,
            created=self.started.isoformat(),
            duration_s=round(time.monotonic() - self.clock, 3),
            served_models=sorted(spending.served_models),
            served_judges={check: sorted(models) for check, models in spending.served_judges.items()},
            evidence=self.session.evidence.write(journal.lines()),
        )
        journal.close()
        # The journal of a filtered run is kept, so that `--resume` can extend it to the whole suite.
        if changed or not (stopped or (plan.why_partial and plan.purpose != "shard")):
            plan.journals.clear()
        plan.options.recorded.append(run)
        return RunReport(run, is_new=True, stopped=stopped)


async def _side_by_side(attempts: Iterable[_Attempt], pool: Pool) -> None:
    """Each starts as soon as the one before it has no work left for a free worker.

    So a budget that runs out leaves whole runs, and only a few systems are up at a time.
    """
    started: dict[_Attempt, asyncio.Task[None]] = {}
    async with asyncio.TaskGroup() as group:
        for attempt in attempts:
            if clashing := [task for other, task in started.items() if attempt.clashes_with(other)]:
                await asyncio.wait(clashing)
            started[attempt] = group.create_task(attempt.run(pool))
            await attempt.handed_out.wait()


def _begin(plan: RunPlan, stack: ExitStack) -> _Attempt | RunReport:
    return RunReport(plan.parent()) if plan.parent and plan.is_done else _Attempt(plan, stack)


def _or_error(step: Callable[..., T], *arguments: Any) -> T | EvregError:
    try:
        return step(*arguments)
    except EvregError as error:
        return error


def carry_out_all(plans: Sequence[RunPlan]) -> list[RunReport | EvregError]:
    """Side by side, on the pool of the first plan's options. One plan's failure does not stop the others."""
    with ExitStack() as stack:
        begun = [_or_error(_begin, plan, stack) for plan in plans]
        if attempts := [item for item in begun if isinstance(item, _Attempt)]:
            pool = plans[0].options.pool
            with suppress(Interrupted):  # each attempt keeps its own ending
                pool.run(_side_by_side(attempts, pool))
        return [_or_error(item.finish) if isinstance(item, _Attempt) else item for item in begun]


def carry_out(plan: RunPlan) -> RunReport:
    (report,) = carry_out_all([plan])
    if isinstance(report, EvregError):
        raise report
    return report


def carry_out_in_turn(
    plans: Iterable[RunPlan],
    summaries: Callable[[RunPlan, RunReport], Iterable[RunSummary]] = lambda _, report: [report.summary()],
) -> RunList:
    """Until one is stopped. A stop before any result is raised."""
    runs: list[RunSummary] = []
    try:
        for plan in plans:
            runs += summaries(plan, report := carry_out(plan))
            if report.stopped:
                raise report.stopped
    except RunStopped as stop:
        if not runs:
            raise
        return RunList(runs=runs, stopped=stop.cause)
    return RunList(runs=runs)
