"""Cases, contexts, suites and weights count alike, whatever holds them."""

import gc
import re
from contextlib import ExitStack

import pytest

from evreg.workflows.session import Session
from tests.support import stores
from tests.support.repos import OUTPUTS, SUITE, cases, outputs

CORRECT = [{"name": "correct", "type": "equals"}]
APP = """
    from pathlib import Path
    WRONG = {wrong!r}
    def answer(case):
        weights = Path("weights/answer.txt")
        said = (weights.read_text() if weights.exists() else "") + case.get("context", "s")
        return "no" if case["id"] == WRONG else said
"""
# Each shows only if what is stored is really read.
REGRESSIONS = {
    "cases": lambda store: store.repo.write({"app.py": APP.format(wrong="stored")}),
    "suite": lambda store: store.repo.write({"app.py": APP.format(wrong="shared")}),
    "context": lambda store: store.put("kb", {"facts.txt": "t"}),
    "weights": lambda store: store.put("weights", {"answer.txt": "no"}),
}
WAYS = (stores.Lfs, stores.Submodule, stores.DvcAdd, stores.DvcImport, stores.StageOutput, stores.CloudVersioned)


def case(name, **fields):
    return {"id": name, "input": name, "expected": "yes", **fields}


@pytest.fixture(params=WAYS)
def store(request, repo, origin, monkeypatch):
    with ExitStack() as stack:
        bucket = [stack.enter_context(stores.s3_bucket(monkeypatch))] if request.param is stores.CloudVersioned else []
        yield request.param(repo, *bucket)


def gate_in_a_fresh_clone(origin, branch, name):
    gc.collect()  # or the suites that an earlier command loaded in this process would still be at hand
    gc.freeze()  # or each collection would scan all of DVC and boto again
    job = origin.clone(name, "--depth=1", f"--branch={branch}")
    done = job.evreg("gate", "--run", "--json", "HEAD", "main")
    assert job.git("status", "--porcelain", "--ignored") == ""
    return done


@pytest.mark.slow
def test_a_regression_behind_stored_files_blocks_and_a_missing_remote_refuses(store, repo, origin):
    system = {"python": "app:answer", "deterministic": True, "deps": "app.py", "model": {"files": "weights"}}
    repo.project([case("plain", context_ref="kb/facts.txt")], system=system)
    repo.update(SUITE, cases=["cases.jsonl", "../../data/*.jsonl"]).write({"app.py": APP.format(wrong="")})
    store.put("data", {"more.jsonl": [case("stored")]})
    store.put("suites/common", {"suite.yaml": {"cases": "c.jsonl", "checks": CORRECT}, "c.jsonl": [case("shared")]})
    store.put("kb", {"facts.txt": "s"})
    store.put("weights", {"answer.txt": "ye"})
    repo.commit()
    for name, regress in REGRESSIONS.items():
        repo.branch(name)
        regress(store)
        repo.commit()
        repo.git("checkout", "-q", "main")
        store.refresh()
    repo.git("push", "-q", "--all", "origin")

    for name in REGRESSIONS:
        done = gate_in_a_fresh_clone(origin, name, f"job-{name}")
        assert done.code == 1, (name, done)
        assert "error" not in " ".join(done.codes)
    # The last to be read is lost first, so that each refusal names another folder.
    for number, folder in enumerate(("weights", "kb", "data", "suites/common")):
        store.lose(folder)
        done = gate_in_a_fresh_clone(origin, "cases", f"late-{number}")
        said = " ".join(reason["message"] for reason in done.json["reasons"])
        assert (done.code, f" {folder}" in said) == (4, True), (folder, said)
        assert re.search("dvc fetch|git lfs fetch|git submodule update", done.out), said


def test_suites_and_policies_behind_links_count(repo):
    repo.project(cases(2), outputs(2, wrong={1}), policy={"gates": [{"metric": "correct", "min": 1}]})
    (repo.path / "suites/qa").rename(repo.path / "elsewhere")
    (repo.path / "policies").rename(repo.path / "rules")
    (repo.path / "suites/qa").symlink_to("../elsewhere")
    (repo.path / "policies").symlink_to("rules")
    (repo.path / "rules/loop").symlink_to(".")
    repo.record()
    assert repo.gate("HEAD", "HEAD").code == 1


def test_an_edit_inside_a_submodule_is_a_draft_of_its_own(repo, origin):
    stores.Submodule(repo).put("data", {OUTPUTS: outputs(2)})
    repo.project(cases(2), system={"replay": f"data/{OUTPUTS}"})
    assert repo.record()["status"] == "complete"
    for wrong, score in (({0}, 0.5), ({0, 1}, 0)):
        run = repo.write({f"data/{OUTPUTS}": outputs(2, wrong)}).run("--if-needed")
        assert (run["status"], run["metrics"]["correct"]["value"]) == ("draft", score)


def test_a_system_never_reads_an_lfs_pointer(repo, origin):
    app = "import os\ndef answer(case):\n    return open('kb/a, b.txt').read() + '!' * os.path.exists('other/big')\n"
    store = stores.Lfs(repo)
    store.put("kb", {"a, b.txt": "yes"})
    store.put("other", {"big": "not an input"})
    repo.project(cases(1), system={"python": "app:answer", "deps": ["kb"]}).commit({"app.py": app})
    repo.git("push", "-q", "origin", "main")

    clone = origin.clone("clone")  # without LFS's filters, so it has only pointers
    assert clone.run()["metrics"]["correct"]["value"] == 1
    draft = clone.write({"app.py": app + "# edited"}).evreg("run")
    assert (draft.code, "kb/a, b.txt" in draft.err, "git lfs pull" in draft.err) == (2, True, True)
    offline = origin.clone("offline").evreg("run", "--offline")
    assert (offline.code, "git lfs fetch" in offline.err) == (2, True)


@pytest.mark.parametrize(
    ("deps", "inputs"),
    [
        (["vendor/kb/text/"], {"vendor/kb/text/a.txt"}),
        (["**/*.txt"], {"vendor/kb/text/a.txt"}),
        (["vendor/*/*.md"], {"vendor/kb/b.md"}),
        (["vendor/**"], {"vendor/kb"}),
        (["*.jsonl", "**/*.jsonl", "!vendor"], set()),
    ],
)
def test_deps_reach_into_a_submodule(repo, origin, deps, inputs):
    stores.Submodule(repo).put("vendor/kb", {"text/a.txt": "", "b.md": "", "c.jsonl": ""})
    repo.project(cases(1), system={"deps": deps}).commit()
    files = Session(repo.path).project("HEAD").definitions.systems["qa"].files
    assert {path for path in files if path.startswith("vendor")} == inputs
