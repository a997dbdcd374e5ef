"""A project that release 0.1.0 recorded, which pins every hash: a changed one would break each user's series.

Never write the bundle again. Its suite `own` has only the project's own check, and `builtin` has many of evreg's. Its
branch `imported` has an import of `SCORES`.
"""

import pytest

from tests.support import ROOT
from tests.support.repos import Repo

SCORES = [
    {"id": f"c{n}", "input": f"question {n}", "output": "42", "scores": {"right": 1}, "graders": {"right": "v1"}}
    for n in range(10)
]
HASHES = ("suite_hash", "model_hash", "inputs_hash")
LOGIC = "built-in logic"


@pytest.fixture
def clone(tmp_path):
    remote = Repo.create(tmp_path / "remote.git", "--bare")
    remote.git("fetch", "-q", ROOT / "tests/data/ledgers/release-0.1.0.bundle", "refs/*:refs/*")
    return remote.clone("clone")


@pytest.fixture
def released_reading(monkeypatch):
    """Takes back the one deliberate change to the hash of the project's own check: thinking is now split off."""
    monkeypatch.setattr("evreg.checks.base.READING_CHANGES", 0)


def released(clone, suite, holdout=False):
    runs = clone.evreg("log", "--json", "--suite", suite).json["runs"]
    return [run for run in runs if run["holdout"] == holdout][-1]


def test_the_released_ledger_verifies_whole(clone):
    result = clone.evreg("verify", "--json")
    assert (result.code, result.json["checked"]["runs"]) == (0, 4)


@pytest.mark.parametrize("options", [(), ("--holdout",)])
def test_suite_model_and_inputs_hashes_are_those_of_the_release(clone, released_reading, options):
    old, new = released(clone, "own", bool(options)), clone.run("own", *options)
    assert old["id"] != new["id"]
    assert [new[name] for name in (*HASHES, "instruments")] == [old[name] for name in (*HASHES, "instruments")]


def test_a_built_in_checks_hash_changes_only_with_its_logic_number(clone):
    old, new = released(clone, "builtin")["instruments"], clone.run("builtin")["instruments"]
    assert old.keys() == new.keys()
    for name, before in old.items():
        logic = new[name]["parts"][LOGIC]
        assert new[name]["parts"] == before["parts"] | {LOGIC: logic}, name
        assert (new[name]["hash"] == before["hash"]) == (logic == before["parts"][LOGIC]), name


def test_an_imports_hashes_are_those_of_the_release(clone):
    clone.write({"../scores.jsonl": SCORES}).git("switch", "-q", "imported")
    old = released(clone, "foreign")
    (new,) = clone.evreg("import", "../scores.jsonl", "--suite", "foreign", "--json").json["runs"]
    assert [new[name] for name in (*HASHES, "instruments")] == [old[name] for name in (*HASHES, "instruments")]


@pytest.mark.parametrize(("wrong", "verdict"), [("()", "pass"), ("('c1',)", "block")])
def test_a_new_run_is_gated_against_it_with_no_rescore(clone, released_reading, wrong, verdict):
    code = (clone.path / "app/bot.py").read_text().replace("WRONG = ()", f"WRONG = {wrong}  # edited")
    clone.branch().commit({"app/bot.py": code})
    clone.run("own")
    result = clone.gate("HEAD", "main", "--suite", "own").json
    assert (result["verdict"], result["suites"][0]["baseline_run"]) == (verdict, released(clone, "own")["id"])


@pytest.mark.parametrize("suite", ["builtin", "own"])
def test_upgraded_checks_need_only_a_rescore_which_the_gate_makes_itself(clone, suite):
    clone.branch().commit({"app/bot.py": (clone.path / "app/bot.py").read_text() + "# edited\n"})
    clone.run(suite)
    assert clone.gate("HEAD", "main", "--suite", suite).json["verdict"] == "refused"
    result = clone.gate("HEAD", "main", "--suite", suite, "--run").json
    runs = clone.evreg("log", "--json").json["runs"]
    of_main = [
        run["purpose"]
        for run in runs
        if (run["commit"], run["suite"], run["holdout"]) == (result["baseline_commit"], suite, False)
    ]
    assert (result["verdict"], of_main) == ("pass", ["rescore", "measure"])


@pytest.mark.parametrize("suite", ["builtin", "own"])
def test_a_commit_that_shared_a_run_still_has_it(clone, suite):
    """As a squash merge does. The upgrade has changed the hash by which the run was found."""
    clone.commit({"README.md": "Not an input"})
    old = released(clone, suite)["id"]
    assert clone.evreg("show", "main", "--suite", suite, "--json").json["run"]["id"] == old
    (traced,) = clone.evreg("trace", f"evreg:{old[:12]}/pass_rate", "--json").json["runs"]
    (rescored,) = clone.evreg("rescore", "main", "--suite", suite, "--json").json["runs"]
    assert (traced["current"], rescored["parent"]) == (True, old)
