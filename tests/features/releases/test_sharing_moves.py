"""Moves between clones: races, signatures, tags, and what an auditor can verify."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from evreg.workflows.session import Session
from tests.support.installing import install, succeeds
from tests.support.releasing import SIGNERS, changed, production, promote, started
from tests.support.starts import built_once


def moves_on(origin):
    return origin.git("ls-tree", "-r", "--name-only", "evreg-ledger", "moves").split()


def test_a_move_that_was_overtaken_is_refused_at_push_and_the_rest_is_shared(repo, origin):
    started(repo)
    repo.publish()
    slow = origin.clone("slow")
    run = changed(slow.branch(), 1)
    promote(slow, "--tag", "--version", "v2")
    promote(repo, "--tag", "--version", "v1", "--push")
    assert "does not count" in slow.evreg("status").out

    refused = slow.evreg("push")

    assert (refused.code, "evreg pull" in refused.err, slow.git("tag")) == (2, True, "")
    assert (len(moves_on(origin)), repo.evreg("show", run["id"]).code, slow.evreg("verify").code) == (1, 0, 0)
    promote(slow, "--tag", "--version", "v2", "--push")
    assert origin.git("tag").split() == ["bot#production#1", "bot#production#2", "bot@v1.0.0", "bot@v2.0.0"]
    assert production(repo)["commit"] == run["commit"]


def test_a_rollback_typed_again_after_its_push_failed_undoes_one_release(repo, origin):
    started(repo)
    for version in ("v1", "v2", "v3"):
        promote(repo, "--version", version)
    repo.publish()
    hook = origin.write({"hooks/update": "#!/bin/sh\nexit 1\n"}).path / "hooks/update"
    hook.chmod(0o755)
    command = ("rollback", "production", "--reason", "It is slow", "--push")
    assert repo.evreg(*command).code == 2
    hook.unlink()

    assert repo.evreg(*command).code == 0

    assert (len(moves_on(origin)), production(repo)["version"]) == (4, "v2")


@pytest.mark.slow
def test_of_eight_clones_that_promote_at_once_one_wins(repo, origin):
    started(repo)
    repo.publish()
    promote(repo, "--push")
    clones = [origin.clone(f"clone-{number}") for number in range(8)]
    runs = [changed(clone, number) for number, clone in enumerate(clones)]
    for clone in clones:
        promote(clone)

    with ThreadPoolExecutor(8) as pool:
        pushes = list(pool.map(lambda clone: clone.process("push"), clones))

    assert sorted(done.code for done in pushes) == [0, *[2] * 7]
    assert all("Fetch" in done.err for done in pushes if done.code)
    winner = next(run for run, done in zip(runs, pushes, strict=True) if not done.code)
    assert {production(clone)["commit"] for clone in clones} == {winner["commit"]}
    auditor = origin.clone("auditor")
    assert {run["id"] for run in runs} < {run["id"] for run in auditor.evreg("log", "--json").json["runs"]}
    assert (len(moves_on(origin)), auditor.evreg("verify").code) == (2, 0)


@built_once
def released(repo, signers):
    """Two signed promotions, after which the signer's key was replaced. Gives the first run, and when it was live."""
    first = started(repo, signers["lead"])
    repo.publish()
    promote(repo, "--key", signers["lead"].key, "--version", "v1", "--tag", "--push")
    then = datetime.now(UTC).isoformat()
    changed(repo, 1)
    repo.publish()
    promote(repo, "--key", signers["lead"].key, "--version", "v2", "--tag", "--push")
    repo.commit({SIGNERS: signers["colleague"].entry})
    repo.publish()
    return first, then


