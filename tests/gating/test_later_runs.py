"""What time, and other people's later work, may and may not do to a verdict."""

import pytest

from tests.support.counted_app import SAFETY, app, start, world
from tests.support.judged import LABELS, calibrate, judged_project, labels, replies
from tests.support.releasing import SIGNERS, changed, promote, started
from tests.support.repos import OUTPUTS

__all__ = ["world"]
pytestmark = pytest.mark.usefixtures("functions_in_process")


def override(repo, baseline, signer, *options):
    done = repo.evreg("approve", "HEAD", baseline, "--override", "--reason", "agreed", "--key", signer.key, *options)
    assert done.code == 0, done


def test_a_release_calls_afresh_where_the_commits_run_is_old(repo, world):
    start(repo, SAFETY[:2]).run()
    world.wait(2)
    world.set(0)
    promote(repo, "--run", code=1)


def test_a_release_is_not_blocked_for_the_providers_drift(repo, world):
    start(repo)
    promote(repo, "--run")
    repo.record(app(comment="tidy"))
    world.wait(10)
    world.set(*range(10))
    promote(repo, "--run")


def test_an_override_for_one_alias_opens_no_other(repo, signers):
    key = "--key", signers["lead"].key
    started(repo, signers["lead"])
    for alias in ("staging", "production"):
        promote(repo, *key, to=alias)
    changed(repo, *range(10))
    override(repo, "@staging", signers["lead"], "--stage", "release")
    promote(repo, *key, to="staging")
    promote(repo, *key, code=1)


def test_mains_later_luck_voids_no_override(repo, world, signers):
    world.set(19)
    start(repo).record({SIGNERS: signers["lead"].entry})
    world.set()
    repo.branch().record(app("number < 12"))
    override(repo, "main", signers["lead"])
    repo.run("--at", "main")
    assert (repo.gate().code, repo.gate().json["overridden"]) == (0, True)


def test_a_failed_calibration_on_another_branchs_labels_lifts_no_block(repo):
    judged_project(repo).record()
    calibrate(repo)
    repo.branch().record({OUTPUTS: replies(10, RUDE=range(9))})
    repo.branch("harder").commit(
        {LABELS: labels() + [{"id": f"m{i}", "output": f"sly {i}", "label": "fail"} for i in range(8)]}
    )
    assert (calibrate(repo).code, repo.gate("change", "main").codes) == (1, {"regression"})
