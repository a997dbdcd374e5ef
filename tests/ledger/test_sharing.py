"""Push, pull and purge through real remotes."""

import hashlib
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.git_host import WRITE_TOKEN, hosting
from tests.support.repos import CONFIG, EVREG, OUTPUTS, POLICY, SUITE, Repo, cases, outputs
from tests.support.starts import built_once

SAID = "the model said this"
CONTAINS = [{"name": "correct", "type": "contains"}]
PLACES = ["clone", "linked worktree", "subfolder"]


@built_once
def pushed_run(repo, signers):
    """Main, with one pushed run. What the system says is in no file."""
    app = 'def answer(case):\n    return "yes, " + "siht dias ledom eht"[::-1]\n'
    repo.project(cases(5), system={"python": "app:answer"}, suite={"checks": CONTAINS}).write({"app.py": app})
    run = repo.record()
    repo.publish()
    return run["id"]


@pytest.fixture
def shared(repo, pushed_run):
    repo.run_id = pushed_run
    return repo


def ids(repo, *options):
    return {run["id"] for run in repo.evreg("log", "--json", *options).json["runs"]}


def every_object(repo):
    return subprocess.run(
        ["git", "cat-file", "--batch-all-objects", "--batch"], cwd=repo.path, capture_output=True
    ).stdout


def test_a_plain_clone_holds_no_output_but_evreg_fetches_it(shared, origin):
    clone = origin.clone("clone")
    assert SAID.encode() not in every_object(clone)
    assert "question 1" not in clone.git("log", "-p", "origin/evreg-ledger")
    assert SAID in clone.evreg("show", shared.run_id, "--case", "c001").out


def test_a_large_run_stays_packed_and_is_shared_like_any_other(shared, origin, monkeypatch):
    monkeypatch.setattr("evreg.ledger.store._UNPACKED_BYTES", 0)
    run = shared.record({"feature.txt": "new"})["id"]
    assert any(shared.path.glob(".git/evreg/ledger.git/objects/pack/*.pack"))
    shared.publish()
    assert SAID in origin.clone("clone").evreg("show", run, "--case", "c001").out


def test_a_run_outlives_its_squashed_branch_and_stands_in_only_for_the_same_inputs(shared, origin):
    on_branch = shared.branch().record({"feature.txt": "new"})["id"]
    shared.publish()
    shared.git("checkout", "-q", "main")
    shared.git("merge", "--squash", "change")
    shared.commit()
    shared.git("push", "-q", "origin", "main", ":change")
    origin.git("gc", "-q", "--prune=now")

    clone = origin.clone("clone")
    assert on_branch in ids(clone)
    assert clone.gate("HEAD", "HEAD~1").json["suites"][0]["candidate_run"] == on_branch
    clone.commit({"feature.txt": "other"})
    assert clone.gate("HEAD", "HEAD~1").codes == {"missing_run"}


def test_a_shallow_clone_without_main_fetches_the_baseline_and_its_run(shared, origin):
    shared.branch().commit({"feature.txt": "new"})
    shared.git("push", "-q", "origin", "change")
    job = origin.clone("job", "--depth=1", "--branch=change")
    job.git("checkout", "-q", "--detach")
    job.run()
    assert job.evreg("gate", "HEAD", "main", "--offline").code == 2
    assert job.gate().json["suites"][0]["baseline_run"] == shared.run_id
    assert job.evreg("gate", "HEAD", "main", "--offline").code == 0
    assert job.evreg("push").code == 0


def test_what_is_not_fetched_is_never_called_missing(shared, origin):
    clone = origin.clone("clone")
    clone.branch().record({"feature.txt": "new"})
    offline = clone.evreg("gate", "--offline")
    assert (offline.code, "evreg pull" in offline.err) == (2, True), offline

    origin.path.rename(origin.path.with_name("gone"))
    for command in ("gate", "log", "push", "run --if-needed", "rescore main"):
        done = clone.evreg(*command.split())
        assert (done.code, "cannot fetch from origin" in done.err) == (2, True), done


def test_after_a_pull_everything_works_offline(shared, origin):
    clone = origin.clone("clone")
    assert clone.evreg("pull", "--evidence").code == 0
    origin.path.rename(origin.path.with_name("gone"))
    assert SAID in clone.evreg("show", shared.run_id, "--case", "c001", "--offline").out
    assert clone.evreg("verify", "--offline").code == 0


