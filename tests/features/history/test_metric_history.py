"""`evreg log --metric`."""

import random

import pytest

from evreg.features.history.placement import Placement
from evreg.features.history.series import walk
from evreg.workflows.session import Session
from tests.support import judged
from tests.support.auditing import clone, publish
from tests.support.repos import CASES, CONFIG, OUTPUTS, POLICY, SUITE, cases, outputs


def history(repo, metric="correct", *args):
    done = repo.evreg("log", "--metric", metric, "--json", *args)
    assert done.code == 0, done
    return done.json


def steps(repo, metric="correct"):
    return [point["step"] for point in history(repo, metric)["series"][0]["points"][1:]]


def floor(least, rationale):
    return {POLICY: {"rationale": rationale, "gates": [{"metric": "correct", "min": least}]}}


def test_the_history_follows_the_branch_and_counts_each_input_once(repo):
    first = repo.project(replies=outputs(20, wrong=range(4))).record()
    repo.record({"README.md": "No input changed."})
    repo.branch("abandoned").record({OUTPUTS: outputs(20, wrong=range(9))})
    repo.git("checkout", "-q", "main")
    merged = repo.branch().record({OUTPUTS: outputs(20, wrong=[0])})
    repo.git("checkout", "-q", "main")
    repo.git("merge", "-q", "--squash", "change")
    squashed = repo.commit(message="Improve")

    points = history(repo)["series"][0]["points"]

    assert [(point["run"], point["commit"]) for point in points] == [
        (first["id"], first["commit"]),
        (merged["id"], squashed),
    ]
    assert (points[1]["step"]["kind"], points[1]["step"]["delta"]) == ("same_suite", pytest.approx(0.15))


def test_a_changed_check_breaks_its_own_series_and_no_other(repo):
    kind = {"name": "kind", "type": "not_contains", "value": ["stupid"]}
    repo.project(suite={"checks": [{"name": "correct", "type": "equals"}, kind]}).record()
    repo.update(SUITE, checks=[{"name": "correct", "type": "contains"}, kind]).record({OUTPUTS: outputs(20, wrong=[1])})

    for metric in ("correct", "pass_rate"):
        (step,) = steps(repo, metric)
        assert (step["kind"], step["delta"]) == ("series_break", None)
    assert steps(repo, "kind")[0]["delta"] == 0
    printed = repo.evreg("log", "--metric", "correct").out
    assert "series break: correct: its type changed" in printed and "-0.05" not in printed


def test_a_changed_rubric_breaks_the_series(repo):
    judged.judged_project(repo).record()
    repo.update(judged.RUBRIC, description="Only for people.").record()
    repo.update(judged.RUBRIC, question="Is it very polite?").record()

    (step,) = steps(repo, "polite")

    assert step["kind"] == "series_break" and "rubric" in step["cause"]


def test_suite_versions_are_joined_on_their_shared_cases_only(repo):
    repo.project(cases(10), outputs(10, wrong=range(4))).record()
    # Thirty easy cases lift the total from 60% to 87.5%, while the old ones get worse.
    repo.record({CASES: cases(40), OUTPUTS: outputs(40, wrong=range(5))})
    repo.record({CASES: cases(40)[30:]})

    grown, gutted = steps(repo)

    assert (grown["kind"], grown["cause"], grown["n"]) == ("suite_change", "30 cases added", 10)
    assert (grown["before"], grown["after"], grown["delta"]) == pytest.approx((0.6, 0.5, -0.1))
    assert (gutted["kind"], gutted["delta"]) == ("series_break", None)
    assert "-0.1000 on shared cases" in repo.evreg("log", "--metric", "correct").out


def test_latency_is_not_joined_across_environments(repo):
    repo.project(replies=outputs(20, latency_ms=100)).record()
    repo.commit({OUTPUTS: outputs(20, latency_ms=50)})
    repo.run("--environment", "gpu")

    assert steps(repo, "latency_p95")[0]["kind"] == "series_break"
    assert steps(repo)[0]["kind"] == "same_suite"


