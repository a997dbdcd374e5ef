"""A run that is stopped or killed keeps what it has paid for."""

import os
import random
import resource
import signal
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.judged import CHECK, judged_project, verdict
from tests.support.repos import EVREG, SUITE, Repo, cases

APP = """
    import os, time
    def answer(case):
        with open(os.environ["CALLS"], "a") as calls:
            calls.write(case["id"] + "\\n")
        time.sleep(float(os.environ.get("PAUSE", 0)))
        return {"text": "yes", "cost": 0.25, "state": "x" * 2000}
"""
SIZE, CONCURRENCY = 60, 4


@pytest.fixture
def calls(tmp_path, monkeypatch):
    (file := tmp_path / "calls").touch()
    monkeypatch.setenv("CALLS", str(file))
    return lambda: Counter(file.read_text().split())


@pytest.fixture
def project(repo, calls):
    repo.project(cases(SIZE), system={"python": "app:answer", "concurrency": CONCURRENCY}).commit({"app.py": APP})
    return repo


def assert_resumes(repo, calls, repaid):
    planned = calls().total() + repo.evreg("run", "--resume", "--dry-run", "--json").json["calls"]
    run = repo.run("--resume")
    assert calls().total() == planned
    assert (run["status"], run["metrics"]["correct"]["value"], run["metrics"]["correct"]["n"]) == ("complete", 1, SIZE)
    assert SIZE <= calls().total() <= SIZE + repaid
    assert calls().total() <= run["calls"]["made"] == run["cost"] / 0.25 <= SIZE + repaid
    assert not list((repo.path / ".git/evreg/journals").rglob("*.jsonl"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_after_a_signal_only_calls_in_flight_are_paid_again(project, calls, number):
    with subprocess.Popen(
        [EVREG, "run"], cwd=project.path, env=os.environ | {"PAUSE": "0.2"}, stdout=subprocess.DEVNULL
    ) as running:
        while calls().total() < 12 and running.poll() is None:
            time.sleep(0.01)
        running.send_signal(number)

    statuses = [run["status"] for run in project.evreg("log", "--json").json["runs"]]
    assert (running.returncode, statuses) == ((-9, []) if number == signal.SIGKILL else (130, ["partial"]))
    assert project.gate().code == 4
    assert_resumes(project, calls, CONCURRENCY)


TWO_CALLS = """
    import json, os, urllib.request
    def ask(text):
        body = json.dumps({"model": "gpt-4o-mini", "messages": [{"role": "user", "content": text}]}).encode()
        return urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body).read()
    def answer(case):
        return ask("search") and ask("answer") and "yes"
"""


@pytest.mark.parametrize("in_flight", [2, 4], ids=["the app's second call", "the second judge"])
def test_a_kill_loses_no_reply_or_verdict_of_an_unfinished_sample_and_the_record_counts_every_call(
    repo, model, in_flight
):
    chat = {"provider": "openai", "base_url": f"{model.url}/v1"}
    judged_project(repo, {"chat": chat, "model": "gpt-4o-mini"}, count=1, system={"python": "app:answer"})
    other = CHECK | {"name": "other", "rubric": {"question": "Is it short?", "pass": "It is.", "fail": "It is not."}}
    repo.update(SUITE, checks=[CHECK, other], repeats=2).commit({"app.py": TWO_CALLS})

    def says(_):
        if len(model.requests) == in_flight:
            while not any(b"\nr" in path.read_bytes() for path in repo.path.glob(".git/evreg/journals/*/*")):
                time.sleep(0.01)
            victim.kill()
        return verdict("pass")

    model.says = says
    with subprocess.Popen([EVREG, "run", "--no-cache", "--concurrency", "1"], cwd=repo.path) as victim:
        assert victim.wait() == -9
    run = repo.run("--no-cache", "--resume")
    assert (len(model.requests), run["calls"]) == (9, {"made": 9, "reused": 0})
    assert run["cost"] + run["judge_cost"] == pytest.approx(run["spent"]) == pytest.approx(9 * 4.5e-6)
    # The kill is not the system's doing, so no rule on cost may see it.
    assert run["metrics"]["cost_per_task"]["value"] == pytest.approx(2 * 4.5e-6)


def test_a_write_that_fails_midway_is_an_error_and_can_be_resumed(project, calls):
    done = project.process("run", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)))
    assert (done.code, "--resume" in done.err, "Traceback" in done.err) == (2, True, False)
    assert_resumes(project, calls, CONCURRENCY)


def test_a_spent_budget_stops_cleanly_and_wastes_nothing(project, calls):
    run = project.run("--budget", "5")
    assert (run["status"], 5 <= run["cost"] <= 5 + 0.25 * CONCURRENCY) == ("partial", True)
    assert_resumes(project, calls, 0)


