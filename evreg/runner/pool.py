"""The one worker pool. Runs, judges, calibration, live traffic and samples all make their calls through it."""

import asyncio
import signal
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, TypeVar

from evreg.errors import Interrupted, RunStopped
from evreg.models.outcomes import total
from evreg.models.records import CallCounts
from evreg.systems.base import Checkout
from evreg.systems.budget import Budget
from evreg.systems.caller import Throttle
from evreg.systems.run_context import RunContext
from evreg.systems.secrets import Redactor

T = TypeVar("T")
Progress = Callable[[str, int, int], None]  # what is being worked on, items done, items in all
DEFAULT_WIDTH = 8
_STAGGER_SECONDS = 0.001
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


async def _cancelled_by_signals(work: Coroutine[Any, Any, T]) -> T:
    task = asyncio.ensure_future(work)
    if threading.current_thread() is threading.main_thread():
        for number in _STOP_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    return await task


def _loop_is_running() -> bool:
    with suppress(RuntimeError):
        return asyncio.get_running_loop().is_running()
    return False


class Pool:
    """One for each command, so that all of its calls share one budget and one limit on concurrency."""

    def __init__(self, budget: float | None = None, concurrency: int | None = None, progress: Progress | None = None):
        self.budget = Budget(budget)
        self.concurrency = concurrency  # replaces each system's own setting
        self.progress = progress
        self.calls = CallCounts()
        self.spent: float | None = 0.0  # None once a call's price is unknown
        self._workers = 0

    def count(self, calls: CallCounts, spent: float | None) -> None:
        """Add a piece of work to the command's totals, whether or not it was finished."""
        self.calls, self.spent = self.calls + calls, total([self.spent, spent])

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Raises `Interrupted` on a signal. The other methods are used inside `work`."""
        # These belong to one event loop.
        self._worker_ended, self._throttles = asyncio.Event(), dict[Hashable, Throttle]()
        try:
            if not _loop_is_running():
                return asyncio.run(_cancelled_by_signals(work))
            with ThreadPoolExecutor(1) as thread:  # as in a notebook
                return thread.submit(asyncio.run, work).result()
        except asyncio.CancelledError:
            raise Interrupted("it was interrupted") from None
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    @asynccontextmanager
    async def context(self, checkout: Checkout, redactor: Redactor) -> AsyncIterator[RunContext]:
        """Systems and judges that are opened through the context are closed with it."""
        async with AsyncExitStack() as stack:
            yield RunContext(checkout, stack, self.budget, self._throttles, redactor)

    def _end_worker(self, _: asyncio.Task[None]) -> None:
        self._workers -= 1
        self._worker_ended.set()

    async def each(
        self,
        items: Iterable[T],
        work: Callable[[T], Awaitable[None]],
        *,
        width: int = DEFAULT_WIDTH,
        label: str = "",
        total: int = 0,
    ) -> None:
        """Do `work` on every item, `width` at a time. Workers of other calls to this method count towards `width`.

        `RunStopped` is raised only after the calls in flight have finished, since they are paid for.
        """
        waiting, stops, done = iter(items), list[RunStopped](), 0
        width = self.concurrency or width

        async def worker() -> None:
            nonlocal done
            try:
                for item in waiting:
                    if stops:
                        return
                    await work(item)
                    done += 1
                    if self.progress and label:
                        self.progress(label, done, total)
                    if done % 256 == 0:
                        await asyncio.sleep(0)  # lets signals in when nothing else ever waits
            except RunStopped as stop:
                stops.append(stop)

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(width):
                    while self._workers >= width:
                        self._worker_ended.clear()
                        await self._worker_ended.wait()
                    self._workers += 1
                    (task := group.create_task(worker())).add_done_callback(self._end_worker)
                    # Calls that start together end together, and then wait for each other's turn on the CPU.
                    await asyncio.sleep(_STAGGER_SECONDS)
                    if task.done():  # no work is left for another
                        break
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        if stops:
            raise stops[0]
