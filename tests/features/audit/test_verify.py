"""Damage to a shared ledger, as someone with push access could do it."""

import json

import pytest

from evreg.workflows.session import Session
from evreg.workflows.sides import find_run
from tests.support.repos import CONFIG, outputs
from tests.support.starts import built_once


@built_once
def worse_run(repo, signers):
    """Two signed runs are pushed: main's, and this one of the branch `change`."""
    repo.project(system={"deterministic": True}).commit()
    repo.run("--key", signers["ci"].key)
    repo.publish()
    repo.branch().commit({"outputs.jsonl": outputs(20, wrong={1})})
    run = repo.run("--key", signers["ci"].key)
    repo.publish()
    return run["id"]


@pytest.fixture
def ledger(origin, worse_run):
    """A checkout of the shared ledger."""
    return origin.clone("ledger", "--branch=evreg-ledger")


def edit_score(ledger, run):
    (file,) = (file for file in ledger.path.glob("objects/*/*") if '"correct":0' in file.read_text())
    file.write_text(file.read_text().replace('"correct":0', '"correct":1'))


def edit_record(ledger, run):
    (file,) = ledger.path.glob(f"runs/*/{run}.json")
    file.write_text(file.read_text().replace("0.95", "1.0"))


def delete_record(ledger, run):
    next(ledger.path.glob(f"runs/*/{run}.json")).unlink()


def swap_signature(ledger, run):
    first, second = ledger.path.glob("signatures/*/*")
    first.write_bytes(second.read_bytes())


def rewritten(ledger, origin, damage, run):
    """The damage is folded into a new history, so that only the contents can show it."""
    damage(ledger, run)
    ledger.git("checkout", "-q", "--orphan", "forged")
    ledger.commit()
    ledger.git("push", "-q", "--force", "origin", "HEAD:evreg-ledger")
    return origin.clone("fresh")


def test_a_sound_ledger_verifies(worse_run, origin):
    result = origin.clone("fresh").evreg("verify", "--json")
    checked = result.json["checked"]
    assert (result.code, checked["runs"], checked["signatures"], checked["shared evidence files"]) == (0, 2, 2, 2)


@pytest.mark.parametrize("damage", [edit_score, edit_record, delete_record])
def test_damage_fails_verify_and_stops_the_gate(repo, worse_run, ledger, origin, damage):
    fresh = rewritten(ledger, origin, damage, worse_run)
    result = fresh.evreg("verify")
    assert (result.code, worse_run[:12] in result.out) == (1, True)
    assert fresh.evreg("gate", "origin/change", "main").code == repo.evreg("gate").code == 2


def test_a_signature_of_another_record(worse_run, ledger, origin):
    result = rewritten(ledger, origin, swap_signature, worse_run).evreg("verify")
    assert (result.code, "its signature is not of this record" in result.out) == (1, True)


def test_a_run_removed_without_a_trace_shows_in_the_history(ledger, origin):
    ledger.git("revert", "--no-edit", "HEAD")
    ledger.git("push", "-q", "origin", "HEAD")
    result = origin.clone("fresh").evreg("verify")
    assert (result.code, "was deleted" in result.out) == (1, True)


def test_metrics_that_do_not_follow_from_the_cases(repo, monkeypatch):
    from evreg.workflows import recording

    honest = recording.summarise

    def flattering(suite, results):
        metrics = honest(suite, results)
        return metrics | {"correct": metrics["correct"].model_copy(update={"value": 1.0})}

    with monkeypatch.context() as patch:
        patch.setattr(recording, "summarise", flattering)
        repo.project(replies=outputs(20, wrong={1})).record()
    result = repo.evreg("verify")
    assert (result.code, "correct" in result.out) == (1, True)


def test_verify_notices_swapped_evidence(worse_run, origin):
    first, second = origin.git("for-each-ref", "--format=%(refname)", "refs/evreg").split()
    origin.git("update-ref", first, second)
    result = origin.clone("fresh").evreg("verify")
    assert (result.code, "evidence" in result.out) == (1, True)


def test_evidence_is_not_missed_from_before_it_was_shared(repo, origin):
    repo.project().update(CONFIG, evidence="local").record()
    repo.publish()
    run = repo.update(CONFIG, evidence="git").record({"feature.txt": "new"})["id"]
    repo.publish()
    assert origin.clone("fresh").evreg("verify").code == 0

    origin.git("update-ref", "-d", f"refs/evreg/evidence/{run}")
    assert repo.evreg("verify").code == 1


def test_a_copy_that_has_lost_its_remote_still_verifies(repo, worse_run):
    repo.git("remote", "remove", "origin")
    done = repo.evreg("verify")
    assert (done.code, "shared evidence was not checked" in done.out) == (0, True), done


def test_evidence_edited_on_disk_is_not_used(repo, worse_run):
    for file in repo.path.glob(".git/evreg/evidence/*/*"):
        file.write_text(file.read_text().replace('"no"', '"yes"'))
    assert repo.evreg("verify").code == 1
    assert repo.evreg("show", worse_run, "--case", "c001").code == 2


def test_only_a_checkpoint_shows_a_fresh_clone_that_the_ledger_was_cut_short(repo, worse_run, origin, tmp_path):
    assert repo.evreg("verify", "--save-checkpoint", tmp_path / "seen").code == 0
    repo.run()
    repo.publish()
    assert origin.clone("grown").evreg("verify", "--checkpoint", tmp_path / "seen").code == 0

    origin.git("update-ref", "refs/heads/evreg-ledger", "evreg-ledger~2")
    fresh = origin.clone("fresh")
    assert "without --checkpoint" in fresh.evreg("verify").out
    result = fresh.evreg("verify", "--checkpoint", tmp_path / "seen")
    assert (result.code, "truncated" in result.out) == (1, True)
    assert repo.evreg("verify").code == 1


def test_a_newer_format_is_refused_with_upgrade_advice(repo, monkeypatch):
    from evreg.ledger import ledger

    with monkeypatch.context() as patch:
        patch.setattr(ledger, "encode_record", lambda record: json.dumps(record.model_dump() | {"format": 2}).encode())
        repo.project().record()
    for command in ("gate", "log", "verify"):
        done = repo.evreg(command)
        assert (done.code, "Upgrade evreg" in done.err) == (2, True)


def test_runs_that_share_their_cases_and_results_are_each_checked(repo):
    run = find_run(session := Session(repo.path), repo.project().record()["id"]).record
    forged = [session.ledger.append(run.model_copy(update={"ruled_error_rate": n / 10})).id for n in range(1, 8)]
    problems = repo.evreg("verify", "--json").json["problems"]
    assert [problem["subject"] for problem in problems] == [f"run {name[:12]}" for name in forged]
