"""Running many samples at once."""

import asyncio
import signal
import threading
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from evreg.checks.base import SlowCheck
from evreg.errors import Interrupted, RunStopped
from evreg.models.outcomes import CheckEvidence, Evidence, Unscored
from evreg.models.project import SystemInputs
from evreg.models.suite import Case
from evreg.project.documents import decode
from evreg.project.project import Project
from evreg.project.resources import located_at
from evreg.project.suites import LoadedSuite
from evreg.runner.answering import answer, require_playable
from evreg.runner.journal import Journal
from evreg.runner.scoring import score
from evreg.systems.base import Checkout, System
from evreg.systems.budget import Budget
from evreg.systems.caller import Caller
from evreg.systems.run_context import RunContext

T = TypeVar("T")
Progress = Callable[[str, int, int], None]  # suite, samples done, samples in all
SCORING_CONCURRENCY = 8


class Task(NamedTuple):
    """One repeat of one case. With `prior`, its output and whatever checks it lists are kept."""

    case: Case
    repeat: int
    prior: Evidence | None = None


@dataclass(frozen=True)
class Job:
    suite: LoadedSuite
    check_place: Checkout
    # The project whose system answers, and whose files `context_ref` names.
    project: Project
    system: SystemInputs | None = None
    system_place: Checkout | None = None
    remote: System | None = None  # stands in for the local system
    cases: Sequence[Case] = ()  # to be answered afresh
    tasks: Iterable[Task] = ()  # from stored evidence
    task_count: int = 0
    budget: Budget = field(default_factory=Budget)
    cache: Path | None = None
    concurrency: int | None = None
    progress: Progress | None = None


class _Execution:
    def __init__(self, job: Job, journal: Journal, run_context: RunContext) -> None:
        self.job, self.journal, self.run_context = job, journal, run_context
        self.caller: Caller | None = None
        self.done = self.total = 0
        self.stopped: RunStopped | None = None
        self.context = lru_cache(maxsize=64)(self._read_context)

    def _read_context(self, reference: str) -> str | None:
        tree, path = self.job.project.tree, self.job.project.path(reference)
        data = tree.read(path) if tree.is_file(path) else None
        # Folders and binary files are left for the system to open.
        return None if data is None or b"\0" in data else decode(data, path).replace("\r\n", "\n")

    def _stimulus(self, case: Case) -> dict[str, Any]:
        stimulus = dict(case.stimulus)
        if "context" not in stimulus and "context_ref" in stimulus:
            stimulus["context"] = self.context(stimulus["context_ref"])
        return stimulus

    async def start(self) -> Iterator[Task]:
        job = self.job
        if job.system:
            spec = job.system.spec.model_copy(update={"concurrency": job.concurrency or job.system.spec.concurrency})
            with located_at(job.project.config_position("systems", job.system.name)):
                self.caller = await self.run_context.caller(spec, job.system_place, job.remote)
            require_playable(self.caller, job.cases)
        for loaded in job.suite.all_checks():
            if isinstance(loaded.check, SlowCheck):
                with located_at(loaded.where):
                    await loaded.check.start(self.run_context)
        self.total = job.task_count + sum(map(self._repeats, job.cases))
        return self._tasks()

    def _repeats(self, case: Case) -> int:
        assert self.caller
        return max(self.job.suite.suite.repeats_of(case), self.caller.system.repeats(case.id))

    def _tasks(self) -> Iterator[Task]:
        yield from self.job.tasks
        yield from (Task(case, repeat) for case in self.job.cases for repeat in range(self._repeats(case)))

    async def _answered(self, task: Task, stimulus: dict[str, Any]) -> Evidence:
        case = {"id": task.case.id, **task.case.stimulus, **task.case.key}
        if prior := self.journal.unscored(task.case.id, task.repeat) or task.prior:
            prior["case"] = case
            return prior
        assert self.caller
        call = await answer(self.caller, task.case, stimulus, task.repeat)
        return {
            "id": task.case.id,
            "repeat": task.repeat,
            "case": case,
            "output": call.output,
            "error": call.error,
            "latency_ms": call.latency_ms,
            "attempts": call.attempts,
            "checks": {},
        }

    async def _complete(self, task: Task) -> None:
        stimulus = self._stimulus(task.case)
        checks = self.job.suite.checks_of(task.case)
        row = await self._answered(task, stimulus)
        if row["output"] is None:
            # An error page is never graded as an answer.
            row["checks"] = {name: CheckEvidence(score=Unscored.ERROR) for name in task.case.metrics}
        else:
            output = row["output"] | {"latency_ms": row["latency_ms"]}
            if not task.prior and any(loaded.is_slow for loaded in checks):
                self.journal.add_unscored(row)
            row["checks"] = await score(checks, row["case"] | stimulus, output, self.run_context, row["checks"])
        self.journal.add(row)

    async def work(self, tasks: Iterator[Task]) -> None:
        """After a stop, calls in flight still finish: they are paid for."""
        while not self.stopped and (task := next(tasks, None)):
            try:
                if not self.journal.has(task.case.id, task.repeat):
                    await self._complete(task)
            except RunStopped as stop:
                self.stopped = self.stopped or stop
                return
            self.done += 1
            if self.job.progress:
                self.job.progress(self.job.suite.suite.label, self.done, self.total)
            if self.done % 256 == 0:
                await asyncio.sleep(0)  # lets signals in when nothing else ever waits

    @property
    def width(self) -> int:
        return self.caller.spec.concurrency if self.caller else self.job.concurrency or SCORING_CONCURRENCY


async def _execute(job: Job, journal: Journal) -> RunStopped | None:
    async with AsyncExitStack() as stack:
        execution = _Execution(
            job, journal, RunContext(job.check_place, stack, job.budget, journal.redactor, job.cache)
        )
        try:
            tasks = await execution.start()
            async with asyncio.TaskGroup() as group:
                for _ in range(execution.width):
                    group.create_task(execution.work(tasks))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        except asyncio.CancelledError:
            return Interrupted("it was interrupted")
        return execution.stopped


async def _cancelled_by_signals(work: Coroutine[Any, Any, T]) -> T:
    task = asyncio.ensure_future(work)
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    return await task


def run_async(work: Coroutine[Any, Any, T]) -> T:
    """Also works where a loop is already running, as in a notebook."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, work).result()
    return asyncio.run(_cancelled_by_signals(work))


def execute(job: Job, journal: Journal) -> RunStopped | None:
    """Fill the journal. Returns why the job ended early, if it did."""
    return run_async(_execute(job, journal))
