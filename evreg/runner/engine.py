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
        self.has_slow_checks = any(loaded.is_slow for loaded in job.suite.all_checks())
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

    async def _answer(self, case: Case, stimulus: dict[str, Any], repeat: int, tape: Tape) -> Evidence:
        assert self.caller
        lost = self.journal.lost_attempts(case.id, repeat)
        log = partial(self.journal.add_cost, case.id, repeat)
        call = await answer(self.caller, case, stimulus, repeat, log)
        if tape.must_start_over:
            tape.start_over()
            call = await answer(self.caller, case, stimulus, repeat, log)
        output, error, latency_ms, attempts = call.after(lost) if lost else call
        row: Evidence = {
            "id": case.id,
            "repeat": repeat,
            "case": {},
            "output": output,
            "error": error,
            "latency_ms": latency_ms,
            "attempts": attempts,
            "checks": {},
        }
        if tape.calls and (original := tape.original):
            row["replays"] = original, repeat
        if reference := stimulus.get("context_ref"):
            row["context_id"] = self.context_id(reference)
        tape.move_calls_to(row)
        return row

    async def _complete(self, task: Task) -> None:
        case, repeat, prior = task
        job, journal = self.job, self.journal
        if journal.has(case.id, repeat):
            return
        stimulus, checks = self.with_context(case.stimulus), job.suite.checks_of(case)
        with job.recorder.tape(case.id, repeat) as tape:
            row = journal.unscored(case.id, repeat) or prior or await self._answer(case, stimulus, repeat, tape)
            row["case"], kept = {"id": case.id, **case.stimulus, **case.key}, row["checks"]
            if row["output"] is None:
                # An error page is never graded as an answer.
                row["checks"] = unanswered(checks, row["case"])
            elif not kept or any(loaded.name not in kept for loaded in checks):
                output = Output(row["output"])
                row["output"] = dict(output)  # the evidence keeps the thinking apart from the answer
                output["latency_ms"] = row["latency_ms"]
                if self.has_slow_checks and not prior and any(loaded.is_slow for loaded in checks):
                    journal.add_unscored(row)
                row["checks"] = await score(checks, row["case"] | stimulus, output, self.run_context, kept)
            tape.move_calls_to(row)
        journal.add(row)
        if job.after_sample:
            job.after_sample()

    async def run(self, pool: Pool, handed_out: asyncio.Event) -> None:
        await self._start(pool.concurrency)
        job, suite, caller = self.job, self.job.suite.suite, self.caller
        counts = [max(suite.repeats_of(case), caller.system.repeats(case.id)) for case in job.cases] if caller else []

        def tasks() -> Iterator[Task]:
            yield from job.tasks
            for case, count in zip(job.cases, counts, strict=True):
                for repeat in range(count):
                    yield Task(case, repeat)
            handed_out.set()

        width = caller.spec.concurrency if caller else DEFAULT_WIDTH
        await pool.each(tasks(), self._complete, width=width, label=suite.label, total=job.task_count + sum(counts))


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
