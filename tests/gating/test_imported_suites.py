"""What the gate asks of a suite that is known only from imports."""

import pytest

from tests.support.importing import imported, set_up
from tests.support.releasing import SIGNERS, promote
from tests.support.repos import POLICY, cases


@pytest.mark.parametrize(("named", "verdict"), [(["qa", "own"], "refused"), (["own"], "review")])
def test_a_change_without_the_import_is_refused_unless_it_retires_the_suite(repo, named, verdict):
    repo.project(policy={"suites": ["qa", "own"]})
    (repo.path / "suites/qa").rename(repo.path / "suites/own")
    repo.record()
    imported(repo, {"scores.jsonl": [{"id": row["id"], "correct": 1} for row in cases(5)]})
    repo.branch().record({POLICY: {"suites": named}, "prompt.txt": "edited"})
    assert repo.gate().json["verdict"] == verdict


def test_a_release_whose_import_lacks_cases_is_reviewed(repo):
    def scores(count):
        return {"scores.jsonl": [{"id": row["id"], "correct": 1} for row in cases(count)]}

    imported(set_up(repo), scores(5))
    promote(repo)
    repo.commit({"prompt.txt": "edited"})
    imported(repo, scores(4))
    promote(repo, code=3)


def test_an_import_that_no_trusted_runner_signed_makes_no_suite(repo, signers):
    key = "--key", signers["lead"].key
    repo.project(policy={"trusted_runners": [signers["lead"].email]}).commit({SIGNERS: signers["lead"].entry})
    repo.run(*key)
    assert (
        repo.write({"../try.jsonl": [{"id": "a", "ok": True}]})
        .evreg("import", "../try.jsonl", "--suite", "scratch")
        .code
        == 0
    )
    repo.branch().commit({"prompt.txt": "edited"})
    assert repo.gate("--run", *key).code == 0
