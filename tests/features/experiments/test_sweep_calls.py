"""What a sweep asks of a model, on a loopback server."""

import re
import signal
import subprocess
import threading

import pytest

from evreg.models.records import Run
from evreg.workflows.session import Session
from tests.support import ROOT
from tests.support.chat_server import Fails, Says, server  # noqa: F401
from tests.support.judged import judged_project, verdict
from tests.support.pipelines import shell
from tests.support.repos import CONFIG, EVREG, cases

MODELS = ("-S", "model.id=small,medium,large")
DOLLAR_A_CALL = {"input": 10_000, "output": 0}


@pytest.fixture
def project(repo, server):  # noqa: F811
    system = server.spec(chat={"system": "prompt.txt"}, price=DOLLAR_A_CALL, concurrency=2)
    repo.project(cases(6), system=system).commit({"prompt.txt": "Be helpful."})
    repo.server = server
    return repo


def asked(project):
    return [(request.body["model"], request.prompt) for request in project.server.requests]


def test_variants_share_one_budget_and_the_same_command_finishes_them(project):
    done = project.evreg("exp", "run", *MODELS, "--budget", 8, "--concurrency", 1, "--json")
    assert (done.code, done.json["stopped"], done.json["spent"], len(asked(project))) == (0, "budget", 8, 8)
    assert [entry["status"] for entry in done.json["experiments"]] == ["finished", "unfinished", "unfinished"]
    assert project.evreg("exp", "run", *MODELS, "--dry-run", "--json").json["calls"] == 10

    done = project.evreg("exp", "run", *MODELS, "--json")
    assert {entry["status"] for entry in done.json["experiments"]} == {"finished"}
    assert len(asked(project)) == len(set(asked(project))) == 18
    assert project.evreg("exp", "run", *MODELS, "--json").json["calls"] == {"made": 0, "reused": 18}


def test_one_models_price_ranks_no_other_model(project):
    project.server.answer = lambda request: Says(raw={"model": request.body["model"]})
    options = ("exp", "run", "-S", "model.id=scripted-1,gpt-4o-mini,unlisted", "--metric", "cost_per_task")
    entries = project.evreg(*options, "--json").json["experiments"]
    costs = [(entry["settings"]["model.id"], entry["metrics"]["cost_per_task"]["value"]) for entry in entries]
    assert costs == [("gpt-4o-mini", pytest.approx(0, abs=1e-3)), ("scripted-1", 1), ("unlisted", None)]
    assert (entries[2]["ranking"], "`price` is another model's" in project.evreg(*options).out) == (None, True)
    assert project.evreg("exp", "apply", entries[0]["name"], "--json").json["as_measured"]
    assert project.read(CONFIG)["systems"]["bot"]["price"] is None


def test_a_price_does_not_hold_for_another_model_that_the_apps_own_setting_chose(project):
    project.server.answer = lambda request: Says(raw={"model": request.body["model"]})
    app_project(project, model="small", price=DOLLAR_A_CALL)
    entries = project.evreg("exp", "run", "-S", "params.json:model=small,large", "--json").json["experiments"]
    assert [entry["metrics"]["cost_per_task"]["value"] for entry in entries] == [1, None]


def test_a_dry_run_prices_a_judge_by_its_last_run(repo, server):  # noqa: F811
    server.answer = lambda request: verdict("pass")
    judged_project(repo, server.spec(price={"input": 0, "output": 1e5}), count=3, system=server.spec()).record()
    estimate = repo.evreg("exp", "run", *MODELS, "--dry-run", "--json").json
    assert (estimate["judge_calls"], estimate["judge_cost"]) == (9, pytest.approx(9))


def test_variants_run_side_by_side_under_one_concurrency_limit(project):
    project.server.answer = lambda _: Says(delay=0.4)
    assert project.evreg("exp", "run", *MODELS, "--limit", 2, "--concurrency", 4).code == 0
    first, *later = (request.at for request in project.server.requests)
    assert sum(at < first + 0.4 for at in later) == 3


def test_a_variant_that_equals_main_reuses_its_outputs_and_errors_are_retried(project):
    project.run()
    project.server.answer = lambda request: Fails(400) if request.prompt == "question 0" else "yes"
    options = ("exp", "run", "-S", "model.id=scripted-1,other", "--limit", 3, "--json")
    assert project.evreg(*options).json["calls"] == {"made": 3, "reused": 3}
    project.server.answer = lambda _: "yes"
    done = project.evreg(*options)
    assert done.json["calls"]["made"] == 1 and {e["score"]["value"] for e in done.json["experiments"]} == {1}


