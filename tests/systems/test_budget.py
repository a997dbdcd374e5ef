"""Spending passes the budget by at most the calls in flight, whatever befalls the calls."""

import asyncio
from contextlib import suppress
from itertools import cycle
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evreg.errors import RunStopped
from evreg.models.config import SystemSpec
from evreg.runner.pool import Pool
from evreg.systems.base import ALONE, CallFailed, Checkout, ProcessLost, Reply, System, timed_out
from evreg.systems.prices import list_price
from evreg.systems.secrets import Redactor
from tests.support.calling import ask_each
from tests.support.chat_server import DROP, Fails
from tests.support.judged import CHECK, calibrate, judged_project, verdict
from tests.support.repos import SUITE, cases

FATES = ["answer", "answer", "time out", "crash", "raise", "rate limit", "unusable reply", "reported error"]


class Metered(System):
    """Bills `price` for every call but a rate-limited one, whether or not the caller ever hears of it."""

    def __init__(self, price, script):
        self.price, self.script, self.billed = price, cycle(script), 0

    async def call(self, request, repeat):
        fate, turns_of_the_loop = next(self.script)
        self.billed += 0 if fate == "rate limit" else self.price
        for _ in range(turns_of_the_loop):
            await asyncio.sleep(0)
        replies = {"answer": {"text": "yes"}, "unusable reply": {}}
        if fate in replies:
            return Reply(replies[fate] | {"cost": self.price}, 1)
        if fate == "reported error":
            return Reply({"error": "no"}, 1)
        raise {
            "time out": timed_out(1, retryable=True),
            "crash": (CallFailed if ALONE in request else ProcessLost)("crash", "died"),
            "raise": CallFailed("exception", "no"),
            "rate limit": CallFailed("http", "later", retryable=True, free=True),
        }[fate]


scripts = st.lists(st.tuples(st.sampled_from(FATES), st.integers(0, 5)), min_size=1, max_size=30)


@given(
    spenders=st.lists(st.tuples(st.sampled_from([0.1, 1, 3]), scripts), min_size=1, max_size=2),
    limit=st.integers(6, 40),
    concurrency=st.integers(1, 8),
    retries=st.integers(0, 3),
)
def test_spending_passes_the_budget_by_at_most_the_calls_in_flight(spenders, limit, concurrency, retries):
    pool, systems = Pool(limit), [Metered(*spender) for spender in spenders]
    specs = [SystemSpec(python=f"app:f{n}", concurrency=concurrency, retries=retries) for n in range(len(systems))]

    async def run():
        async with pool.context(Checkout(Path(), Path(), {}), Redactor([], {})) as context:
            callers = [await context.caller(spec, system=system) for spec, system in zip(specs, systems, strict=True)]

            async def sample(_):
                for caller in callers:
                    await caller.call({})

            await pool.each(range(50), sample, width=concurrency)

    with pytest.MonkeyPatch.context() as patch, suppress(RunStopped):
        patch.setattr("evreg.systems.caller.FIRST_BACKOFF_SECONDS", 0)
        pool.run(run())
    in_flight = concurrency * sum(system.price for system in systems)
    assert sum(system.billed for system in systems) <= limit + in_flight + 1e-6


def test_calls_that_a_real_crash_makes_again_count_in_the_budget_and_the_results(tmp_path):
    (tmp_path / "app.py").write_text(
        "import os, time\n"
        "def answer(case):\n"
        "    with open('bill', 'a') as bill: bill.write('$')\n"
        "    time.sleep(0.1 if case['id'] == 'c2' else 0 if case['id'] == 'c0' else 0.3)\n"
        "    return os._exit(1) if case['id'] == 'c2' else {'text': 'yes', 'cost': 1}\n"
    )
    pool = Pool(100)
    calls = ask_each({"python": "app:answer", "concurrency": 2}, [{"input": "q"}] * 3, root=tmp_path, pool=pool)
    assert [call.cost for call in calls] == [1, 2, None]
    assert pool.budget.spent == len((tmp_path / "bill").read_text()) == 5


def test_the_record_counts_lost_calls_of_failed_and_of_unfinished_cases(repo, server):
    server.script = ["yes", DROP, DROP, Fails(503), Fails(503), DROP]
    repo.project(cases(4), system=server.spec(price={"input": 1e4, "output": 0}, concurrency=1, retries=1)).commit()
    stopped = repo.run("--budget", "4")
    assert (stopped["status"], stopped["cost"], stopped["spent"]) == ("partial", 4, 4)
    assert repo.run("--resume")["cost"] == 5


def test_every_attempt_of_a_judge_counts_even_if_its_case_was_not_finished(repo, server, monkeypatch):
    monkeypatch.setattr("evreg.systems.caller.FIRST_BACKOFF_SECONDS", 0)
    server.answer = lambda request: verdict("pass")
    judged_project(repo, server.spec(price={"input": 1e4, "output": 0}, concurrency=1), count=1)
    other = CHECK | {"name": "other", "rubric": {"question": "Is it short?", "pass": "It is.", "fail": "It is not."}}
    repo.update(SUITE, checks=[CHECK, other]).commit()
    assert repo.evreg("run", "--budget", "1").code != 0  # the second check is never asked
    server.script = [DROP, Fails(503)]
    run = repo.run("--resume")
    assert (run["calls"], run["judge_cost"], run["spent"]) == ({"made": 4, "reused": 0}, 3, 3)


def test_a_judge_call_that_states_no_usage_counts_as_a_typical_one_in_a_run_its_retry_and_a_calibration(repo, server):
    server.answer = lambda request: (
        DROP if "answer 0" in request.prompt or "kind 0" in request.prompt else verdict("pass")
    )
    judged_project(repo, server.spec(price={"input": 1e4, "output": 0}, retries=0), count=3).commit()
    run, retry = repo.run(), repo.run("--retry-errors")
    assert [(item["spent"], item["judge_cost"]) for item in (run, retry)] == [(3, 3), (1, 4)]
    assert calibrate(repo).json["judge_cost"] == 30


@pytest.mark.filterwarnings("error")
def test_a_count_that_the_price_list_does_not_know_is_left_out():
    usage = {"input_tokens": 100, "output_tokens": 10}
    plain, more = (list_price(usage | extra, ["gpt-4o"], "openai", "") for extra in ({}, {"gpu_seconds": 3}))
    assert plain == more > 0
