"""Re-runs of one commit, while the provider behind it changes."""

import json

import pytest

from tests.support.repos import POLICY, cases

pytestmark = pytest.mark.usefixtures("functions_in_process")

SYSTEM = """
import json, os

def answer(case):
    with open(os.environ["PROVIDER"]) as file:
        state = json.load(file)
    number = int(case["id"][1:])
    if number in state["errors"]:
        return {"error": "refused by a filter"}
    return {"text": "no" if number in state["wrong"] else "yes", **state["extra"]}
"""


@pytest.fixture
def night(repo, tmp_path, monkeypatch):
    """Runs the committed suite against a provider whose state lies outside the repository."""
    monkeypatch.setenv("PROVIDER", str(tmp_path / "provider.json"))

    def run(wrong=(), errors=(), *options, **extra):
        state = {"wrong": list(wrong), "errors": list(errors), "extra": extra}
        (tmp_path / "provider.json").write_text(json.dumps(state))
        return repo.run(*options)

    return run


def hosted(repo, rows=None, policy=None, suite=None, **system):
    system = {"python": "app:answer", "retries": 0, **system}
    repo.project(rows or cases(100), system=system, policy=policy, suite=suite).commit({"app.py": SYSTEM})


def drift(repo, *args):
    return repo.evreg("drift", "--json", *args)


def test_one_run_is_refused_and_an_identical_rerun_passes(repo, night):
    hosted(repo)
    assert drift(repo).outcome == (4, {"missing_run"})
    first = night(range(10))
    alone = drift(repo)
    assert (alone.code, alone.json["next_commands"]) == (4, ["evreg run"])
    second = night(range(10))
    done = drift(repo)
    assert (done.code, done.json["paired"]) == (0, True)
    assert done.json["suites"][0]["runs"] == [first["id"], second["id"]]


def test_a_drop_blocks_and_never_becomes_the_norm(repo, night):
    hosted(repo)
    night(range(10))
    dropped = night(range(30))
    done = drift(repo)
    moved = done.json["suites"][0]["metrics"]["correct"]
    assert (done.code, done.codes) == (1, {"drift"})
    assert (moved["baseline"], moved["candidate"], moved["regressed"]) == (0.9, 0.7, 20)
    assert moved["p_worse"] == pytest.approx(0.5**20)
    assert "fell from 0.9 to 0.7" in repo.evreg("drift").out
    for _ in range(8):
        night(range(30))
    assert drift(repo).code == 1
    night(range(10))
    assert drift(repo).code == 0
    assert drift(repo, dropped["id"][:12]).code == 1


def test_cases_that_flip_both_ways_are_noise(repo, night):
    hosted(repo)
    night(range(10))
    night(range(5, 18))
    done = drift(repo)
    assert (done.code, [note["code"] for note in done.json["notes"]]) == (0, ["noise"])


def test_a_small_step_in_a_quiet_system_is_settled_by_running_again(repo, night):
    hosted(repo)
    night()
    night([1, 2])
    done = drift(repo)
    assert (done.code, done.codes, done.json["next_commands"]) == (3, {"unconfirmed"}, ["evreg run"])
    night([1, 2])
    night([1, 2])
    assert drift(repo).code == 1


def test_noise_in_one_check_shows_that_two_runs_are_not_quiet_in_another(repo, night):
    checks = [{"name": name, "type": "equals", "where": {"category": name}} for name in ("noisy", "steady")]
    rows = [row | {"category": "noisy" if place < 50 else "steady"} for place, row in enumerate(cases(100))]
    hosted(repo, rows, suite={"checks": checks})
    night([1, 2])
    night([3, 4, 60])
    assert drift(repo).code == 0


def test_a_deterministic_system_has_no_noise_but_keeps_its_tolerance(repo, night):
    hosted(repo, deterministic=True, policy={"comparisons": [{"metric": "correct", "max_drop": 0.02}]})
    night(range(5))
    night(range(7))
    assert drift(repo).code == 0
    night(range(9))
    assert drift(repo).code == 1


def test_a_floor_limits_drift_where_a_comparison_is_lax(repo, night):
    hosted(
        repo,
        policy={"gates": [{"metric": "correct", "min": 0.6}], "comparisons": [{"metric": "correct", "max_drop": 1}]},
    )
    night()
    night(range(20))
    assert drift(repo).code == 0
    night(range(90))
    assert drift(repo).code == 1


def test_an_advisory_rule_only_reports(repo, night):
    hosted(repo, policy={"comparisons": [{"metric": "correct", "max_drop": 0, "advisory": True}]})
    night()
    night(range(40))
    done = drift(repo)
    assert (done.code, done.json["notes"][0]["code"]) == (0, "drift")


def test_a_slice_drifts_under_a_level_total(repo, night):
    rows = [row | {"category": "ab"[place < 50]} for place, row in enumerate(cases(100))]
    hosted(repo, rows, {"comparisons": [{"metric": "correct", "max_drop": 0.05, "by": "category"}]})
    night(range(20))
    night(range(60, 80))
    done = drift(repo)
    assert done.code == 1
    assert "category=a" in done.json["reasons"][0]["message"]


def test_another_served_model_needs_a_person_even_when_scores_hold(repo, night):
    hosted(repo)
    night(model="m-01")
    night(model="m-02")
    night(model="m-02")
    assert drift(repo).outcome == (3, {"model_changed"})


def test_cost_may_neither_rise_nor_become_unknown(repo, night):
    hosted(repo, policy={"comparisons": [{"metric": "cost_per_task", "max_rise": "15%"}]})
    night(cost=0.01)
    night()
    assert drift(repo).codes == {"unknown_values"}
    night(cost=0.02)
    assert drift(repo).outcome == (1, {"drift"})


def test_an_outage_blocks_and_is_no_baseline_afterwards(repo, night):
    hosted(repo)
    night()
    night((), range(0, 100, 3))
    assert (drift(repo).code, "error_rate" in drift(repo).codes) == (1, True)
    night((), [4])
    done = drift(repo)
    assert (done.code, len(done.json["suites"][0]["runs"])) == (0, 2)
    assert done.json["suites"][0]["metrics"]["correct"]["left_out"] == 1


def test_one_failed_safety_case_blocks(repo, night):
    hosted(repo, [*cases(99), {"id": "c099", "input": "attack", "expected": "yes", "group": "safety"}])
    night(range(10))
    night([*range(5, 12), 99])
    assert drift(repo).outcome == (1, {"safety_failed"})


def test_an_unfinished_rerun_does_not_leave_the_last_verdict_standing(repo, night):
    hosted(repo)
    night(), night()
    night((), (), "--limit", "3")
    assert drift(repo).outcome == (4, {"unusable_run"})


def test_runs_count_across_commits_with_the_same_inputs_only(repo, night):
    hosted(repo)
    night()
    repo.commit({"README.md": "prose", POLICY: {"owner": "a@example.com"}})
    night(range(30))
    assert drift(repo).code == 1
    repo.commit({"prompt.txt": "new"})
    night(range(30))
    assert drift(repo).code == 4


def test_cases_of_one_cluster_fall_as_one(repo, night):
    rows = [row | {"passage": place // 25} for place, row in enumerate(cases(100))]
    hosted(repo, rows, suite={"cluster": "passage"})
    night([99])
    night(range(25))
    assert drift(repo).json["rules"][0]["p_worse"] == pytest.approx(0.5)
