"""Settling noise by measuring, and planning for it."""

import pytest

from tests.support.repos import OUTPUTS, POLICY, cases, outputs

pytestmark = pytest.mark.usefixtures("functions_in_process")

# Each call of a case takes the next answer from its script, and the last one from then on.
APP = """
    import json, os
    def answer(case):
        script = json.load(open("script.json"))
        with open(os.path.join(os.environ["CALLS"], script["name"] + case["id"]), "a") as calls:
            made = calls.tell()
            calls.write(".")
        answers = script.get(case["id"], ["yes"])
        assert (answer := answers[min(made, len(answers) - 1)]) != "error"
        return answer
"""


@pytest.fixture
def calls(tmp_path, monkeypatch):
    (folder := tmp_path / "calls").mkdir()
    monkeypatch.setenv("CALLS", str(folder))
    return lambda name, case="c000": len((folder / f"{name}{case}").read_text())


@pytest.fixture
def project(repo, calls):
    repo.project(cases(30), system={"python": "app:answer"}).record({"app.py": APP, "script.json": {"name": "main"}})
    return repo


def change(repo, name, **script):
    repo.git("checkout", "-q", "-b", name, "main")
    repo.record({"script.json": {"name": name, **script}})
    assert repo.gate().codes == {"unconfirmed"}
    assert repo.evreg("confirm", "HEAD", "main").code == 0
    return repo.gate()


def test_a_fluke_passes_once_samples_rule_out_a_drop(project, calls):
    result = change(project, "fluke", c001=["no", "yes"])
    assert (result.code, calls("main")) == (0, 1)  # main cannot be better than its perfect run
    assert "settled" in {note["code"] for note in result.json["notes"]}


def test_a_trace_does_not_set_a_sample_of_a_few_cases_against_a_whole_run(project):
    run = change(project, "broken", c001=["no"]).json["suites"][0]["candidate_run"]
    (claim,) = project.evreg("trace", f"evreg:{run[:12]}/correct", "--json").json["claims"]
    assert (claim["n"], claim["other_runs"]) == (30, [])


def test_a_case_that_broke_for_good_blocks_and_only_that_case_is_asked_again(project, calls):
    assert change(project, "broken", c001=["no"]).codes == {"regression"}
    assert project.evreg("confirm", "--json").json["runs"] == []
    assert (project.gate().code, calls("broken"), calls("broken", "c001")) == (1, 1, 7)


def test_one_broken_case_is_found_among_flaky_ones(project):
    assert change(project, "mixed", c001=["no"], c002=["no", "yes", "yes", "no"]).code == 1


def test_errors_in_the_samples_do_not_clear_a_drop(project):
    project.commit({POLICY: {"sampling": {"max_runs": 4, "max_calls": 0}}})  # it samples to the limit
    assert change(project, "hidden", c001=["no", "error"]).codes == {"unconfirmed"}


def test_errors_in_the_samples_do_not_confirm_a_fluke(project):
    assert change(project, "flaky", c001=["no", "error", "yes"], c002=["yes", "yes", "error"]).code == 0


def test_the_baselines_samples_are_shared_between_changes(project, calls):
    change(project, "first", c001=["no"])
    change(project, "second", c001=["no"])
    assert (calls("main", "c001"), calls("second", "c001")) == (7, 7)


def test_nothing_is_sampled_for_a_clear_verdict(project, calls):
    project.branch().record({"script.json": {"name": "fine"}})
    assert project.evreg("confirm", "--json").json["runs"] == []


def test_an_outage_during_confirm_settles_nothing(project, monkeypatch):
    project.branch().record({"script.json": {"name": "x", "c001": ["no"]}})
    monkeypatch.delenv("CALLS")
    assert project.evreg("confirm").code == 2
    assert project.gate().codes == {"unconfirmed"}


def test_power_reports_flips_and_what_a_tolerance_needs(repo):
    repo.project(
        cases(100),
        outputs(100) + outputs(100, range(20)),
        policy={"comparisons": [{"metric": "correct", "max_drop": 0.08}]},
    ).record()
    (correct,) = repo.evreg("power", "--json").json["metrics"]
    # Twenty cases vary by 0.5, so a difference between means of two repeats has a variance of 0.1.
    assert (correct["flip_rate"], correct["detectable_drop"]) == (
        0.2,
        pytest.approx(2.8016 * (0.1 / 100) ** 0.5, rel=1e-3),
    )
    assert correct["needs"] == [{"tolerance": 0.08, "cases": 123, "repeats": 3, "enough": False}]

    repo.record({OUTPUTS: outputs(100), POLICY: None})
    assert "noise is unknown" in repo.evreg("power").out