def test_an_interrupted_sweep_pays_for_no_answer_twice(project):
    midway = threading.Event()
    project.server.answer = lambda _: (len(asked(project)) == 9 and midway.set()) or Says(delay=0.5 * midway.is_set())
    with subprocess.Popen([EVREG, "exp", "run", *MODELS, "--concurrency", "1"], cwd=project.path) as process:
        assert midway.wait(60)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    before = len(asked(project))
    project.server.answer = lambda _: "yes"
    assert project.evreg("exp", "run", *MODELS).code == 0
    assert len(asked(project)) - before in (10, 9)  # 9 if the call in flight had time to finish


APP = """
    import json, httpx2

    PARAMS = json.load(open("params.json"))

    def answer(case):
        hint = PARAMS["hint"] if case["id"] < "c002" else ""
        body = {"model": PARAMS["model"], "messages": [{"role": "user", "content": case["input"] + hint}]}
        return httpx2.post("URL/chat/completions", json=body).json()["choices"][0]["message"]["content"]
"""


def app_project(project, **system):
    files = {"app.py": APP.replace("URL", project.server.url), "params.json": {"hint": "", "model": "small"}}
    project.project(cases(6), system={"python": "app:answer", "concurrency": 1, **system}).commit(files)


@pytest.mark.slow
def test_a_sweep_pays_only_for_the_requests_that_differ_and_the_gate_reuses_none_of_them(project):
    app_project(project)
    project.run()
    done = project.branch().evreg(
        "exp", "run", "-S", "params.json:hint=A,B", "-S", "params.json:model=small,large", "--json"
    )
    # Main has paid for four of small's requests. Those of large are paid for once.
    assert done.json["calls"] == {"made": 12, "reused": 12} and len(asked(project)) == len(set(asked(project))) == 18
    winner = next(entry for entry in done.json["experiments"] if [*entry["settings"].values()] == ["B", "large"])
    project.evreg("exp", "apply", winner["name"])
    project.commit()
    (suite,) = project.gate("HEAD", "main", "--run").json["suites"]
    counted = Session(project.path).ledger.by_prefix(Run, suite["candidate_run"]).record
    assert (counted.calls.made, counted.calls.reused, counted.reused_from) == (6, 0, ())


def test_a_deterministic_winner_that_reused_other_experiments_verifies_in_another_clone(project, origin):
    app_project(project, deterministic=True)
    entries = project.evreg("exp", "run", "-S", "params.json:hint=A,B", "--json").json["experiments"]
    project.evreg("exp", "apply", entries[1]["name"])
    project.commit()
    run = project.run("--if-needed")
    assert len(asked(project)) == 8
    project.publish()
    other = origin.clone("other")
    for command in (["verify"], ["show", run["id"]], ["gate", "HEAD", "HEAD"]):
        assert (done := other.evreg(*command)).code == 0, done


@pytest.mark.slow
def test_the_manual_leads_from_two_prompt_ideas_to_a_merged_change(project):
    project.commit({"suites/qa/cases.jsonl": cases(40)})
    misses = {"Be": 16, "Answer": 4, "Think": 6}
    project.server.answer = lambda request: (
        "no" if int(request.prompt.split()[1]) < misses[request.body["messages"][0]["content"].split()[0]] else "yes"
    )
    tutorial = (ROOT / "docs/guides/experiments.md").read_text().partition("## What can vary")[0]
    name = ""
    for block in re.findall(r"^```sh\n(.*?)^```", tutorial, re.DOTALL | re.MULTILINE):
        done = shell(block.replace("NAME", name), project.path, {"CI": ""})
        assert done.returncode == 0, done
        name = found[1] if (found := re.search(r"evreg exp apply (\S+)", done.stdout)) else name
    assert project.git("show", "main:prompt.txt") == "Answer in one word." and not project.git("status", "--porcelain")


def test_a_sweep_says_so_when_the_app_never_reads_the_model_id(repo):
    app = "def answer(case): return {'text': 'yes', 'model': 'large'}"
    repo.project(cases(2), system={"python": "app:answer"}).commit({"app.py": app})
    assert "Whatever `model.id` said, large answered" in repo.evreg("exp", "run", *MODELS).out
    assert "Whatever" not in repo.evreg("exp", "show", repo.evreg("exp", "list").out.split("\n")[1].split()[0]).out
