"""Getting a result at the least cost."""

import pytest

from evreg.ledger.contents import read_results, read_suite
from evreg.runner.journal import Journals
from evreg.workflows.estimate import estimate_plans
from evreg.workflows.measuring import carry_out
from evreg.workflows.options import RunOptions
from evreg.workflows.plans import plan_run, plan_sample
from evreg.workflows.session import Session
from evreg.workflows.target import RunTarget
from tests.support.judged import judged_project
from tests.support.repos import CASES, SUITE, cases

pytestmark = pytest.mark.usefixtures("functions_in_process")

APP = """
    import os
    def answer(case):
        with open(os.environ["CALLS"], "a") as calls:
            calls.write(case["id"] + "\\n")
        assert case["id"] not in os.environ.get("DOWN", "")
        return "yes"
"""
CHECKS = [{"name": "correct", "type": "equals"}, {"name": "private", "type": "pii"}]


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """Gives the cases that were asked since it was last called."""
    (log := tmp_path / "calls").touch()
    monkeypatch.setenv("CALLS", str(log))

    def take():
        asked = sorted(log.read_text().split())
        log.write_text("")
        return asked

    return take


@pytest.fixture
def project(repo, calls):
    repo.project(cases(4), system={"python": "app:answer"}).commit({"app.py": APP})
    return repo


def target(repo, at=None, suite_from=None):
    session = Session(repo.path)
    source = session.project(suite_from or at)
    return RunTarget(session, session.project(at), source, source.suite("qa"))


def ensure_run(target, options):
    return carry_out(plan_run(target, options))


def results(repo, run):
    ledger = Session(repo.path).ledger
    return read_results(ledger, run, read_suite(ledger, run))


def test_a_suite_edit_pays_only_for_new_cases_and_names_the_samples_that_it_repeats(project, calls):
    first = ensure_run(target(project), RunOptions()).run
    project.branch().update(SUITE, checks=CHECKS).commit({CASES: cases(5)})
    calls()
    assert estimate_plans([plan_run(target(project), RunOptions())]).calls == 1
    second = ensure_run(target(project), RunOptions())
    assert (calls(), dict(second.run.record.calls)) == (["c004"], {"made": 1, "reused": 4})
    third = ensure_run(target(project, "main", "HEAD"), RunOptions()).run
    assert (calls(), third.record.purpose) == ([], "suite_from")
    replays = [samples[0].replays for samples in results(project, third).values()]
    assert replays == [(first.id, 0)] * 4 + [(second.run.id, 0)]


def test_an_unhealthy_run_has_only_its_errors_asked_again(project, calls, monkeypatch):
    monkeypatch.setenv("DOWN", "c001")
    ensure_run(target(project), RunOptions())
    monkeypatch.delenv("DOWN")
    calls()
    assert ensure_run(target(project), RunOptions()).run.record.ruled_error_rate == 0
    assert not ensure_run(target(project), RunOptions()).is_new
    assert calls() == ["c001"]


def test_nothing_is_built_on_a_run_that_is_not_trusted(project, calls):
    ensure_run(target(project), RunOptions())
    calls()
    assert ensure_run(target(project), RunOptions(trusts=lambda run: False)).run.record.calls.reused == 0
    assert len(calls()) == 4


def test_a_noise_sample_calls_afresh_for_the_chosen_cases_and_checks(project, calls):
    project.update(SUITE, checks=CHECKS).record()
    calls()
    sample = carry_out(plan_sample(target(project), RunOptions(), {"c001": 3, "c002": 1}, ["correct"])).run
    assert calls() == ["c001", "c001", "c001", "c002"]
    stored = results(project, sample)
    assert [(dict(one.scores), one.replays) for one in stored["c001"]] == [({"correct": 1.0}, None)] * 3
    assert project.evreg("verify").code == 0


def test_a_recorded_sample_is_not_resumed_from_a_journal_that_a_kill_left(project, calls, monkeypatch):
    monkeypatch.setattr(Journals, "clear", lambda _: None)
    project.commit()
    for _ in range(2):
        carry_out(plan_sample(target(project), RunOptions(), {"c001": 1}))
        assert calls() == ["c001"]


def test_a_rescore_whose_budget_ends_between_two_suites_reports_the_first(repo):
    judge = "judge = lambda request: {'reason': 'fine', 'verdict': 'pass', 'cost': 1}"
    judged_project(repo, count=2).write({"judge.py": judge})
    repo.record({"suites/second/suite.yaml": repo.read(SUITE) | {"cases": "../qa/cases.jsonl"}})
    done = repo.evreg("rescore", "HEAD", "--no-cache", "--budget", "2", "--json")
    assert (done.code, done.json["stopped"], [run["suite"] for run in done.json["runs"]]) == (0, "budget", ["qa"])
