"""Inputs and evidence in real DVC remotes."""

import pytest

from tests.support.repos import CASES, CONFIG, cases
from tests.support.stores import dvc, s3_bucket, use_dvc

APP = """
    from pathlib import Path
    def answer(case):
        return Path("weights/answer.txt").read_text() + case.get("context", "")
"""


@pytest.fixture
def tracked(repo, origin, tmp_path):
    """Cases, a context and a folder of weights are under DVC, and the config leaves `evidence` to its default."""
    system = {"python": "app:answer", "deterministic": True, "model": {"id": "m", "files": ["weights"]}}
    rows = cases(4, context_ref="kb.txt")
    repo.project(rows, system=system).write({"app.py": APP, "weights/answer.txt": "ye", "kb.txt": "s"})
    repo.write({CONFIG: {"systems": {"bot": system}}})
    use_dvc(repo, tmp_path / "store")
    dvc(repo, "add", CASES, "weights", "kb.txt")
    return repo


def assert_evidence_round_trips(repo, origin):
    dvc(repo, "push")
    run = repo.record()["id"]
    repo.publish()
    dvc(repo, "gc", "--workspace", "--cloud", "--force")
    assert origin.git("for-each-ref", "refs/evreg") == ""

    clone = origin.clone("clone")
    assert "question 1" in clone.evreg("show", run, "--case", "c001").out
    assert clone.evreg("verify", "--json").json["checked"]["shared evidence files"] == 1
    assert clone.evreg("purge", run, "--reason", "test").code == 0
    verified = origin.clone("later").evreg("verify", "--json")
    assert (verified.code, "shared evidence files" in verified.json["checked"]) == (0, False)


def test_evidence_in_a_local_remote_survives_gc(tracked, origin):
    assert_evidence_round_trips(tracked, origin)


@pytest.mark.slow
def test_evidence_in_s3_survives_gc(tracked, origin, monkeypatch):
    with s3_bucket(monkeypatch) as bucket:
        dvc(tracked, "remote", "modify", "store", "url", f"s3://{bucket.name}/data")
        dvc(tracked, "remote", "modify", "store", "endpointurl", bucket.meta.client.meta.endpoint_url)
        assert_evidence_round_trips(tracked, origin)


def test_tracked_inputs_work_at_any_revision_in_a_clone_that_never_pulled(tracked, origin, tmp_path):
    dvc(tracked, "push")
    tracked.commit()
    tracked.branch().write({"weights/answer.txt": "no", CASES: cases(5, context_ref="kb.txt")})
    dvc(tracked, "add", CASES, "weights")
    dvc(tracked, "push")
    tracked.commit()
    tracked.git("push", "-q", "origin", "main", "change")

    clone = origin.clone("clone")
    before, after = clone.run("--at", "main"), clone.run("--at", "origin/change")
    scores = [(run["metrics"]["correct"]["value"], run["metrics"]["correct"]["n"]) for run in (before, after)]
    assert (scores, before["model_hash"] != after["model_hash"]) == ([(1, 4), (0, 5)], True)
    assert clone.gate("origin/change", "main").code == 1
    assert clone.git("status", "--porcelain", "--ignored") == ""
    assert tracked.run()["model_hash"] == after["model_hash"]

    for file in (tmp_path / "store/files/md5").glob("*/*"):
        if b"question" in file.read_bytes():
            file.chmod(0o644)
            file.write_bytes(file.read_bytes().replace(b"yes", b"nos"))
    damaged = origin.clone("other").evreg("run", "--at", "main")
    assert (damaged.code, "does not match its hash" in damaged.err) == (2, True)


def test_a_plain_run_never_measures_the_lack_of_its_data(tracked, origin):
    dvc(tracked, "push")
    tracked.commit()
    tracked.git("push", "-q", "origin", "main")
    clone = origin.clone("clone")
    run = clone.run()
    assert (run["status"], run["metrics"]["correct"]["value"]) == ("complete", 1)
    assert "dvc pull" in run["notes"][0]
    assert clone.git("status", "--porcelain", "--ignored") == ""

    draft = clone.write({"app.py": APP + "# edited"}).evreg("run")
    assert (draft.code, "dvc pull" in draft.err) == (2, True)


def test_an_edit_that_was_not_added_again_makes_a_draft(tracked, tmp_path):
    assert tracked.record()["status"] == "complete"
    for number, edit in enumerate(
        [{"weights/answer.txt": "no"}, {"weights/new": ""}, {"kb.txt": "x"}, {CASES: cases(3)}]
    ):
        copy = tracked.copy(tmp_path / f"copy{number}").write(edit)
        assert (copy.git("status", "--porcelain"), copy.run()["status"]) == ("", "draft")
