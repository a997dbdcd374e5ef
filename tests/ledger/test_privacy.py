"""What must not reach a shared remote, and what a purge must leave nowhere."""

import subprocess
import zlib
from contextlib import suppress

import pytest

from evreg.workflows.measuring import carry_out
from evreg.workflows.plans import plan_sample
from evreg.workflows.run import RunRequest, targets_of
from evreg.workflows.session import Session
from tests.support import judged
from tests.support.repos import CONFIG, SUITE, Repo, cases

CARD, BESIDE_IT, PASSWORD = "4111 1111 1111 1111", "Zebedee", "made-up-Pa55word"
APP = """
    import os
    def answer(case):
        if case["id"] == "c000":
            return "yes, " + "eedebeZ"[::-1] + " pays with 4111" + " 1111" * 3
        return "yes, an ordinary " + "answer from " + os.environ["STORE"]
"""
CHECKS = [{"name": "correct", "type": "contains"}, {"name": "exact", "type": "equals"}, {"type": "pii"}]


def holds(folder, text):
    """In files or Git objects, packed or not."""
    found = [file.read_bytes() for file in folder.rglob("*") if file.is_file()]
    for head in folder.rglob("HEAD"):
        every_object = ["git", "--git-dir", head.parent, "cat-file", "--batch-all-objects", "--batch"]
        found.append(subprocess.run(every_object, capture_output=True).stdout)
    for content in list(found):
        with suppress(zlib.error):
            found.append(zlib.decompress(content, wbits=47))
    return any(text.encode() in content for content in found)


@pytest.fixture
def leaky(repo, origin, monkeypatch):
    monkeypatch.setenv("STORE", f"postgres://app:{PASSWORD}@db/shop")
    return repo.project(cases(2), system={"python": "app:answer"}, suite={"checks": CHECKS}).write({"app.py": APP})


@pytest.mark.parametrize(
    "check", [{"type": "pii"}, {"name": "pii", "type": "all_of", "checks": [{"type": "equals"}, {"type": "pii"}]}]
)
def test_a_flagged_output_and_a_password_stay_off_the_remote_and_a_purge_removes_them(leaky, origin, tmp_path, check):
    run = leaky.update(SUITE, checks=[*CHECKS[:2], check]).record()["id"]
    leaky.publish()
    assert not any(holds(origin.path, text) for text in (CARD, BESIDE_IT, PASSWORD))
    assert CARD in leaky.evreg("show", run, "--case", "c000").out
    assert CARD in leaky.evreg("show", run, "--json").json["failed"][0]["checks"]["exact"]

    reader = origin.clone("reader")
    assert "privacy check flagged" in reader.evreg("show", run, "--case", "c000").out
    assert reader.gate("HEAD", "HEAD").json["suites"][0]["candidate_run"] == run
    assert reader.evreg("verify").code == 0

    leaky.branch().update(SUITE, checks=[CHECKS[0], {"name": "exact", "type": "contains"}, check]).commit()
    assert leaky.evreg("rescore", "main").code == leaky.evreg("export", run).code == 0
    assert leaky.evreg("purge", run, "--reason", "Personal data").code == 0
    assert not any(holds(tmp_path, text) for text in (CARD, BESIDE_IT, PASSWORD))
    assert not holds(leaky.path, "ordinary answer")


def test_a_withheld_output_never_passes_when_it_is_graded_again(leaky, origin, monkeypatch):
    monkeypatch.setenv("STORE", "the shop")
    leaky.record()
    leaky.publish()
    reader = origin.clone("reader").branch()
    reader.update(SUITE, checks=[*CHECKS[:2], {"type": "pii", "kinds": ["card"]}]).commit()
    assert reader.evreg("rescore", "main", "--json").json["runs"][0]["metrics"]["pii"]["value"] == 0.5


def test_a_store_that_the_user_chose_gets_flagged_outputs(leaky, origin, tmp_path):
    private = Repo.create(tmp_path / "private.git", "--bare")
    leaky.update(CONFIG, evidence_remote=str(private.path)).record()
    leaky.publish()
    assert (holds(private.path, CARD), holds(origin.path, CARD), holds(private.path, PASSWORD)) == (True, False, False)


def test_outputs_recorded_for_a_private_store_stay_here_once_the_store_is_public(leaky, origin):
    leaky.update(CONFIG, evidence="local").record()
    leaky.update(CONFIG, evidence="git").commit()
    leaky.publish()
    assert not holds(origin.path, CARD)
    assert origin.clone("reader").evreg("verify").code == 0


