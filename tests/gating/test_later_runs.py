"""What time, and other people's later work, may and may not do to a verdict."""

import pytest

from tests.support.chat_server import server
from tests.support.counted_app import SAFETY, app, start, world
from tests.support.judged import LABELS, RUBRIC, calibrate, judged_project, labels, replies
from tests.support.releasing import SIGNERS, changed, promote, started
from tests.support.repos import CONFIG, OUTPUTS, cases, outputs

__all__ = ["server", "world"]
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


def test_an_override_does_not_outlive_the_rollback_of_its_release(repo, signers):
    key = "--key", signers["lead"].key
    started(repo, signers["lead"])
    promote(repo, *key)
    changed(repo, *range(10))
    override(repo, "@production", signers["lead"], "--stage", "release")
    promote(repo, *key)
    assert repo.evreg("rollback", "production", "--reason", "not worth it", *key).code == 0
    promote(repo, *key, code=1)


def test_mains_later_luck_voids_no_approval_of_a_high_impact_change(repo, world, signers):
    world.set(0)
    start(repo, [cases(1)[0] | {"high_impact": True}]).record({SIGNERS: signers["lead"].entry})
    world.set()
    repo.branch().record(app(comment="mended"))
    assert repo.gate().codes == {"high_impact"}
    override(repo, "main", signers["lead"])
    repo.run("--at", "main")
    assert repo.gate().code == 0


@pytest.mark.parametrize(("is_rewritten", "code"), [(False, 1), (True, 3)])
def test_a_first_signer_does_not_let_a_release_pass_for_the_first(repo, signers, is_rewritten, code):
    """The commit that the last promotion cites has left main's own line."""
    started(repo)
    repo.git("branch", "colleague")
    repo.commit({"README.md": "promoted"})
    promote(repo)
    repo.git("checkout", "-q", "colleague")
    repo.commit({"CHANGELOG.md": "words"})
    if not is_rewritten:
        repo.git("merge", "-q", "--no-edit", "main")
    repo.git("checkout", "-q", "-B", "main")
    repo.record({SIGNERS: signers["lead"].entry, OUTPUTS: outputs(100, range(50))})
    promote(repo, "--key", signers["lead"].key, code=code)


class TestWinRate:
    """The judge prefers "yes"."""

    JUDGE = 'judge = lambda ask: {"reason": "so", "verdict": "A" if ask["output_a"] == "yes" else "B"}\n'

    @pytest.fixture(autouse=True)
    def change(self, repo, world):
        loose = {"metric": "correct", "max_drop": 1}
        start(repo, cases(2), policy={"preferences": [{"rubric": "polite", "min": 0.45}], "comparisons": [loose]})
        repo.update(CONFIG, judges={"default": {"python": "judge:judge", "model": {"id": "yes-1"}}})
        rubric = {"kind": "pairwise", "question": "Which is better?", "labels": "polite.labels.jsonl"}
        repo.commit({RUBRIC: rubric, LABELS: self.labelled("A", "B"), "judge.py": self.JUDGE})
        repo.branch().commit(app(comment="tidy"))

    @staticmethod
    def labelled(*winners):
        pairs = zip((("yes", "no"), ("no", "yes")), winners, strict=True)
        rows = [{"output_a": a, "output_b": b, "label": label} for (a, b), label in pairs] * 15
        return [row | {"id": f"l{n}", "input": f"q{n}"} for n, row in enumerate(rows)]

    def test_a_laptops_gives_way_to_cis(self, repo, world, monkeypatch):
        assert world.verdict(repo)[0] == "pass"
        monkeypatch.setenv("CI", "true")
        repo.run("--at", "main")
        world.set(0, 1)
        assert (world.verdict(repo)[0], repo.gate().code) == ("block", 1)

    def test_other_labels_lift_no_block(self, repo, world):
        repo.commit(app("True"))
        assert world.verdict(repo)[0] == "block"
        repo.branch("other").commit({LABELS: self.labelled("B", "A")})
        assert (calibrate(repo).code, repo.gate("change", "main").code) == (1, 1)


@pytest.mark.usefixtures("functions_in_workers")
def test_one_slow_moment_under_a_latency_check_is_sampled_though_the_replies_were_replayed(repo, server, world):
    code = f"""
        import json, os, pathlib, time, urllib.request
        def answer(case):
            body = json.dumps({{"model": "m", "messages": [{{"role": "user", "content": case["input"]}}]}}).encode()
            urllib.request.urlopen("{server.url}/chat/completions", body).read()
            if (slow := pathlib.Path(os.environ["TEST_WORLD"], case["id"])).exists():
                slow.unlink()
                time.sleep(0.6)
            return "yes"
    """
    checks = [{"name": "quick", "type": "latency", "max_ms": 500}]
    repo.project(cases(4), system={"python": "app:answer"}, suite={"checks": checks}).record({"app.py": code})
    repo.branch().commit({"notes.txt": "words"})
    world.set("c001")
    assert repo.gate("--run").code == 0
