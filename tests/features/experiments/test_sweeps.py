"""`evreg exp`, on real repositories."""

import json
import re

import pytest

import evreg
from tests.support.repos import CASES, CONFIG, OUTPUTS, SUITE, cases, outputs

APP = """
    import json, os, pathlib

    PARAMS = json.loads(pathlib.Path("params.json").read_text())
    if PARAMS["right"] < 0:
        raise RuntimeError("no such index")

    def answer(case):
        with open(os.environ["CALLS"], "a") as calls:
            print(case["id"], file=calls)
        return pathlib.Path(".env").read_text() if int(case["id"][1:]) < PARAMS["right"] else "no"
"""
HELD_OUT = {"id": "c900", "input": "secret", "expected": "yes", "holdout": True}


def sweep(repo, *options, command="run"):
    done = repo.evreg("exp", command, "--json", *options)
    assert done.code == 0, done
    return done.json["experiments"]


def standings(entries):
    return [(*entry["settings"].values(), entry["best"], entry["tied_with_best"]) for entry in entries]


@pytest.fixture
def replayed(repo):
    """Ideas a, b and c get 20, 19 and 5 of the 20 cases right. Main gets 10."""
    ideas = {"a": (), "b": [0], "c": range(15)}
    repo.project(replies=outputs(20, wrong=range(10))).commit({".gitignore": "ideas/"})
    return repo.write({f"ideas/{name}.jsonl": outputs(20, wrong, latency_ms=5) for name, wrong in ideas.items()})


SWAPS = ("--file", f"{OUTPUTS}=ideas/a.jsonl,ideas/b.jsonl,ideas/c.jsonl")


@pytest.fixture
def app(repo, tmp_path, monkeypatch):
    """A Python app that gets `right` cases right, needs an ignored file, and counts its calls."""
    (calls := tmp_path / "calls").touch()
    monkeypatch.setenv("CALLS", str(calls))
    repo.project([*cases(4), HELD_OUT], system={"python": "app:answer", "concurrency": 2})
    repo.commit({"app.py": APP, "params.json": {"right": 1}, ".gitignore": ".env\n__pycache__", ".env": "yes"})
    repo.calls = lambda: calls.read_text().split()
    return repo


def test_a_sweep_ranks_its_variants_and_leaves_the_work_tree_alone(replayed):
    files = {
        path: path.read_bytes() for path in replayed.path.rglob("*") if path.is_file() and "evreg/" not in str(path)
    }
    entries = sweep(replayed, *SWAPS)
    assert standings(entries) == [
        ("ideas/a.jsonl", True, True),
        ("ideas/b.jsonl", False, True),
        ("ideas/c.jsonl", False, False),
    ]
    assert [entry["metrics"]["correct"]["value"] for entry in entries] == [1, 0.95, 0.25]
    assert {path: path.read_bytes() for path in files} == files and not replayed.git("status", "--porcelain")
    assert sweep(replayed, command="show") == entries
    shown = replayed.evreg("exp", "show").out
    assert re.search(r"tied +b-\w+ +ideas/b.jsonl +0.9500 \(19/20\)", shown) and "may only have been lucky" in shown
    rows = evreg.read_experiments(cwd=replayed.path)
    assert [(row.value, row.n, row.latency_p50) for row in rows] == [(1, 20, 5), (0.95, 20, 5), (0.25, 20, 5)]
    assert sum(row.passed for row in evreg.read_run(rows[2].run, cwd=replayed.path)) == 5


def test_experiments_are_listed_and_removed(replayed):
    names = [entry["name"] for entry in sweep(replayed, *SWAPS)]
    assert replayed.evreg("exp", "remove", names[0], "nonesuch").code == 2
    assert replayed.evreg("exp", "remove", names[1]).code == 0
    assert [entry["name"] for entry in sweep(replayed, command="list")] == [names[0], names[2]]
    assert "Removed 2" in replayed.evreg("exp", "remove", "--all").out
    assert "There are no experiments" in replayed.evreg("exp", "list").out


