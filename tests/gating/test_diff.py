"""The reviewer's view of a change."""

import os
from pathlib import Path

import pytest

from tests.support.repos import CASES, CONFIG, EVREG, OUTPUTS, POLICY, SUITE, cases, outputs


@pytest.fixture
def project(repo):
    policy = {"comparisons": [{"metric": "correct", "max_drop": 0.01}]}
    repo.project(cases(5), system={"model": {"id": "one"}}, suite={"version": 7}, policy=policy).commit()
    return repo.branch()


def changes(repo):
    return {
        (change["kind"], change["effect"]) for change in repo.evreg("diff", "HEAD", "main", "--json").json["changes"]
    }


def markdown(repo):
    assert repo.evreg("diff", "--markdown", "changes.md").code == 0
    return (repo.path / "changes.md").read_text()


def test_diff_says_in_plain_words_what_a_change_does_without_any_run(project):
    project.commit({POLICY: {"comparisons": [{"metric": "correct", "max_drop": 0.05}]}})
    assert project.evreg("diff", "HEAD", "main").out == "policy release: correct may now drop 0.05, was 0.01: loosens\n"
    assert "was 0.01: **loosens**" in markdown(project)


def test_diff_gives_each_kind_of_edit_its_effect(project):
    project.update(SUITE, version=8, checks=[{"name": "correct", "type": "equals", "ignore_case": True}])
    project.commit(
        {
            CASES: cases(6)[1:],
            CONFIG: {"evidence": "git", "systems": {"bot": {"replay": OUTPUTS, "model": {"id": "two"}}}},
        }
    )
    assert changes(project) == {
        ("case", "loosens"),
        ("check", "breaks_series"),
        ("case", "tightens"),
        ("suite", "neutral"),
        ("model", "neutral"),
    }
    assert "ignore_case: added true" in project.evreg("diff").out


def test_diff_flags_answers_edited_with_the_system_and_an_unchanged_version(project):
    project.commit({CASES: [cases(5)[0] | {"expected": "<b>no</b> @team"}, *cases(5)[1:]], OUTPUTS: outputs(5, [0])})
    assert {("system_and_answers", "neutral"), ("same_version", "neutral")} < changes(project)
    assert 'expected: now "<b>no</b> @team", was "yes"' in project.evreg("diff").out
    assert not {"<b>", "@team"} & set(markdown(project).split())


def test_formatting_is_no_change_and_neither_is_a_colleagues_edit(project):
    project.commit({CASES: cases(5)[::-1]})
    project.git("checkout", "-q", "main")
    project.commit({CASES: cases(9)})
    assert project.evreg("diff", "change", "main", "--json").json["changes"] == []


def test_the_git_diff_driver_reads_case_by_case(project, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(EVREG).parent), prepend=os.pathsep)
    project.evreg("init", "--diff-driver")
    project.write({CASES: [*cases(5)[:0:-1], cases(5)[0] | {"expected": "no"}]})
    edited = [line for line in project.git("diff", CASES).splitlines()[4:] if line[0] in "+-"]
    assert edited == ['-  expected: "yes"', '+  expected: "no"']