def test_a_refused_push_fails_and_no_record_arrives_before_its_evidence(shared, origin):
    hook = origin.write({"hooks/update": '#!/bin/sh\ncase "$1" in refs/evreg/*) exit 1;; esac\n'}).path / "hooks/update"
    hook.chmod(0o755)
    tip, later = origin.git("rev-parse", "evreg-ledger"), shared.run()["id"]
    assert (shared.evreg("push").code, origin.git("rev-parse", "evreg-ledger")) == (2, tip)
    hook.unlink()
    assert shared.evreg("push", "--json").json["records"] == [later]


def test_drafts_and_partial_runs_stay_here(shared, origin):
    shared.run("--limit", "1")
    shared.write({"feature.txt": "new"}).run()
    assert shared.evreg("push", "--json").json["records"] == []
    assert ids(origin.clone("clone")) == {shared.run_id}


def test_a_token_in_a_remotes_url_is_neither_recorded_nor_printed(shared, origin):
    with hosting(origin) as host:
        shared.git("remote", "set-url", "origin", host.url.replace("//", f"//user:{WRITE_TOKEN}@"))
        shared.run()
        said = [shared.evreg("push")]
    said += [shared.evreg("push"), shared.evreg("gate")]
    assert [done.code for done in said] == [0, 2, 2]
    stored = [file.read_bytes() for file in (shared.path / ".git/evreg").rglob("*") if file.is_file()]
    assert not any(WRITE_TOKEN.encode() in data for data in (*stored, every_object(origin), repr(said).encode()))


def test_the_ledger_may_have_a_remote_of_its_own(repo, origin, tmp_path):
    ledger = Repo.create(tmp_path / "ledger.git", "--bare")
    run = repo.project().update(CONFIG, ledger_remote=str(ledger.path)).record()["id"]
    repo.publish()
    assert origin.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert ids(origin.clone("clone")) == {run}


def test_push_names_the_choices_when_nothing_says_where_outputs_go(repo, origin):
    repo.project().record({CONFIG: {"systems": {"bot": {"replay": OUTPUTS}}}})
    done = repo.evreg("push")
    assert (done.code, origin.git("for-each-ref")) == (2, "")
    assert all(choice in done.err for choice in ("git", "dvc", "local"))


@pytest.mark.parametrize(("remedy", "runs"), [("push --restore", 2), ("pull --accept-rewrite", 1)])
def test_a_rewound_ledger_is_refused_until_someone_decides(shared, origin, remedy, runs):
    shared.run()
    shared.publish()
    origin.git("update-ref", "refs/heads/evreg-ledger", "evreg-ledger~1")
    for command in ("gate", "push", "pull"):
        done = shared.evreg(command)
        assert (done.code, f"evreg {remedy}" in done.err) == (2, True)
    assert shared.evreg(*remedy.split()).code == 0
    assert shared.evreg("push").code == shared.evreg("verify").code == 0
    assert len(ids(origin.clone("clone"))) == runs


def together(commands):
    with ThreadPoolExecutor(len(commands)) as pool:
        done = list(pool.map(lambda command: command[0].process(*command[1:]), commands))
    assert [one for one in done if one.code] == []
    return done


@pytest.mark.slow
def test_sixteen_pushers_lose_nothing(repo, origin):
    repo.project(cases(2)).commit()
    repo.git("push", "-q", "origin", "main")
    clones = [origin.clone(f"clone{number}") for number in range(16)]
    runs = {clone.run()["id"] for clone in clones}
    together([(clone, "push") for clone in clones])
    assert (ids(repo), len(runs)) == (runs, 16)
    assert (origin.git("rev-list", "--merges", "evreg-ledger"), repo.evreg("verify").code) == ("", 0)


@pytest.mark.slow
def test_sixteen_local_writers_lose_nothing(repo):
    repo.project(cases(2)).commit()
    runs = {done.json["runs"][0]["id"] for done in together([(repo, "run", "--json")] * 16)}
    assert (ids(repo), len(runs), repo.evreg("verify").code) == (runs, 16, 0)


def fingerprint(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and "__pycache__" not in file.parts)
    return {file: hashlib.sha256(file.read_bytes()).digest() for file in files if "/.git/evreg/" not in str(file)}


