"""Whose signature clears what, and what voids it."""

import pytest

from tests.gating.test_talking_round import (
    HONEST,
    LOOSENINGS,
    REGRESSION,
    RULE,
    SIGNERS,
    files,
    on_main,
    policy,
    project,
)
from tests.support.repos import CASES, OUTPUTS, Repo, cases, outputs

pytestmark = pytest.mark.usefixtures("functions_in_process")

__all__ = ["project"]


class TestApproval:
    @pytest.fixture(autouse=True)
    def loosened(self, project):
        LOOSENINGS["wider tolerance"](project)
        project.commit()

    @staticmethod
    def approve(repo, signer, *options):
        return repo.evreg("approve", "HEAD", "main", "--reason", "agreed", "--key", signer.key, *options)

    @staticmethod
    def forced_into_the_ledger(repo, signer, monkeypatch):
        """What someone could append with a client that does not refuse."""
        with monkeypatch.context() as patch:
            patch.setattr("evreg.workflows.approve.refuse_if_void", lambda *_: None)
            assert TestApproval.approve(repo, signer).code == 0

    def test_an_owners_approval_clears_a_review(self, project, signers):
        assert project.gate().code == 3
        assert self.approve(project, signers["lead"]).code == 0
        result = project.gate()
        assert (result.code, result.json["approvals"][0]["signer"]) == (0, "lead@example.com")

    @pytest.mark.parametrize(("name", "why"), [("stranger", "not in main's"), ("colleague", "needs an owner")])
    def test_an_approval_by_anyone_but_an_owner_clears_nothing(self, project, signers, monkeypatch, name, why):
        refused = self.approve(project, signers[name])
        assert (refused.code, why in refused.err) == (2, True)

        self.forced_into_the_ledger(project, signers[name], monkeypatch)
        result = project.gate()
        assert (result.code, result.json["approvals"][0]["counts"]) == (3, False)

    @pytest.mark.parametrize(
        "credit", [("--author", "Lead <lead@example.com>"), ("--trailer", "Co-authored-by: Lead <Lead@example.com>")]
    )
    def test_approving_ones_own_change_clears_nothing(self, project, signers, monkeypatch, credit):
        project.git("commit", "--amend", "--no-edit", *credit)
        self.forced_into_the_ledger(project, signers["lead"], monkeypatch)
        assert "wrote the change" in project.gate().json["approvals"][0]["why_not"]
        assert project.gate().code == 3

    def test_a_key_added_in_the_same_change_cannot_approve_it(self, project, signers, monkeypatch):
        project.commit({SIGNERS: signers["stranger"].entry.replace("stranger@example.com", "lead@example.com", 1)})
        self.forced_into_the_ledger(project, signers["stranger"], monkeypatch)
        assert project.gate().code == 3

    @pytest.mark.parametrize(("slipped_in", "code"), [({}, 0), ({"notes.txt": "mine"}, 3), ({"README.md": None}, 3)])
    def test_merging_main_makes_nobody_an_author(self, project, signers, monkeypatch, slipped_in, code):
        on_main(project, HONEST["a README edit"])
        project.git("merge", "-q", "--no-commit", "main")
        project.write(slipped_in).git("add", "-A")
        project.git("commit", "-q", "--no-edit", "--author", "Lead <lead@example.com>")
        project.run("--if-needed")
        self.forced_into_the_ledger(project, signers["lead"], monkeypatch)
        assert project.gate().code == code

    def test_a_further_edit_voids_an_approval(self, project, signers):
        self.approve(project, signers["lead"])
        project.commit({"README.md": "one more thing"})
        assert project.gate().code == 3

    def test_an_approval_survives_a_rebase_and_a_merge_queue(self, project, signers):
        self.approve(project, signers["lead"])
        on_main(project, policy(rationale="A colleague's edit to the same file."), HONEST["a harmless code change"])
        project.git("checkout", "-q", "-b", "queue", "main")
        project.git("merge", "--no-ff", "--no-edit", "change")
        assert project.gate().code == 0
        project.git("rebase", "main", "change")
        assert project.gate().code == 0

    def test_a_block_needs_an_override_which_is_shown_with_the_run(self, project, signers):
        run = project.record(REGRESSION)
        self.approve(project, signers["lead"])
        assert project.gate().code == 1

        self.approve(project, signers["lead"], "--override")
        assert (project.gate().code, project.gate().json["overridden"]) == (0, True)
        assert all("overrid" in project.evreg(*command).out for command in (["gate"], ["log"], ["show", run["id"]]))

    def test_a_worse_reason_voids_even_an_override(self, project, signers):
        project.record(
            {"app/answers.py": "from kb.more import MORE\nWRONG = range(8 + MORE)\n", "kb/more.py": "MORE = 0\n"}
        )
        on_main(project, files({"kb/more.py": "MORE = 0\n"}))
        project.git("rebase", "main")
        self.approve(project, signers["lead"], "--override")
        assert project.gate().code == 0

        on_main(project, files({"kb/more.py": "MORE = 5\n"}))
        project.git("rebase", "main")
        project.run()
        result = project.gate()
        assert (result.code, "did not see" in result.json["approvals"][0]["why_not"]) == (1, True)

    def test_an_owner_who_has_since_been_replaced_cannot_approve(self, project, signers):
        on_main(project, policy(owner="colleague@example.com"))
        assert self.approve(project, signers["lead"]).code == 2
        assert self.approve(project, signers["colleague"]).code == 0
        assert project.gate().code == 0

    def test_only_a_ci_key_speaks_for_someone_else(self, project, signers):
        assert self.approve(project, signers["colleague"], "--on-behalf-of", "lead@example.com").code == 2
        on_main(project, policy(ci_signers=["colleague@example.com"]))
        assert self.approve(project, signers["colleague"], "--on-behalf-of", "dev@example.com").code == 2
        assert self.approve(project, signers["colleague"], "--on-behalf-of", "lead@example.com").code == 0
        assert project.gate().code == 0


