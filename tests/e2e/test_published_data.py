"""Real model outputs, replayed through the command line."""

from itertools import permutations

import pytest

from tests.support.repos import OUTPUTS, POLICY, Repo, read_jsonl

MODELS = {"6b_finetuning": 286, "6b_verification": 515, "175b_finetuning": 458, "175b_verification": 742}


def gsm8k_project(repo, data):
    return repo.project(
        read_jsonl(data / "gsm8k-solutions/cases.jsonl"),
        [],
        system={"fields": {"text": "solution"}},
        suite={
            "fields": {"input": "question", "expected": "answer"},
            "checks": [{"name": "correct", "type": "number"}],
        },
        policy={"comparisons": [{"metric": "correct", "max_drop": 0.02}]},
    )


def solutions(data, model):
    return (data / f"gsm8k-solutions/outputs-{model}.jsonl").read_bytes()


@pytest.mark.parametrize("model", MODELS)
def test_number_agrees_with_every_published_flag(repo, data, model):
    run = gsm8k_project(repo, data).record({OUTPUTS: solutions(data, model)})

    failed = {case["id"] for case in repo.evreg("show", run["id"], "--json").json["failed"]}
    assert failed == {row["id"] for row in repo.read(OUTPUTS) if not row["is_correct"]}
    assert run["metrics"]["correct"]["value"] == pytest.approx(MODELS[model] / 1319)


def test_a_worse_model_is_blocked_and_a_better_one_passes(repo, data):
    gsm8k_project(repo, data).record({OUTPUTS: solutions(data, "6b_verification")})
    repo.branch().record({OUTPUTS: solutions(data, "175b_finetuning")})

    worse = repo.gate()
    moved = worse.json["suites"][0]["metrics"]["correct"]
    assert (worse.code, worse.json["verdict"]) == (1, "block")
    assert (round(moved["delta"], 4), moved["improved"], moved["regressed"], moved["n"]) == (-0.0432, 152, 209, 1319)
    assert moved["p_worse"] == pytest.approx(0.00158, abs=5e-6)
    assert len(repo.evreg("gate").out.splitlines()) <= 24

    repo.record({OUTPUTS: solutions(data, "175b_verification")})
    assert repo.gate().code == 0


def test_one_command_gates_them_in_a_fresh_shallow_clone(repo, origin, data):
    gsm8k_project(repo, data).commit({OUTPUTS: solutions(data, "6b_verification")})
    for model in ("175b_finetuning", "175b_verification"):
        repo.git("switch", "-qc", model, "main")
        repo.commit({OUTPUTS: solutions(data, model)})
    repo.git("push", "-q", "--all", "origin")

    for model, verdict in (("175b_finetuning", "block"), ("175b_verification", "pass")):
        jobs = (origin.clone(f"{model}-{job}", "--depth=1", f"--branch={model}") for job in (1, 2))
        first, again = (job.evreg("gate", "--run", "--push", "--record", "--json").json for job in jobs)
        assert (first["verdict"], again["verdict"], again["calls"]["made"]) == (verdict, verdict, 0)
        assert again["suites"] == first["suites"]


def test_repeats_of_one_agent_never_block_each_other(tmp_path, data):
    trials = read_jsonl(data / "tau-airline-gpt4o/trials.jsonl")
    repo = Repo.create(tmp_path / "agent")
    repo.project([{"id": str(task), "input": f"task {task}", "expected": "1.0"} for task in range(50)], [])
    repo.commit({POLICY: {"comparisons": [{"metric": "correct", "max_drop": 0.02}]}})
    for trial in range(4):
        repo.git("checkout", "-q", "-b", f"trial{trial}", "main")
        repo.record(
            {OUTPUTS: [{"id": row["task_id"], "text": str(row["reward"])} for row in trials if row["trial"] == trial]}
        )

    verdicts = {repo.gate(f"trial{a}", f"trial{b}").json["verdict"] for a, b in permutations(range(4), 2)}
    assert verdicts == {"pass", "review"}