@pytest.mark.parametrize("place", ["hook", *(pytest.param(name, marks=pytest.mark.slow) for name in PLACES)])
def test_no_command_changes_the_users_repository(shared, origin, monkeypatch, place):
    clone = work = origin.clone("clone")
    if place == "linked worktree":
        clone.git("worktree", "add", "-q", "--detach", "../linked")
        work = Repo(clone.path.with_name("linked"))
    work.branch().commit({"feature.txt": "new"})
    before = fingerprint(clone.path) | fingerprint(work.path)
    if place == "hook":
        monkeypatch.setenv("GIT_DIR", str(clone.path / ".git"))
        monkeypatch.setenv("GIT_INDEX_FILE", ".git/index")
    commands = ["run", "run --at main", "rescore main", "gate --record", "diff", "log", "push", "pull", "verify"]
    for command in (*commands, f"purge {shared.run_id} --reason test"):
        done = work.evreg(*command.split(), cwd="suites/qa" if place == "subfolder" else ".")
        assert done.code == 0, done
    assert fingerprint(clone.path) | fingerprint(work.path) == before


def test_a_real_pre_push_hook_can_run_and_gate(shared):
    hook = shared.write({".git/hooks/pre-push": f"#!/bin/sh\n{EVREG} run && {EVREG} push && {EVREG} gate\n"})
    (hook.path / ".git/hooks/pre-push").chmod(0o755)
    shared.branch().commit({"app.py": "def answer(case):\n    return 'no'\n"})
    pushed = subprocess.run(["git", "push", "origin", "change"], cwd=shared.path, capture_output=True, env=os.environ)
    assert pushed.returncode and b"correct fell from 1" in pushed.stdout + pushed.stderr


class TestPurge:
    def test_a_purge_removes_the_outputs_and_the_record_says_so(self, shared, origin):
        assert shared.evreg("purge", shared.run_id[:12], "--reason", "A customer asked").code == 0
        assert origin.git("for-each-ref", "refs/evreg") == ""
        assert not [
            file
            for file in (shared.path / ".git/evreg").rglob("*")
            if file.is_file() and SAID.encode() in file.read_bytes()
        ]

        clone = origin.clone("clone")
        shown = clone.evreg("show", shared.run_id, "--case", "c001")
        assert "purged by dev@example.com" in shown.out + shown.err and "A customer asked" in shown.out + shown.err
        assert clone.evreg("verify").code == clone.evreg("gate").code == 0
        clone.branch().update(SUITE, checks=[{"name": "correct", "type": "equals"}]).commit()
        assert "--suite-from HEAD" in clone.evreg("rescore", "main").err

    def test_a_purge_by_age_takes_only_older_runs_and_only_once(self, shared):
        def purged(age, *options):
            return shared.evreg("purge", "--older-than", age, "--reason", "Retention", "--json", *options).json[
                "records"
            ]

        assert purged("90d") == []
        assert purged("0d", "--dry-run") == purged("0d") == [shared.run_id]
        assert purged("0d") == []

    def test_a_purge_spares_what_another_run_cites(self, repo, origin):
        first = repo.project(replies=outputs(20, latency_ms=5)).record()["id"]
        second = repo.run()["id"]
        repo.publish()
        assert repo.evreg("purge", first, "--reason", "Tidying").code == 0
        assert "question 1" in origin.clone("clone").evreg("show", second, "--case", "c001").out


def test_only_trusted_runners_runs_count(repo, signers):
    entries = signers["ci"].entry + signers["dev"].entry
    repo.project(policy={"trusted_runners": ["ci@example.com"]}).commit({".evreg/allowed_signers": entries})
    repo.run("--key", signers["ci"].key)
    repo.branch().commit({"feature.txt": "new"})
    for options in ((), ("--key", signers["dev"].key), ("--key", signers["stranger"].key)):
        repo.run(*options)
        assert repo.gate().code == 4
    signed = repo.run("--if-needed", "--key", signers["ci"].key)["id"]
    assert (repo.gate().code, repo.gate().json["suites"][0]["candidate_run"]) == (0, signed)

    repo.record({POLICY: {}, "feature.txt": "newer"})
    assert repo.gate().code == 4