def test_revisions_are_ranked_with_experiments_and_another_series_apart(replayed):
    replayed.run()
    (best,) = sweep(replayed, "--file", f"{OUTPUTS}=ideas/a.jsonl")
    replayed.branch("looser").update(SUITE, checks=[{"name": "correct", "type": "regex", "pattern": "."}]).record()
    entries = sweep(replayed, "main", "looser", best["name"], command="show")
    assert [(entry["name"], entry["ranking"], entry["tied_with_best"]) for entry in entries] == [
        (best["name"], 1, True),
        ("main", 1, False),
        ("looser", 2, True),
    ]


def test_an_alias_is_ranked_like_any_revision_and_an_experiment_cannot_be_promoted(replayed):
    replayed.run()
    assert replayed.evreg("promote", "main", "--to", "production").code == 0
    (best,) = sweep(replayed, "--file", f"{OUTPUTS}=ideas/a.jsonl")
    entries = sweep(replayed, "@production", best["name"], command="show")
    assert [(entry["name"], entry["score"]["value"]) for entry in entries] == [(best["name"], 1), ("@production", 0.5)]
    assert replayed.evreg("promote", best["run"], "--to", "staging").code in (2, 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-S", "modle.id=a,b"], "Did you mean 'model'"),
        (["-S", "params.json:rihgt=1,2"], "Did you mean 'right'"),
        (["-S", "param.json:right=1"], "Did you mean 'params.json'"),
        (["-S", "timeout=5,soon"], "timeout"),
        (["-S", "params.json:right=1", "--metric", "corect"], "Did you mean 'correct'"),
        (["--file", "app.py=app.py,lost.py"], "lost.py"),
        (["--file", "../outside=app.py"], "outside the repository"),
        (["--file", ".env=app.py", "-S", "deps=app.py"], ".env is no input"),
        (["--file", f"{CASES}=opened.jsonl"], "held out"),
        (["-S", "params.json:right=2", "-S", "python=null", "-S", "http=http://127.0.0.1:1"], "already running"),
    ],
)
def test_a_mistake_is_an_error_before_any_call(app, options, message):
    app.write({"opened.jsonl": [*cases(4), HELD_OUT | {"holdout": False}]})
    done = app.evreg("exp", "run", *options)
    assert (done.code, app.calls()) == (2, []) and message in done.err, done


def test_a_variant_that_crashes_is_shown_and_the_rest_go_on_without_held_out_cases(app):
    options = ("-S", "params.json:right=-1,2,4")
    assert app.evreg("exp", "run", "--dry-run", "--json", *options).json["calls"] == 12 and not app.calls()
    entries = sweep(app, *options)
    assert [(*entry["settings"].values(), entry["status"]) for entry in entries] == [
        (4, "finished"),
        (2, "finished"),
        (-1, "crashed"),
    ]
    assert "no such index" in entries[2]["error"] and not entries[2]["tied_with_best"]
    assert entries[0]["metrics"]["correct"]["value"] == 1
    assert sorted(app.calls()) == sorted(["c000", "c001", "c002", "c003"] * 2)


def test_a_deterministic_winner_needs_no_further_call_once_it_is_committed(app):
    app.write({CONFIG: (app.path / CONFIG).read_text() + "    deterministic: true  # no sampling\n"}).record()
    best = sweep(app.branch(), "-S", "params.json:right=4", "-S", "model.id=large")[0]
    calls = app.calls()
    assert "results are kept" in app.evreg("exp", "apply", best["name"]).out
    assert (app.path / CONFIG).read_text().endswith("# no sampling\n    model: {id: large}\n")
    app.commit()
    done = app.gate("HEAD", "main", "--run")
    assert (done.code, done.json["calls"]["made"], app.calls()) == (0, 0, calls)