def test_each_threshold_change_has_its_author_date_and_rationale(repo, monkeypatch):
    repo.project().record(floor(0.9, "Wrong answers cost refunds."))
    repo.branch()
    with monkeypatch.context() as patch:
        patch.setenv("GIT_AUTHOR_EMAIL", "colleague@example.com")
        repo.commit(floor(0.7, "Wrong answers cost refunds."))
    repo.git("checkout", "-q", "main")
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2025-03-04T12:00:00Z")
    repo.git("merge", "-q", "--no-ff", "--no-edit", "change")
    repo.commit({POLICY: "gates: [unclosed"})
    repo.commit(floor(0.8, "The new model allows it."))
    repo.commit({POLICY: None})

    changes = history(repo)["thresholds"]

    assert [change["effect"] for change in changes] == ["tightens", "loosens", "tightens", "loosens"]
    loosened = changes[1]
    assert (loosened["authors"], loosened["date"][:10]) == (["Dev <colleague@example.com>"], "2025-03-04")
    assert "0.7, was 0.9" in loosened["message"] and not loosened["rationale_changed"]
    assert (changes[2]["rationale"], changes[2]["rationale_changed"]) == ("The new model allows it.", True)
    assert "rationale (not updated): Wrong answers" in repo.evreg("log", "--metric", "correct").out
    assert history(repo, "pass_rate")["thresholds"] == []


def test_a_shallow_clone_fetches_the_history_and_stays_shallow(repo):
    repo.project().record(floor(0.9, "Why"))
    repo.record({OUTPUTS: outputs(20, wrong=[1]), **floor(0.8, "Why not")})
    auditor = clone(publish(repo), "--depth=1")
    assert auditor.evreg("log").code == 0
    assert "shallow" in history(auditor, "correct", "--offline")["notes"][0]

    assert history(auditor) == history(repo)
    assert auditor.git("rev-list", "--count", "HEAD") == "1"


def test_a_mistyped_metric_is_an_error_and_a_cut_history_says_so(repo):
    repo.project().record()
    repo.record({OUTPUTS: outputs(20, wrong=[1])})

    done = repo.evreg("log", "--metric", "corect")

    assert done.code == 2 and "Did you mean 'correct'?" in done.err
    assert "--all" in history(repo, "correct", "--limit", "1")["notes"][0]


@pytest.mark.parametrize("seed", range(2))
def test_skipping_commits_places_the_runs_that_loading_each_would(repo, monkeypatch, seed):
    """Random edits, of which some are run, some are run on a branch with another tree, and some are never run."""
    chance = random.Random(seed)
    systems = {name: {"replay": OUTPUTS, "deps": [f"{name}/"]} for name in ("a", "b")}
    repo.project(cases(2), suite={"system": "a"}).update(CONFIG, systems=systems)
    repo.write({"suites/other/suite.yaml": repo.read(SUITE) | {"system": "b", "cases": "../qa/cases.jsonl"}})
    repo.record({"a/prompt.txt": "", "b/prompt.txt": "", "notes.md": ""})
    for number in range(12):
        edit = {chance.choice(["a/prompt.txt", "b/prompt.txt", "a/new.txt", "notes.md"]): str(chance.randrange(3))}
        how = chance.choice(["here", "here", "elsewhere", "never"])
        if how == "elsewhere":
            repo.branch(f"branch{number}").commit(edit | {"elsewhere.md": ""})
            repo.run("--if-needed")
            repo.git("switch", "-q", "main")
        repo.commit(edit)
        if how == "here":
            repo.run("--if-needed")
    quick = walk(Session(repo.path), "HEAD", None, None).history("correct")
    monkeypatch.setattr(Placement, "_from_records", lambda *_: None)
    assert quick == walk(Session(repo.path), "HEAD", None, None).history("correct")
    assert sum(len(series.points) for series in quick.series) > 3