def test_a_trial_is_filled_in_and_a_finished_run_is_not_repeated(project, calls):
    project.run("--limit", "1")
    assert_resumes(project, calls, 0)
    assert_resumes(project, calls, 0)


def test_resuming_refuses_changed_inputs(project):
    project.run("--limit", "5")
    project.commit({"app.py": APP + "    # edited"})
    done = project.evreg("run", "--resume")
    assert (done.code, "cannot resume" in done.err) == (2, True)
    assert project.run()["status"] == "complete"


@pytest.mark.slow
@pytest.mark.parametrize("command", ["run", "push", "rescore main"])
def test_a_kill_at_any_moment_damages_nothing(project, tmp_path, command):
    """EVREG_TEST_KILLS sets how often each command is killed."""
    remote = Repo.create(tmp_path / "remote.git", "--bare")
    project.git("remote", "add", "origin", remote.path)
    project.git("push", "-q", "origin", "main")
    finished = {project.run()["id"]}
    project.branch().update(SUITE, checks=[{"name": "correct", "type": "contains"}]).commit()
    started = time.monotonic()
    assert project.process(*command.split()).code == 0
    duration, generator = time.monotonic() - started, random.Random(command)

    kills = 0
    while kills < int(os.environ.get("EVREG_TEST_KILLS", 6)):
        finished.add(project.run()["id"])
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([EVREG, *command.split()], cwd=project.path, start_new_session=True, **quiet) as victim:
            # The first third is start-up, in which nothing is written.
            time.sleep(duration * generator.uniform(0.3, 1))
            if victim.poll() is None:
                os.killpg(victim.pid, signal.SIGKILL)
                kills += 1
            else:
                duration *= 0.95  # the timed run may have been a slow one
        verified = project.evreg("verify")
        assert verified.code == 0, verified
        assert finished <= {run["id"] for run in project.evreg("log", "--json").json["runs"]}

    assert project.evreg("push").code == 0
    project.git("clone", "-q", remote.path, tmp_path / "clone")
    clone = Repo(tmp_path / "clone")
    assert clone.evreg("verify").code == 0
    assert finished <= {run["id"] for run in clone.evreg("log", "--json").json["runs"]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "runs"),
    [
        ("gate --run --push --record", 1),
        ("promote HEAD --to production --run --push", 1),
        ("exp run -S model.params.seed=1,2", 2),
    ],
)
def test_a_killed_command_finishes_when_given_again_and_repays_only_calls_in_flight(
    repo, origin, calls, monkeypatch, command, runs
):
    monkeypatch.setenv("PAUSE", "0.03")
    system = {"python": "app:answer", "concurrency": CONCURRENCY, "deterministic": True, "model": {"id": "one"}}
    repo.project(cases(SIZE), system=system).commit({"app.py": APP})
    repo.run()
    repo.publish()
    repo.branch()
    generator = random.Random(command)

    for number in range(int(os.environ.get("EVREG_TEST_KILLS", 3))):
        repo.commit({"app.py": f"{APP}    # edit {number}"})
        before = calls().total()
        # In turn, it dies among its calls and while it records and pushes their results.
        enough = runs * SIZE if number % 2 else generator.randrange(1, runs * SIZE)
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([EVREG, *command.split()], cwd=repo.path, start_new_session=True, **quiet) as victim:
            while calls().total() - before < enough and victim.poll() is None:
                time.sleep(0.01)
            time.sleep(generator.uniform(0, 0.5) if number % 2 else 0)
            if victim.poll() is None:
                os.killpg(victim.pid, signal.SIGKILL)
        for again in ("verify", command):
            done = repo.evreg(*again.split())
            assert done.code == 0, done
        assert runs * SIZE <= calls().total() - before <= runs * SIZE + CONCURRENCY

    assert repo.evreg("push").code == origin.clone("clone").evreg("verify").code == 0
    assert (repo.git("status", "--porcelain"), len(repo.git("worktree", "list").splitlines())) == ("", 1)


@pytest.mark.slow
def test_pull_requests_that_are_gated_at_once_share_all_their_runs(project, origin):
    project.publish()
    clones = [origin.clone(f"clone-{number}").branch() for number in range(6)]
    for number, clone in enumerate(clones):
        clone.commit({"app.py": f"{APP}    # edit {number}"})

    with ThreadPoolExecutor(len(clones)) as pool:
        gates = list(pool.map(lambda clone: clone.process("gate", "--run", "--push", "--record", "--json"), clones))

    assert [done for done in gates if done.code] == []
    auditor = origin.clone("auditor")
    shared = {run["id"] for run in auditor.evreg("log", "--json").json["runs"]}
    assert {done.json["suites"][0][side] for done in gates for side in ("candidate_run", "baseline_run")} <= shared
    assert auditor.evreg("verify").code == 0
