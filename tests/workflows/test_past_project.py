"""History after `dvc gc` has deleted the data of old runs."""

import pytest

from tests.support.repos import CASES, cases
from tests.support.stores import dvc, use_dvc

APP = "def answer(case):\n    return 'yes'\n"


@pytest.mark.parametrize("tracked", [CASES, "kb", pytest.param("suites/qa", marks=pytest.mark.slow)])
def test_recorded_commits_still_gate_and_are_listed_but_cannot_be_run_again(repo, tracked):
    def version(count):
        repo.write({CASES: cases(count, context_ref="kb/facts.txt", plan="pro"), "kb/facts.txt": str(count)})
        dvc(repo, "add", tracked)
        return repo.record()["id"]

    repo.project(system={"python": "app:answer", "deterministic": True, "deps": "app.py"}).write({"app.py": APP})
    use_dvc(repo, repo.path.with_name("remote"))
    old = version(3)
    repo.commit({"README.md": "Prose, which needs no run."})
    new = version(4)
    before = repo.gate("HEAD", "HEAD~1")
    dvc(repo, "push")
    dvc(repo, "gc", "--workspace", "--cloud", "--force")

    after = repo.gate("HEAD", "HEAD~1")
    assert (after.code, after.codes, after.json["suites"][0]["baseline_run"]) == (before.code, before.codes, old), after
    points = repo.evreg("log", "--metric", "correct", "--json").json["series"][0]["points"]
    assert [point["run"] for point in points] == [old, new]
    again = repo.evreg("run", "--at", "HEAD~1")
    assert (again.code, "dvc fetch" in again.err) == (2, True), again