@pytest.mark.parametrize("folder", [".", "new"])
def test_outputs_that_a_branch_keeps_local_stay_here_when_another_branch_pushes(repo, origin, folder):
    repo.project().commit()
    (repo.branch().path / folder).mkdir(exist_ok=True)
    Repo(repo.path / folder).project().update(CONFIG, evidence="local").record()
    repo.git("switch", "-q", "main")

    repo.publish()

    assert (origin.git("for-each-ref", "refs/evreg"), repo.evreg("verify").code) == ("", 0)


def test_a_purge_follows_reuse_and_names_the_run_that_outputs_came_from(leaky):
    first = leaky.update(SUITE, checks=CHECKS[:1]).record()["id"]
    leaky.branch().commit({"suites/qa/cases.jsonl": cases(3)})
    second = leaky.run("--if-needed")["id"]
    later = leaky.evreg("purge", second, "--reason", "Test", "--dry-run", "--json").json
    assert (later["records"], later["copies"]) == ([second], [first])
    assert leaky.evreg("purge", first, "--reason", "Test", "--json").json["records"] == [first, second]
    assert not holds(leaky.path, CARD)


def test_other_clones_give_up_the_copies_that_a_purge_could_not_know_of(leaky, origin):
    leaky.update(SUITE, checks=CHECKS[:1]).commit({"app.py": ""})
    leaky.write({"app.py": APP}).run()
    leaky.commit()
    adopted = leaky.run("--if-needed")["id"]
    leaky.publish()
    reuser = origin.clone("reuser").branch()
    reuser.commit({"suites/qa/cases.jsonl": cases(3)})
    reuser.run("--if-needed")
    assert origin.clone("purger").evreg("purge", adopted, "--reason", "Personal data").code == 0

    assert reuser.evreg("push").code == reuser.evreg("pull").code == leaky.evreg("pull").code == 0

    assert origin.git("for-each-ref", "refs/evreg") == ""
    assert not holds(leaky.path, CARD) and not holds(reuser.path, CARD)
    assert origin.clone("auditor").evreg("verify").code == 0


def test_the_loss_of_evidence_shows_though_a_privacy_check_flagged_part_of_it(leaky, origin):
    leaky.record()
    leaky.publish()
    reuser = origin.clone("reuser").branch()
    reuser.commit({"suites/qa/cases.jsonl": cases(3)})
    run = reuser.run("--if-needed")["id"]
    assert reuser.evreg("push").code == reuser.evreg("verify").code == 0

    origin.git("update-ref", "-d", f"refs/evreg/evidence/{run}")

    assert [problem["subject"] for problem in leaky.evreg("verify", "--json").json["problems"]] == [f"run {run[:12]}"]


def test_a_judges_evidence_goes_where_its_own_project_says_whichever_project_pushes(repo, origin):
    repo.project().commit()
    (repo.path / "private").mkdir()
    private = judged.judged_project(Repo(repo.path / "private")).update(CONFIG, evidence="local")
    private.commit()
    assert judged.calibrate(private).code == 0

    repo.publish()

    assert (origin.git("for-each-ref", "refs/evreg"), repo.evreg("verify").code) == ("", 0)


def test_a_key_that_the_app_reads_from_an_env_file_is_masked_and_a_plain_word_is_not(repo):
    settings = f'\ufeffexport API_KEY="{PASSWORD}"  # ours\r\nsource more\r\nDB_PASSWORD=postgres\r\n'
    app = "def answer(case): raise ValueError(open('app/.env').read().split())"
    repo.project(cases(1), system={"python": "app.bot:answer"})
    repo.record({".gitignore": ".env", "app/.env": settings.encode(), "app/bot.py": app})
    assert (holds(repo.path / ".git", PASSWORD), holds(repo.path / ".git", "=postgres")) == (False, True)


def test_verify_knows_that_an_older_commit_was_run_for_a_private_store(leaky, origin, monkeypatch):
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2020-01-01T00:00:00Z")
    older = leaky.commit()
    leaky.update(CONFIG, evidence="local").commit()
    leaky.run("--at", older)
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2090-01-01T00:00:00Z")
    leaky.update(CONFIG, evidence="git").commit()
    monkeypatch.delenv("GIT_COMMITTER_DATE")
    leaky.publish()
    assert not holds(origin.path, CARD)
    assert origin.clone("reader").evreg("verify", "--json").json["ok"]


def test_a_sample_that_left_the_privacy_check_out_keeps_its_outputs_here(leaky, origin):
    leaky.record()
    (target,) = targets_of(Session(leaky.path), (), RunRequest())
    carry_out(plan_sample(target, RunRequest(), checks=["correct"]))
    leaky.publish()
    assert (holds(leaky.path, CARD), holds(origin.path, CARD)) == (True, False)
    assert origin.clone("reader").evreg("verify", "--json").json["ok"]