def test_a_team_of_one_is_never_stuck(repo, signers):
    repo.project(policy={"comparisons": [RULE]}).record()
    repo.branch("signer").evreg("init", "--key", signers["dev"].key)
    repo.commit()
    assert repo.gate().code == 0
    repo.commit({"policies/later.yaml": {"owner": signers["dev"].email, "comparisons": [RULE]}})
    repo.git("branch", "-f", "main")

    repo.branch().record({CASES: cases(19)})
    assert repo.gate().code == 3
    assert TestApproval.approve(repo, signers["dev"]).code == 0
    assert repo.gate().code == 0


def test_a_runners_key_does_not_make_a_team_of_two(repo, signers):
    dev, runner = signers["dev"], signers["colleague"]
    trust = {"owner": dev.email, "trusted_runners": [runner.email]}
    repo.project(policy={"owner": dev.email, "self_approval": True})
    repo.commit({SIGNERS: dev.entry + runner.entry, "policies/trust.yaml": trust})
    repo.branch().commit({CASES: cases(19)})
    assert repo.gate("--run", "--key", runner.key).code == 3
    assert (TestApproval.approve(repo, dev).code, repo.gate().code) == (0, 0)


def test_the_first_signers_cannot_come_with_other_changes(repo, signers):
    repo.project().record()
    repo.branch().record({SIGNERS: signers["dev"].entry, "app.py": ""})
    assert repo.gate().code == 3


@pytest.mark.parametrize(("is_measured", "code"), [(True, 1), (False, 4)])
def test_an_override_in_one_project_of_a_repository_clears_nothing_in_another(repo, signers, is_measured, code):
    projects = [Repo(repo.path / name).project(system={"deterministic": True}) for name in "ab"]
    repo.commit({f"{name}/{SIGNERS}": signers["lead"].entry for name in "ab"})
    for one in projects:
        one.run()
    repo.branch().commit({f"{name}/{OUTPUTS}": outputs(20, [1]) for name in "ab"})
    for one in projects if is_measured else ():
        one.run()
    assert TestApproval.approve(projects[0], signers["lead"], "--override").code == 0
    assert [one.gate().code for one in projects] == [0, code]
