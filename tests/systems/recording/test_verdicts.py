"""Reusing a judge's verdicts."""

import pytest

from tests.support.judged import CHECK, POLITE, RUBRIC, calibrate, judged_project, replies, verdict
from tests.support.repos import CASES, CONFIG, OUTPUTS, SUITE, cases


def judge(model, **params):
    chat = {"provider": "openai", "base_url": f"{model.url}/v1"}
    return {"chat": chat, "model": {"id": "j", "params": params}, "price": {"input": 1000, "output": 1000}}


@pytest.fixture
def project(repo, model):
    model.says = lambda body: verdict("fail" if "RUDE" in str(body["messages"][1]) else "pass")
    judged_project(repo, judge(model), count=3).record()
    model.take()
    return repo


def test_a_verdict_is_reused_only_for_the_very_same_request(project, model):
    def calls(files, *options):
        project.commit(files)
        run = project.run("--if-needed", *options)
        assert run["calls"]["made"] == len(model.requests)
        assert run["spent"] == pytest.approx(0.015 * len(model.requests))
        return model.take()

    assert calls({OUTPUTS: replies(3, RUDE=[1]), RUBRIC: POLITE | {"description": "new"}}) == 1
    assert calls({"app.txt": ""}, "--no-cache") == 3
    assert calls({CASES: cases(3, context="more")}) == 3
    project.update(SUITE, checks=[CHECK | {"name": "renamed"}])
    assert calls({}) == 0
    project.update(CONFIG, judges={"default": judge(model, temperature=1)})
    assert calls({}) == 3


def test_a_plain_run_asks_the_judge_afresh(project, model):
    assert (project.run()["calls"], model.take()) == ({"made": 3, "reused": 0}, 3)


def test_reused_verdicts_are_asked_again_once_another_model_is_served(project, model):
    model.served = "j-next"
    project.commit({OUTPUTS: replies(3, RUDE=[1])})
    assert (project.run("--if-needed")["calls"]["made"], model.take()) == (3, 3)


def test_a_dry_run_leaves_out_the_outputs_and_verdicts_that_are_stored(repo, model):
    model.says = lambda body: verdict("pass")
    judged_project(repo, judge(model), count=3, system={"python": "bot:answer"})
    repo.record({"bot.py": "answer = lambda case: case['id']"})
    repo.commit({CASES: cases(4)})
    estimate = repo.evreg("run", "--if-needed", "--dry-run", "--json").json
    assert (estimate["system_calls"], estimate["judge_calls"]) == (1, 1)


def test_a_calibration_that_was_stopped_pays_only_for_the_rest_and_the_next_one_for_all(project, model):
    assert calibrate(project, "--budget", "0.2").code != 0
    assert 0 < len(model.requests) < 30
    assert (calibrate(project).json["n"], model.take()) == (30, 30)
    assert (calibrate(project).json["n"], model.take()) == (30, 30)
