"""`promote`, `rollback` and `status` in one clone."""

from datetime import UTC, datetime

from tests.support.auditing import CARD, CLAIM, TEMPLATE
from tests.support.releasing import SIGNERS, changed, production, promote, started
from tests.support.repos import CASES, OUTPUTS, POLICY, SUITE, cases, outputs


def test_three_drops_that_each_pass_against_main_are_blocked_at_promotion(repo):
    first = started(repo)
    promote(repo, "--version", "v1")
    for step in (1, 2, 3):
        changed(repo, *range(2 * step))
        assert repo.gate("HEAD", "HEAD~1").code == 0

    assert "production was not moved" in promote(repo, code=1).out
    assert repo.gate("HEAD", "@production").code == 1
    assert production(repo)["commit"] == first["commit"]


def test_status_gives_what_was_promoted_and_a_rollback_pops_it(repo):
    first = started(repo)
    promote(repo, "--version", "v1", to="staging")
    promote(repo, revision="@staging")
    assert "already holds" in promote(repo, to="@Production").out
    between = datetime.now(UTC).isoformat()
    second = changed(repo, 1)
    assert "is commit" in promote(repo, "--version", "1.0.0", code=2).err
    promote(repo, "--version", "v2")

    now = production(repo)
    assert (now["commit"], now["version"], now["runs"]) == (second["commit"], "v2", [second["id"]])
    assert (now["by"], now["verdict"], now["expired"]) == ("dev@example.com", "pass", [])
    assert now["models"][0]["files"] == {"prompt.txt": repo.git("rev-parse", "HEAD:prompt.txt")}
    assert now["suites"][0]["metrics"]["correct"]["value"] == 0.99
    assert (production(repo, "--at", between)["version"], production(repo, "--at", "2001-01-01")) == ("v1", None)

    assert repo.evreg("rollback", "production", "--reason", "Refunds broke").code == 0
    assert (production(repo)["commit"], production(repo)["runs"]) == (first["commit"], [first["id"]])
    assert "Refunds broke" in repo.evreg("status").out
    assert "no earlier promotion" in repo.evreg("rollback", "production", "--reason", "Again").err
    repo.commit({CASES: cases(99)})
    assert production(repo)["expired"] == ["qa: the default branch has changed this suite"]
    assert repo.evreg("verify").code == 0


def test_an_alias_is_a_revision_in_every_command(repo):
    first = started(repo)
    promote(repo)
    repo.run()
    changed(repo, 1)
    repo.git("branch", "@production")
    repo.write({TEMPLATE: CLAIM})

    assert repo.evreg("show", "@production", "--json").json["run"]["id"] == first["id"]
    assert first["id"] in [run["id"] for run in repo.evreg("log", "@production", "--json").json["runs"]]
    for command in ("log @production --metric correct", "diff @production HEAD", "drift @production"):
        assert repo.evreg(*command.split()).code == 0, command
    assert repo.evreg("card", "--at", "@production").code == 0
    assert "in production, from" in repo.evreg("trace", CARD).out
    assert repo.evreg("card", "--check").code == 0
    promote(repo)
    assert "evreg card reports/card.md.j2 --at @production" in repo.evreg("card", "--check").out
    assert "Did you mean 'production'?" in repo.evreg("gate", "HEAD", "@prodution").err


def test_run_measures_release_only_suites_and_held_out_cases(repo):
    started(repo)
    held_out = [row | {"holdout": number >= 90} for number, row in enumerate(cases(100))]
    slow = {"suites/slow/suite.yaml": repo.read(SUITE) | {"stage": "release"}, "suites/slow/cases.jsonl": cases(3)}
    repo.commit({CASES: held_out, "policies/hidden.yaml": {"stage": "release", "holdout": True}, **slow})
    promote(repo, code=4)
    promote(repo, "--run")
    assert [item["suite"] for item in production(repo)["suites"]] == ["qa", "qa (holdout)", "slow"]

    repo.branch().commit({OUTPUTS: outputs(100, wrong=range(90, 100))})
    assert repo.evreg("gate", "--run").code == 0
    promote(repo, "--run", code=1)
    assert repo.evreg("verify").code == 0


