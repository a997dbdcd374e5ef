"""Cases, contexts, suites and weights count alike, whatever holds them."""

import pytest

from evreg.workflows.session import Session
from tests.support import stores
from tests.support.repos import OUTPUTS, cases, outputs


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
