"""Who approved or overrode what, as cards, `trace`, `log` and `show` tell it."""

import shutil

import pytest

from tests.support.auditing import CARD, CLAIM, TEMPLATE, carded, clone, edit, publish, render, squash
from tests.support.releasing import SIGNERS
from tests.support.repos import OUTPUTS, POLICY, SUITE, cases, outputs


@pytest.fixture
def override(repo, signers):
    """A function that overrides the current branch, in a project whose main misses one case."""
    repo.project(replies=outputs(20, wrong=[0]), system={"deterministic": True})
    repo.record({SIGNERS: signers["lead"].entry, TEMPLATE: CLAIM})

    def sign():
        options = ("--override", "--reason", "It is urgent", "--key", signers["lead"].key, "--json")
        done = repo.evreg("approve", "HEAD", "main", *options)
        assert done.code == 0, done
        return done.json["approval"]

    return sign


def marked(repo, revision):
    series = repo.evreg("log", revision, "--metric", "correct", "--json").json["series"]
    return [point["commit"] for item in series for point in item["points"] if point["overridden"]]


def test_an_override_of_a_change_that_shares_mains_run_marks_main_only_once_it_is_merged(repo, override):
    repo.branch().commit({POLICY: {"gates": [{"metric": "correct", "min": 0.99}]}})
    override()
    assert "Overridden" in render(repo)
    repo.write({CARD: None}).git("switch", "-q", "main")
    assert "Overridden" not in render(repo)
    assert not any("urgent" in repo.evreg(*command).out for command in (["show"], ["trace", CARD]))

    repo.write({CARD: None}).commit({"README.md": "Main moves on."})
    squash(repo)
    repo.commit()

    assert ("Overridden" in render(repo), marked(repo, "main")) == (True, [])


def test_an_override_does_not_mark_another_branch_that_shares_its_run(repo, override):
    worse = {OUTPUTS: outputs(20, wrong=range(5))}
    run = repo.branch().record(worse)
    override()
    repo.git("switch", "-q", "main")
    repo.branch("other").commit(worse | {"README.md": "Another change."})
    assert (marked(repo, "change"), marked(repo, "other")) == ([run["commit"]], [])
    assert marked(repo, squashed := squash(repo)) == [squashed]


def test_an_override_names_its_signer_of_the_time_wherever_it_is_shown(repo, override, signers):
    repo.branch().record({OUTPUTS: outputs(20, wrong=range(5))})
    render(repo)
    approval = override()
    assert "does not mark override" in repo.evreg("card", "--check").out
    assert "which `lead@example.com` signed" in render(repo)
    repo.commit()
    squash(repo)
    repo.commit({SIGNERS: signers["lead"].entry.replace("lead@", "successor@", 1)})
    auditor = clone(publish(repo))

    for command in (["show"], ["show", approval[:8]], ["trace", CARD]):
        done = auditor.evreg(*command)
        assert (done.code, "lead@example.com" in done.out, "successor" in done.out) == (0, True, False), done
    assert auditor.evreg("card", "--check").code == 0
    edit(auditor, f"override {approval[:12]}", "luck")
    assert "was removed" in auditor.evreg("trace", CARD).out


@pytest.mark.parametrize("pushed_first", [True, False])
def test_a_card_shows_that_its_ledger_was_cut_short(repo, pushed_first):
    carded(repo)
    repo.run()
    if pushed_first:
        publish(repo)
    render(repo.write({CARD: None}))
    repo.commit()
    repo.run()
    remote = publish(repo)
    assert clone(remote, name="whole").evreg("trace", CARD).code == 0

    remote.git("update-ref", "refs/heads/evreg-ledger", "evreg-ledger~2")
    done = clone(remote).evreg("trace", CARD, "--json")

    assert (done.code, done.json["claims"][0]["verified"], "ledger" in done.json["problems"][0]) == (1, True, True)


def test_a_card_does_not_depend_on_a_run_that_its_author_never_pushes(repo):
    carded(repo)
    remote = publish(repo)
    repo.run()
    render(repo.write({CARD: None}))
    repo.commit()
    repo.git("push", "-q", "origin", "HEAD")
    assert clone(remote).evreg("trace", CARD).code == 0


def test_a_copy_of_a_card_outside_the_repository_traces_like_the_original(repo, tmp_path):
    repo.project().commit()
    carded(repo.branch())
    squashed = squash(repo)
    repo.commit({OUTPUTS: outputs(20)})
    auditor = clone(publish(repo))
    shutil.copy(auditor.path / CARD, tmp_path / "published.txt")

    original, copy = (auditor.evreg("trace", path, "--json").json for path in (CARD, tmp_path / "published.txt"))

    assert (copy["runs"], copy["claims"]) == (original["runs"], original["claims"])
    assert squashed[:8] in copy["runs"][0]["commit_note"]


def test_show_finds_the_suite_that_has_a_case(repo):
    repo.project(cases(3), outputs(6))
    repo.record({"suites/more/suite.yaml": repo.read(SUITE), "suites/more/cases.jsonl": cases(6)[2:]})
    assert "question 5" in repo.evreg("show", "--case", "c005").out
    assert "one of: more, qa" in repo.evreg("show", "--case", "c002").err
    assert "no suite of HEAD has a case 'c009'" in repo.evreg("show", "--case", "c009").err
