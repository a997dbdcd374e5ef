"""`evreg init` in a repository that already has files of its own."""

import pytest

from evreg.project.project import parse_policy
from tests.support.repos import POLICY, Repo

WHEEL = ("--install-from", "evreg-1-py3-none-any.whl")


def test_the_first_signer_is_added_only_to_policies_that_stay_valid(repo, signers):
    untouched = {
        "policies/cluster.yaml": b"kind: NetworkPolicy\n",
        "policies/ended.yaml": b"decision: Ship\n...\n",
        "policies/flow.yaml": b"# ours\n{decision: Ship}\n",
    }
    done = repo.write(untouched).evreg("init", "--key", signers["dev"].key, "--signer", "@dev")
    assert {name: (repo.path / name).read_bytes() for name in untouched} == untouched
    assert all(name in done.out for name in untouched)
    policy = parse_policy((repo.path / POLICY).read_text(), POLICY)
    assert (policy.owner, policy.self_approval) == (("@dev",), True)


def test_a_line_is_added_to_a_file_in_any_encoding(repo):
    assert repo.write({".gitattributes": b"# caf\xe9"}).evreg("init", "--diff-driver").code == 0
    assert (repo.path / ".gitattributes").read_bytes() == b"# caf\xe9\nsuites/**/*.jsonl diff=evreg\n"


def test_a_pipeline_written_before_the_first_commit_records_that_branch(tmp_path):
    repo = Repo.create(tmp_path / "new")
    repo.git("symbolic-ref", "HEAD", "refs/heads/master")
    assert repo.evreg("init", "--ci", "github", *WHEEL).code == 0
    assert 'branches: ["master"]' in (repo.path / ".github/workflows/evreg.yml").read_text()


def test_a_gitlab_condition_may_be_a_reference(repo):
    repo.write({".gitlab-ci.yml": b"test:\n  rules:\n    - if: !reference [.nightly, if]\n"})
    assert ".gitlab/evreg.yml" in repo.evreg("init", "--ci", "gitlab", *WHEEL, "--json").json["written"]


@pytest.mark.parametrize("options", [("--signer", "dev@example.com"), WHEEL])
def test_an_option_that_would_do_nothing_is_refused(repo, options):
    assert repo.evreg("init", *options).code == 2
