"""The sampled test and its planner, on simulated systems. `benchmarks.simulation` has the full figures."""

import random

import pytest

from benchmarks.simulation import HISTORY, SETTINGS, cell, quick_trial, whole_trial
from evreg.gating.sampling import OpenQuestion, next_round
from evreg.stats.sequential import Draws, Question

ROOM = {"candidate": 2000, "baseline": 1000}


def unchanged(ids):
    return OpenQuestion(Question(dict.fromkeys(ids, Draws((1.0,), (1.0,))), 0.0, 0.0, 0.05), ROOM, ["correct"])


def test_an_unchanged_system_is_seldom_stopped_and_seldom_sampled():
    stopped, extra_runs = cell(quick_trial, 100, "none", HISTORY, trials=80, seed=1)
    assert (stopped <= 0.05, extra_runs < 2) == (True, True)


@pytest.mark.parametrize("change", ["concentrated", "noisy cases", "spread", "one case"])
def test_a_small_regression_is_stopped(change):
    assert cell(quick_trial, 100, change, HISTORY, trials=20, seed=1)[0] >= 0.75


def test_reuse_and_a_drifting_provider_stop_no_honest_change():
    generator = random.Random(1)
    assert not any(whole_trial(100, "none", SETTINGS["reuse and drift"], generator).stopped for _ in range(5))


def test_slices_are_sampled_in_one_round():
    assert next_round([unchanged("abc"), unchanged("def")], {}).repeats == dict.fromkeys("abcdef", 1)


def test_a_case_that_may_have_broken_is_followed_up_alone():
    cases = dict.fromkeys("abc", Draws((1.0,), (1.0,))) | {"d": Draws((0.0,), (1.0,))}
    planned = next_round([OpenQuestion(Question(cases, 0.25, 0.0, 0.05, pass_mark=1.0), ROOM)], {})
    assert (planned.repeats, planned.follow_up) == ({"d": 1}, True)


def test_a_baseline_that_never_failed_is_sampled_once_the_change_plainly_does():
    flaky, steady = Draws((1.0, 0.0) * 4, (1.0,)), Draws((1.0,) * 8, (1.0,))
    cases = dict.fromkeys("abc", flaky) | dict.fromkeys("def", steady)
    assert next_round([OpenQuestion(Question(cases, 0.25, 0.0, 0.05, pass_mark=1.0), ROOM)], {}).side == "baseline"