def test_a_first_promotion_must_meet_the_floors_or_be_overridden(repo, signers):
    lead = ("--key", signers["lead"].key)
    started(repo, signers["lead"], gates=[{"metric": "correct", "min": 0.99}])
    changed(repo, 1, 2)
    promote(repo, *lead, code=1)
    assert production(repo) is None
    override = ("approve", "HEAD", "@production", "--stage", "release", "--override", "--reason", "It is a beta")
    assert repo.evreg(*override, *lead).code == 0
    promote(repo, *lead)
    assert production(repo)["overridden"]


def test_a_promotion_is_held_to_the_default_branchs_policies(repo):
    started(repo)
    promote(repo)
    hotfix = changed(repo.branch("hotfix"), 1)["commit"]
    repo.git("switch", "-q", "main")
    repo.update(POLICY, gates=[{"metric": "correct", "min": 1}]).commit()
    promote(repo, revision=hotfix, code=1)


def test_an_overridden_promotion_is_on_the_record_and_on_its_card(repo, signers):
    lead = ("--key", signers["lead"].key)
    started(repo, signers["lead"])
    promote(repo, *lead)
    changed(repo, *range(5))
    promote(repo, *lead, code=1)
    override = ("approve", "HEAD", "@production", "--stage", "release", "--override", "--reason", "A legal fix")
    assert repo.evreg(*override, *lead).code == 0
    promote(repo, *lead)

    now = production(repo)
    assert (now["overridden"], now["by"]) == (True, "lead@example.com")
    assert [(item["reason"], item["signers"]) for item in now["approvals"]] == [("A legal fix", ["lead@example.com"])]
    assert repo.write({TEMPLATE: CLAIM}).evreg("card", "--at", "@production").code == 0
    assert "**Overridden:**" in (repo.path / CARD).read_text()


def test_bad_requests_name_their_cause_and_move_nothing(repo, signers):
    started(repo, signers["lead"])
    lead = ("--key", signers["lead"].key)
    assert "only a signed move counts" in promote(repo, code=2).err
    assert "does not list this key" in promote(repo, "--key", signers["stranger"].key, code=2).err
    assert "cannot be an alias" in promote(repo, *lead, to="two words", code=2).err
    assert "uncommitted" in promote(repo, *lead, revision="workspace", code=2).err
    assert "GTO cannot read" in promote(repo, *lead, "--tag", "--version", "spring", code=2).err
    assert "nothing has been promoted" in repo.evreg("rollback", "production", "--reason", "Why not").err
    assert "is not a date" in repo.evreg("status", "--at", "03/01/2027").err
    assert production(repo) is None


def test_a_move_still_counts_once_its_keys_validity_has_run_out(repo, signers, monkeypatch):
    started(repo)
    repo.commit({SIGNERS: signers["lead"].entry.replace(" ", ' valid-before="20200601" ', 1)})
    assert "does not list this key" in promote(repo, "--key", signers["lead"].key, code=2).err
    with monkeypatch.context() as long_ago:
        stamp = {"created": "2020-01-01T00:00:00+00:00", "author": "dev", "evreg_version": "0"}
        long_ago.setattr("evreg.workflows.session.Session.stamp", lambda session: stamp)
        long_ago.setattr("evreg.features.releases.moving._signing_key", lambda session, key: key)
        promote(repo, "--key", signers["lead"].key)
    assert production(repo)["by"] == "lead@example.com"


def test_an_alias_that_is_the_anchor_can_be_started(repo):
    started(repo, anchor="@production")
    assert "evreg promote REV --to production" in repo.gate().json["reasons"][0]["message"]
    promote(repo)
    assert repo.gate().code == 0


def test_a_release_policy_asks_for_review_of_what_changed_since_the_last_release(repo):
    started(repo, stage="release", review_when={"model_changed": True, "paths": ["kb/"]})
    promote(repo)
    repo.record({"prompt.txt": "Be long.", "kb/page.md": "new"})
    assert repo.gate("HEAD", "@production", "--stage", "release").codes == {"review_when", "model_changed"}