def test_a_noisy_winner_is_no_result_of_any_commit_and_is_never_shared(app, origin):
    app.run()
    best = sweep(app.branch(), "-S", "params.json:right=4")[0]
    assert "afresh" in app.evreg("exp", "apply", best["name"]).out
    assert app.gate("workspace", "main").code == 4
    app.commit()
    assert [app.gate(*pair).code for pair in (("HEAD", "main"), (best["run"], "main"), ("main", best["run"]))] == [
        4
    ] * 3
    assert best["run"] not in app.evreg("push", "--json").json["records"]
    for at, why in (("HEAD", "no recorded run"), (best["run"], "cannot be cited")):
        card = app.write({"card.md.j2": f'{{{{ claim("qa", "correct", at="{at}") }}}}'}).evreg("card", "card.md.j2")
        assert card.code != 0 and why in card.err, card
    app.write({"card.md.j2": None})
    calls = len(app.calls())
    assert app.gate("HEAD", "main", "--run").code == 0 and len(app.calls()) >= calls + 4
    assert evreg.read_run(cwd=app.path)[0].run != best["run"]


def test_an_unlucky_experiment_stops_no_change(app):
    app.record({CASES: cases(4, group="safety"), "params.json": {"right": 4}})
    (entry,) = sweep(app.branch().write({".env": "no"}), "-S", "params.json:right=5")
    assert entry["score"]["value"] == 0
    app.write({".env": "yes"}).evreg("exp", "apply", entry["name"])
    app.commit()
    done = app.gate("HEAD", "main", "--run")
    assert done.code == 0 and done.json["calls"]["made"] < 29, done  # as a failure on the branch would take


def test_apply_switches_between_variants_but_keeps_newer_edits(replayed):
    a, b, _ = (entry["name"] for entry in sweep(replayed, *SWAPS))
    replayed.write({"ideas/b.jsonl": None})
    assert [replayed.evreg("exp", "apply", name).code for name in (a, b, b)] == [0, 0, 0]
    assert replayed.read(OUTPUTS) == outputs(20, [0], latency_ms=5)
    replayed.write({OUTPUTS: outputs(20, [7])})
    done = replayed.evreg("exp", "apply", a)
    assert done.code == 2 and f"{OUTPUTS} changed after" in done.err and replayed.read(OUTPUTS) == outputs(20, [7])
    assert replayed.evreg("exp", "apply", a, "--force", "--json").json["files"] == [OUTPUTS]


def test_an_edit_inside_an_ignored_folder_never_reaches_the_work_tree(replayed):
    before = replayed.read("ideas/c.jsonl")
    (entry,) = sweep(replayed, "-S", "replay=ideas/c.jsonl", "--file", "ideas/c.jsonl=ideas/a.jsonl")
    assert entry["metrics"]["correct"]["value"] == 1 and replayed.read("ideas/c.jsonl") == before


def test_the_page_shows_only_the_answers_that_differ_and_text_stays_text(replayed):
    replayed.write(
        {"ideas/b.jsonl": [{"id": "c000", "text": "<img src=x>", "latency_ms": 9}, *outputs(20, latency_ms=9)[1:]]}
    )
    sweep(replayed, "--file", f"{OUTPUTS}=ideas/a.jsonl,ideas/b.jsonl", "--html", "page.html")
    page = (replayed.path / "page.html").read_text()
    assert "&lt;img src=x&gt;" in page and "<img" not in page and page.count("<circle") == 2
    assert "question 0" in page and "question 1" not in page and "19 cases that all answered alike" in page


def test_one_command_gives_the_published_scores_of_four_models(repo, data):
    folder = data / "gsm8k-solutions"
    suite = {"fields": {"input": "question", "expected": "answer"}, "checks": [{"name": "correct", "type": "number"}]}
    rows = list(map(json.loads, (folder / "cases.jsonl").read_bytes().splitlines()))
    repo.project(rows, [], system={"fields": {"text": "solution"}}, suite=suite).commit()
    entries = sweep(repo, "--file", f"{OUTPUTS}={','.join(map(str, folder.glob('outputs-*')))}")
    assert [round(entry["metrics"]["correct"]["value"] * 1319) for entry in entries] == [742, 515, 458, 286]
    assert [entry["tied_with_best"] for entry in entries] == [True, False, False, False]
    assert "175b_verification" in entries[0]["name"] and not repo.git("status", "--porcelain")
