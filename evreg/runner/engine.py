"""Answering and scoring a suite's cases on the worker pool, with each finished sample written to a journal."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

from evreg.checks.base import Output, SlowCheck
from evreg.errors import EvregError, Interrupted, RunStopped
from evreg.models.outcomes import Evidence
from evreg.models.project import SystemInputs
from evreg.models.suite import Case
from evreg.project.contexts import context_filler
from evreg.project.project import Project
from evreg.project.resources import located_at
from evreg.project.suites import LoadedSuite
from evreg.runner.answering import answer, require_playable
from evreg.runner.journal import Journal
from evreg.runner.pool import DEFAULT_WIDTH, Pool
from evreg.runner.scoring import score, unanswered
from evreg.systems.base import Checkout, System
from evreg.systems.caller import Caller, create_system
from evreg.systems.recording.recorder import Recorder, Tape
from evreg.systems.recording.system import RecordedSystem, can_record
from evreg.systems.run_context import RunContext


class Task(NamedTuple):
    """One repeat of one case. With `prior`, its output and whatever checks it lists are kept."""

    case: Case
    repeat: int
    prior: Evidence | None = None


@dataclass(frozen=True)
class Job:
    """The work of one run. Samples that the journal already holds are skipped, which is how a run resumes."""

    suite: LoadedSuite
    journal: Journal
    recorder: Recorder
    check_checkout: Checkout
    # The project whose system answers, and whose files `context_ref` names.
    project: Project
    system: SystemInputs | None = None
    system_checkout: Checkout | None = None
    remote: System | None = None  # stands in for the local system
    cases: Sequence[Case] = ()  # to be answered afresh
    tasks: Iterable[Task] = ()  # from stored evidence
    task_count: int = 0
    advisory: Collection[str] = ()  # the checks whose outage must not stop the run
    after_sample: Callable[[], None] | None = None  # may raise, to stop the run early

    def clashes_with(self, other: "Job") -> bool:
        """Whether the two systems may want the same port, lock file or device, and so cannot be up together."""
        if not (self.system and other.system):
            return False
        ours, theirs = self.system.spec, other.system.spec
        same_app = bool(ours.python and theirs.python) and self.project is other.project
        return same_app or bool(ours.start and theirs.start) or 1 in (ours.concurrency, theirs.concurrency)


class _Execution:
    def __init__(self, job: Job, run_context: RunContext) -> None:
        self.job, self.journal, self.run_context = job, job.journal, run_context
        self.caller: Caller | None = None
        self.with_context = context_filler(job.project)
        self.context_id = lru_cache(maxsize=64)(job.project.context_id)

    async def _start(self, concurrency: int | None) -> None:
        job = self.job
        self.run_context.advisory = job.advisory
        if job.system:
            spec = job.system.spec.model_copy(update={"concurrency": concurrency or job.system.spec.concurrency})
            with located_at(job.project.config_position("systems", job.system.name)):
                checkout = job.system_checkout or job.check_checkout
                system = job.remote or create_system(spec, checkout)
                if not job.remote and can_record(spec, checkout):
                    system = RecordedSystem(system, spec, checkout, job.recorder)
                self.caller = await self.run_context.caller(spec, checkout, system)
            require_playable(self.caller, job.cases)
        for loaded in job.suite.all_checks():
            loaded.check.learn_cases(case.key for case in job.suite.suite.cases.values() if loaded.name in case.metrics)
            if isinstance(loaded.check, SlowCheck):
                with self.run_context.tolerating(loaded.name), located_at(loaded.where):
                    await loaded.check.start(self.run_context)

    def _repeats(self, case: Case) -> int:
        assert self.caller
        return max(self.job.suite.suite.repeats_of(case), self.caller.system.repeats(case.id))

    def _tasks(self, handed_out: asyncio.Event) -> Iterator[Task]:
        yield from self.job.tasks
        yield from (Task(case, repeat) for case in self.job.cases for repeat in range(self._repeats(case)))
        handed_out.set()

    async def _answered(self, task: Task, stimulus: dict[str, Any], tape: Tape) -> Evidence:
        case = {"id": task.case.id, **task.case.stimulus, **task.case.key}
        if prior := self.journal.unscored(task.case.id, task.repeat) or task.prior:
            prior["case"] = case
            return prior
        assert self.caller
        lost = self.journal.lost_attempts(task.case.id, task.repeat)
        log = partial(self.journal.add_cost, task.case.id, task.repeat)
        call = await answer(self.caller, task.case, stimulus, task.repeat, log)
        if tape.must_start_over:
            tape.start_over()
            call = await answer(self.caller, task.case, stimulus, task.repeat, log)
        call = call.after(lost)
        row: Evidence = {
            "id": task.case.id,
            "repeat": task.repeat,
            "case": case,
            "output": call.output,
            "error": call.error,
            "latency_ms": call.latency_ms,
            "attempts": call.attempts,
            "checks": {},
        }
        if original := tape.original:
            row["replays"] = original, task.repeat
        if reference := stimulus.get("context_ref"):
            row["context_id"] = self.context_id(reference)
        tape.move_calls_to(row)
        return row

    async def _complete(self, task: Task) -> None:
        if not self.journal.has(task.case.id, task.repeat):
            with self.job.recorder.tape(task.case.id, task.repeat) as tape:
                await self._answer_and_score(task, tape)
            if self.job.after_sample:
                self.job.after_sample()

    async def _answer_and_score(self, task: Task, tape: Tape) -> None:
        stimulus = self.with_context(task.case.stimulus)
        checks = self.job.suite.checks_of(task.case)
        row = await self._answered(task, stimulus, tape)
        if row["output"] is None:
            # An error page is never graded as an answer.
            row["checks"] = unanswered(checks, row["case"])
        elif not row["checks"] or any(loaded.name not in row["checks"] for loaded in checks):
            row["output"] = dict(Output(row["output"]))  # the evidence keeps the thinking apart from the answer
            output = row["output"] | {"latency_ms": row["latency_ms"]}
            if not task.prior and any(loaded.is_slow for loaded in checks):
                self.journal.add_unscored(row)
            row["checks"] = await score(checks, row["case"] | stimulus, output, self.run_context, row["checks"])
        tape.move_calls_to(row)
        self.journal.add(row)

    async def run(self, pool: Pool, handed_out: asyncio.Event) -> None:
        await self._start(pool.concurrency)
        await pool.each(
            self._tasks(handed_out),
            self._complete,
            width=self.caller.spec.concurrency if self.caller else DEFAULT_WIDTH,
            label=self.job.suite.suite.label,
            total=self.job.task_count + sum(map(self._repeats, self.job.cases)),
        )


def execute_all(jobs: Sequence[Job], pool: Pool) -> list[EvregError | None]:
    """Fill each job's journal, and say why it ended early if it did. One job's failure does not stop the others.

    A job starts as soon as the one before it has no work left for a free worker. So a budget that runs out leaves
    whole runs, and only a few systems are up at a time.
    """
    endings: list[EvregError | None] = [Interrupted("it was interrupted") for _ in jobs]

    async def run_one(number: int, handed_out: asyncio.Event) -> None:
        job = jobs[number]
        try:
            async with pool.context(job.check_checkout, job.journal.redactor) as run_context:
                await _Execution(job, run_context).run(pool, handed_out)
            endings[number] = None
        except EvregError as error:
            endings[number] = error
        finally:
            handed_out.set()

    async def run_all() -> None:
        started: list[asyncio.Task[None]] = []
        async with asyncio.TaskGroup() as group:
            for number, job in enumerate(jobs):
                if clashing := [task for task, other in zip(started, jobs, strict=False) if job.clashes_with(other)]:
                    await asyncio.wait(clashing)
                started.append(group.create_task(run_one(number, handed_out := asyncio.Event())))
                await handed_out.wait()

    try:
        pool.run(run_all())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    except Interrupted:
        pass
    return endings


def execute(job: Job, pool: Pool) -> RunStopped | None:
    """Like `execute_all` for one job, except that a fault in its definitions is raised."""
    [ending] = execute_all([job], pool)
    if ending is None or isinstance(ending, RunStopped):
        return ending
    raise ending
