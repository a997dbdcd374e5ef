"""The worker pool, in memory."""

import asyncio

import pytest

from evreg.errors import RunStopped
from evreg.runner.pool import Pool


def test_work_side_by_side_shares_one_limit_on_concurrency():
    pool, running, peaks, all_busy = Pool(concurrency=3), set(), [], asyncio.Event()

    async def work(item):
        running.add(item)
        peaks.append(len(running))
        if len(running) == 3:
            all_busy.set()
        await all_busy.wait()
        await asyncio.sleep(0.002)
        running.remove(item)

    async def both():
        await asyncio.gather(pool.each(range(10), work), pool.each(range(10, 20), work))

    pool.run(both())
    assert (len(peaks), max(peaks)) == (20, 3)


def test_a_stop_lets_work_in_flight_finish_and_starts_no_more():
    pool, finished, stopped = Pool(), [], asyncio.Event()

    async def work(item):
        if item == 2:
            stopped.set()
            raise RunStopped("no credit")
        await stopped.wait()
        finished.append(item)

    with pytest.raises(RunStopped, match="no credit"):
        pool.run(pool.each(range(10), work, width=3))
    assert finished == [0, 1]