def test_an_auditor_with_no_keys_follows_a_past_release_to_its_cases(released, origin):
    first, then = released
    auditor = origin.clone("auditor", "--depth=1")

    past = production(auditor, "--at", then)

    assert (past["commit"], past["by"], past["runs"]) == (first["commit"], "lead@example.com", [first["id"]])
    traced = auditor.evreg("trace", f"evreg:{first['id'][:12]}/correct", "--json").json
    (promotion,) = traced["runs"][0]["promotions"]
    assert (traced["verified"], promotion["signers"], bool(promotion["until"])) == (True, ["lead@example.com"], True)
    assert auditor.evreg("verify").code == 0


def test_verify_notices_an_edited_a_dropped_and_an_unsigned_move(released, origin):
    ledger = origin.clone("ledger", "--branch=evreg-ledger")
    intact = ledger.git("rev-parse", "HEAD")
    first, last = sorted(ledger.path.glob("moves/*/*"), key=lambda path: json.loads(path.read_text())["created"])

    def after(name, damage):
        ledger.git("reset", "-q", "--hard", intact)
        damage()
        ledger.git("checkout", "-q", "--orphan", name)
        ledger.commit()
        ledger.git("push", "-q", "--force", "origin", "HEAD:evreg-ledger")
        auditor = origin.clone(name)
        done = auditor.evreg("verify", "--no-evidence")
        assert done.code == 1, done
        return done.out, auditor.evreg("status").code

    out, _ = after("edited", lambda: last.write_text(last.read_text().replace("v2", "v3")))
    assert "does not match its hash" in out
    out, _ = after("dropped", lambda: [path.unlink() for path in ledger.path.glob(f"**/*{last.name}")])
    assert "tag bot#production#2" in out
    out, status = after("unsigned", lambda: next(ledger.path.glob(f"signatures/*/{first.name}")).unlink())
    assert ("it is unsigned" in out, status) == (True, 2)


def test_a_move_cannot_cite_its_way_round_todays_signers(released, repo, origin, signers):
    session = Session(repo.path)
    last = session.aliases().get("production").moves[-1].stored
    own_commit = repo.branch().commit({SIGNERS: signers["stranger"].entry})
    follows = last.record.model_copy(update={"previous": last.id, "tags": (), "version": "forged"})
    session.ledger.append(follows.model_copy(update={"signers_from": own_commit}), key=signers["stranger"].key)
    assert production(repo)["version"] == "v2"
    session.ledger.append(follows, key=signers["lead"].key)  # a key that has since left

    assert (repo.evreg("push").code, len(moves_on(origin)), production(repo)["version"]) == (2, 2, "v2")


@pytest.mark.slow
def test_a_promoted_branch_that_was_squashed_and_deleted_still_resolves(repo, origin):
    started(repo)
    run = changed(repo.branch(), 1)
    promote(repo)
    repo.git("switch", "-q", "main")
    repo.git("merge", "-q", "--squash", "change")
    squashed = repo.commit(message="Squashed")
    repo.publish()
    assert origin.clone("fresh").gate("HEAD", "@production").json["baseline_commit"] == run["commit"]

    origin.git("update-ref", "-d", f"refs/evreg/releases/{run['commit']}")
    origin.git("gc", "--quiet", "--prune=now")
    assert origin.clone("later").gate("HEAD", "@production").json["baseline_commit"] == squashed


@pytest.mark.slow
def test_the_real_gto_reads_the_tags_and_follows_a_rollback(repo, tmp_path):
    """GTO pins libraries of its own, so it gets its own environment."""
    gto = install(tmp_path / "gto", "gto") / "gto"

    def shown():
        return json.loads(succeeds(gto, "show", "--json", cwd=repo.path))["bot"]["stage"]

    started(repo)
    promote(repo, "--tag", "--version", "v1.4")
    changed(repo, 1)
    promote(repo, "--tag", "--version", "1.5.0-rc1", to="staging")
    promote(repo, "--tag", revision="@staging")
    assert shown() == {"production": "v1.5.0-rc1", "staging": "v1.5.0-rc1"}
    assert repo.evreg("rollback", "production", "--reason", "It is slow").code == 0
    assert shown() == {"production": "v1.4.0", "staging": "v1.5.0-rc1"}
