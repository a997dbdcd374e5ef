"""The worker pool, in memory."""

import asyncio

import pytest

from evreg.errors import RunStopped
from evreg.runner.pool import Pool


def test_work_side_by_side_shares_one_limit_on_concurrency():
    pool, running, peaks = Pool(concurrency=3), set(), []

    async def work(item):
        running.add(item)
        peaks.append(len(running))
        await asyncio.sleep(0.001)
        running.remove(item)

    async def both():
        await asyncio.gather(pool.each(range(10), work), pool.each(range(10, 20), work))

    pool.run(both())
    assert (len(peaks), max(peaks)) == (20, 3)


def test_a_stop_lets_work_in_flight_finish_and_starts_no_more():
    pool, finished = Pool(), []

    async def work(item):
        await asyncio.sleep(0.01 * item)
        if item == 0:
            raise RunStopped("no credit")
        finished.append(item)

    with pytest.raises(RunStopped, match="no credit"):
        pool.run(pool.each(range(10), work, width=3))
    assert finished == [1, 2]
