"""The held-out split, from the command line."""

import pytest

from tests.support.repos import CASES, OUTPUTS, POLICY, cases, outputs
from tests.support.starts import same_start

RELEASE = {"stage": "release", "holdout": True, "gates": [{"metric": "correct", "min": 0.7}]}
AT_RELEASE = ("HEAD", "main", "--stage", "release")


def split(held=range(20, 30)):
    secret = {"holdout": True, "reason": "zanzibar reason"}
    rows = [row | {"input": f"zanzibar {n}"} if n >= 20 else row for n, row in enumerate(cases(30))]
    return [row | secret if n in held else row for n, row in enumerate(rows)]


@same_start
def run_both_splits(repo):
    repo.project(split(), system={"deterministic": True}, policy=RELEASE).record()
    repo.run("--holdout")


@pytest.fixture
def project(repo):
    run_both_splits(repo)
    return repo.branch()


def test_each_split_is_a_complete_run_of_its_own(repo):
    repo.project(split()).commit()
    ordinary, held = repo.run(), repo.run("--holdout")
    assert [(run["status"], run["holdout"], run["metrics"]["correct"]["n"]) for run in (ordinary, held)] == [
        ("complete", False, 20),
        ("complete", True, 10),
    ]
    assert repo.gate().json["suites"][0]["candidate_run"] == ordinary["id"]


def test_only_the_release_stage_demands_and_judges_it(project):
    project.record({OUTPUTS: outputs(30, wrong=range(20, 26))})
    assert project.gate().code == 0
    refused = project.gate(*AT_RELEASE)
    assert (refused.code, refused.json["next_commands"]) == (4, ["evreg run --holdout"])
    project.run("--holdout")
    assert (project.gate(*AT_RELEASE).code, project.gate().code) == (1, 0)


def test_an_unharmed_held_out_split_passes_the_release(project):
    project.record({"notes.txt": "an input"})
    project.run("--holdout")
    done = project.gate(*AT_RELEASE)
    assert (done.code, [suite["holdout"] for suite in done.json["suites"]]) == (0, [False, True])


def test_moving_a_failing_case_into_the_split_does_not_pass(project):
    project.record({OUTPUTS: outputs(30, wrong=[3]), CASES: split([3, *range(20, 30)])})
    done = project.gate()
    assert (done.code, done.codes) == (3, {"loosening"})
    assert "c003" in done.json["reasons"][0]["message"]


def test_a_change_cannot_drop_the_demand(project):
    project.record({POLICY: RELEASE | {"holdout": False}, OUTPUTS: outputs(30, wrong=range(20, 26))})
    assert project.gate(*AT_RELEASE).code == 4
    project.run("--holdout")
    result = project.gate(*AT_RELEASE)
    assert (result.code, "a looser rule replaces" in result.out) == (1, False)
    assert result.json["suites"][1]["metrics"]["correct"]["candidate"] == pytest.approx(0.4)


def test_no_command_shows_held_out_text_unless_asked(project):
    rows = split()
    rows[21] |= {"input": "zanzibar edited", "expected": "zanzibar key"}
    rows.append({"id": "c030", "input": "zanzibar new", "expected": "yes", "holdout": True})
    replies = [row | {"text": "zanzibar output"} if n >= 25 else row for n, row in enumerate(outputs(31))]
    project.record({CASES: rows, OUTPUTS: replies})
    held = project.run("--holdout")["id"]
    commands = [
        ("run", "--holdout"),
        ("show", held),
        ("show", held, "--case", "c026"),
        ("gate", *AT_RELEASE, "--all"),
        ("diff", "HEAD", "main"),
        ("rescore", "main", "--holdout"),
        ("drift", "--stage", "release"),
        *[(name,) for name in ("log", "lint", "coverage")],
    ]
    for command in commands:
        for done in (project.evreg(*command), project.evreg(*command, "--json")):
            assert done.code != 2, done
            assert "zanzibar" not in done.out + done.err, command
    assert "zanzibar output" in project.evreg("show", held, "--case", "c026", "--reveal").out
