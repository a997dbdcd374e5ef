"""Which commit, definitions and results speak for each side, and when errors are an outage."""

from collections import Counter

import pytest

from tests.support.chat_server import server
from tests.support.counted_app import DETERMINISTIC, SAFETY, app, codes, start, world
from tests.support.importing import imported
from tests.support.releasing import promote, started
from tests.support.repos import CASES, CONFIG, OUTPUTS, POLICY, SUITE, cases, outputs
from tests.support.servers import serving

__all__ = ["server", "world"]
pytestmark = pytest.mark.usefixtures("functions_in_process")
NARROW = DETERMINISTIC | {"deps": ["app.py"]}


def squash_into_main(repo, branch="change"):
    repo.git("checkout", "-q", "main")
    repo.git("merge", "-q", "--squash", branch)
    repo.commit()


class TestVariables:
    @pytest.fixture
    def changed(self, repo, world, monkeypatch):
        """Main has run with MODEL=small, and a change sets it elsewhere than in the system's inputs."""

        def change(wrong, **system):
            monkeypatch.setenv("MODEL", "small")
            start(repo, system=NARROW | (system or {"env": ["MODEL"]})).commit(app(wrong))
            assert world.verdict(repo) == ("pass", 20)
            monkeypatch.setenv("MODEL", "large")
            return repo.branch().commit({"ci.yml": "MODEL: large"})

        return change

    def test_an_amend_does_not_lift_the_block_of_a_declared_one(self, repo, world, changed):
        changed("os.environ['MODEL'] == 'large'")
        assert world.verdict(repo) == ("block", 20)
        repo.git("commit", "--amend", "-m", "reworded")
        assert (repo.gate().code, world.verdict(repo), repo.gate().code) == (1, ("block", 0), 1)
        repo.git("checkout", "-q", "-b", "unrelated", "main")
        repo.commit({"notes.txt": "words"})
        assert repo.gate().code == 0

    def test_later_changes_are_compared_with_the_value_that_was_merged(self, repo, world, changed):
        changed("os.environ['MODEL'] == 'small'")
        assert world.verdict(repo) == ("pass", 20)
        squash_into_main(repo)
        assert world.verdict(repo) == ("pass", 0)
        repo.commit({"notes.txt": "main did not record this commit"})
        repo.branch("next").commit(app("number == 0"))
        assert world.verdict(repo) == ("block", 20)

    def test_a_trial_on_main_is_not_taken_for_its_value(self, repo, world, changed, monkeypatch):
        changed("os.environ['MODEL'] == 'large'")
        repo.git("checkout", "-q", "main")
        repo.record({"README.md": "tried with another value"})
        repo.commit({"README.md": "words"})
        monkeypatch.setenv("MODEL", "small")
        repo.branch("next").commit(app("number < 4"))
        assert codes(world.gate(repo)[0]) == {"ambiguous_run"}


@pytest.mark.parametrize(("name", "code"), [("SAYS", 1), ("JOB_TOKEN", 0)])
def test_a_new_value_in_the_command_is_run_unless_it_is_a_credential(repo, monkeypatch, name, code):
    monkeypatch.setenv(name, "yes")
    repo.project(cases(2), system=DETERMINISTIC | {"command": ["echo", f"${{{name}}}"], "deps": []}).record()
    repo.branch().commit({"ci.yml": "another value"})
    monkeypatch.setenv(name, "no")
    assert repo.gate("--run").code == code


def test_results_under_another_version_of_a_context_are_not_pooled(repo, world):
    rows = [row | {"context_ref": f"kb/{n % 2}.md"} for n, row in enumerate(cases(4))]
    repo.write({"kb/0.md": "good", "kb/1.md": "good"})
    start(repo, rows, NARROW, policy={"comparisons": [{"metric": "correct", "max_drop": 0.3}]})
    repo.commit(app("case['context'] == 'bad'"))
    repo.branch()
    verdicts = []
    for page, text in ((0, "reworded"), (0, "bad"), (1, "reworded"), (0, "mended"), (1, "reworded again")):
        repo.commit({f"kb/{page}.md": text})
        verdicts.append(world.verdict(repo)[0])
    assert verdicts == ["pass", "block", "block", "pass", "pass"]


class TestOutages:
    @pytest.mark.parametrize("edit", [{CASES: [*cases(20), SAFETY[0] | {"id": "c020"}]}, {"requirements.txt": "a==2"}])
    def test_one_does_not_block_a_change_that_main_cannot_be_asked_about(self, repo, world, edit):
        start(repo, system=NARROW).record({"requirements.txt": "a==1"})
        repo.branch().commit(edit)
        world.set("down")
        result, _ = world.gate(repo)
        assert (result["verdict"], codes(result)) == ("refused", {"errors"})
        world.set()
        assert world.verdict(repo)[0] == "pass"

    def test_a_case_that_always_fails_on_main_does_not_excuse_a_crash(self, repo, world):
        start(repo, system=NARROW).record(app("1 / number < 0"))
        repo.branch().commit(app("1 / 0"))
        assert world.verdict(repo)[0] == "block"


def test_a_service_that_cannot_be_started_at_main_is_sampled_on_the_changes_side_alone(repo):
    asked = Counter()

    def reply(case, headers):
        asked[case["id"]] += 1
        return 200, {"text": "no" if case["id"] < "c006" and (asked[case["id"]] + int(case["id"][1:])) % 2 else "yes"}

    with serving(reply) as url:
        policy = {"comparisons": [{"metric": "correct", "max_drop": 0.03}], "sampling": {"max_calls": 200}}
        repo.project(cases(30), system={"http": url}, policy=policy).record()
        repo.branch().commit({"app.txt": "edited"})
        result = repo.gate("--run").json
    assert (result["verdict"], list(result["suites"][0]["samples"])) == ("pass", ["candidate"])


def test_an_edit_that_main_already_has_is_not_reviewed_again(repo):
    repo.project(policy={"gates": [{"metric": "correct", "min": 0.9}]}).record()
    repo.branch().commit({CASES: cases(19), POLICY: {"gates": [{"metric": "correct", "min": 0.8}]}})
    squash_into_main(repo)
    repo.git("checkout", "-q", "change")
    repo.commit(
        {CASES: [*cases(19), cases(1)[0] | {"id": "new"}], OUTPUTS: [*outputs(19), {"id": "new", "text": "yes"}]}
    )
    assert repo.gate("--run").code == 0
    for edit in ({CASES: cases(18)}, {CASES: cases(19), POLICY: {"gates": [{"metric": "correct", "min": 0.7}]}}):
        repo.commit(edit)
        assert repo.gate("--run").codes == {"loosening"}


def test_an_edit_to_a_check_is_still_reviewed_once_main_has_renamed_it(repo):
    repo.project().record()
    repo.branch().update(SUITE, checks=[{"name": "correct", "type": "contains", "value": "y"}]).commit()
    repo.git("checkout", "-q", "main")
    repo.update(SUITE, checks=[{"name": "accurate", "type": "equals"}]).record()
    repo.git("checkout", "-q", "change")
    assert "yardstick_changed" in repo.gate("--run").codes


def test_an_edit_to_a_case_is_still_reviewed_once_main_has_renamed_it(repo):
    repo.project().record({OUTPUTS: [*outputs(20), {"id": "renamed", "text": "yes"}]})
    repo.branch().commit({CASES: [*cases(19), cases(20)[-1] | {"input": "an easier question"}]})
    repo.git("checkout", "-q", "main")
    repo.record({CASES: [*cases(19), cases(20)[-1] | {"id": "renamed"}]})
    repo.git("checkout", "-q", "change")
    assert repo.gate("--run").codes == {"loosening"}


def test_a_new_model_is_reviewed_after_both_sides_have_renamed_the_suite(repo):
    repo.project(policy={"review_when": {"model_changed": True}}).record()
    repo.branch().git("mv", "suites/qa", "suites/renamed")
    repo.commit()
    squash_into_main(repo)
    repo.git("checkout", "-q", "change")
    repo.update(CONFIG, systems={"bot": {"replay": OUTPUTS, "model": {"id": "another"}}}).commit()
    assert repo.gate("--run").codes == {"model_changed"}


@pytest.mark.parametrize(("is_behind", "code"), [(True, "behind"), (False, "loosening")])
def test_the_change_is_repeated_as_often_as_main_asks(repo, world, is_behind, code):
    start(repo, SAFETY[:2], suite={"repeats": 1 if is_behind else 3})
    repo.branch().update(SUITE, repeats=1).record(app("(world / 'late').exists()"))
    repo.git("checkout", "-q", "main")
    repo.update(SUITE, repeats=3).record()
    repo.git("checkout", "-q", "change")
    assert repo.gate().codes == {code}
    world.set("late")
    assert "safety_failed" in codes(world.gate(repo)[0])


def test_a_hotfix_meets_mains_rules_under_its_own_names(repo):
    started(repo)
    promote(repo)
    repo.git("branch", "hotfix")
    repo.update(SUITE, checks=[{"name": "right", "type": "equals"}])
    repo.commit({POLICY: {"gates": [{"metric": "right", "min": 0.9}]}})
    repo.git("checkout", "-q", "hotfix")
    repo.record({"prompt.txt": "Be kind."})
    promote(repo)


def test_an_imported_suite_that_was_squash_merged_is_not_new(repo):
    def scores(value):
        return {"scores.jsonl": [{"id": row["id"], "correct": value} for row in cases(5)]}

    repo.commit({CONFIG: {"evidence": "git"}})
    repo.branch().commit({"app.txt": "first"})
    imported(repo, scores(1))
    repo.git("checkout", "-q", "main")
    repo.commit({"README.md": "words"})
    squash_into_main(repo)
    repo.commit({"app.txt": "second"})
    repo.branch("next").commit({"app.txt": "third"})
    imported(repo, scores(0))
    assert repo.gate().codes == {"missing_run"}


class TestDefaultBranchInCi:
    """The default branch has mended what the change breaks again."""

    @pytest.fixture
    def job(self, repo, origin, world, monkeypatch):
        start(repo, system=NARROW).commit(app("True"))
        repo.git("push", "-q", "origin", "main")
        kept = origin.clone("kept")
        monkeypatch.setenv("CI", "true")

        def check_out_change(default):
            repo.git("checkout", "-q", "-B", default)
            repo.commit(app())
            repo.branch().commit(app("True", comment="again"))
            repo.git("push", "-q", "--all", "origin")
            origin.git("symbolic-ref", "HEAD", f"refs/heads/{default}")
            kept.git("fetch", "-q", "origin", "change")
            kept.git("checkout", "-q", "--detach", "FETCH_HEAD")
            kept.git("remote", "set-head", "origin", "--delete")
            return kept

        return check_out_change

    @pytest.mark.parametrize("default", ["main", "develop"])
    def test_the_remote_says_which_it_is_and_where_it_stands(self, job, world, default):
        assert world.verdict(job(default))[0] == "block"

    def test_a_change_that_the_job_has_merged_is_not_compared_with_itself(self, job, world):
        (clone := job("main")).git("checkout", "-q", "-B", "main")
        assert world.verdict(clone)[0] == "block"

    def test_a_remote_that_has_the_change_checked_out_names_no_default(self, job, origin, world):
        (clone := job("main")).git("fetch", "-q", "origin")
        clone.git("remote", "set-head", "origin", "--delete")
        origin.git("symbolic-ref", "HEAD", "refs/heads/change")
        assert world.verdict(clone)[0] == "block"

    def test_a_late_job_on_main_records_its_commit(self, job, world):
        (clone := job("main")).git("checkout", "-q", "main")
        assert world.verdict(clone) == ("pass", 20)


def test_mains_samples_stay_its_own_in_a_shallow_clone_after_it_moves(repo, origin, world):
    start(repo, system={"deps": ["app.py"]}).record()
    repo.commit({"README.md": "first"})
    repo.branch().commit(app("number == 3"))
    assert world.verdict(repo)[0] == "block"
    repo.git("checkout", "-q", "main")
    repo.commit({"README.md": "second"})
    repo.git("rebase", "main", "change")
    repo.git("push", "-q", "origin", "main")
    repo.publish()
    assert world.verdict(origin.clone("shallow", "--depth=1", "--branch=change"), "HEAD", "main") == ("block", 0)


def test_a_safety_failure_in_the_merge_queue_is_remembered_on_the_next_try(repo, world, monkeypatch):
    start(repo, SAFETY[:2])
    for base, unlucky, verdict in (("a" * 40, [0], "block"), ("b" * 40, [], "review")):
        repo.git("checkout", "-q", "--detach", "main")
        monkeypatch.setenv("GITHUB_REF_NAME", f"gh-readonly-queue/main/pr-7-{base}")
        world.set()
        repo.run("--if-needed", "--at", "main")
        world.set(*unlucky)
        repo.record(app(comment=base))
        assert repo.gate().json["verdict"] == verdict


def test_an_error_does_not_let_a_later_shard_replace_a_failing_one(repo, world):
    start(repo, system=DETERMINISTIC).record()
    repo.branch().commit(app("(world / 'bad').exists() and 1 / (number % 3) > 0"))
    world.set("bad")
    repo.evreg("run", "--shard", "1/2")
    world.set()
    for part in ("1/2", "2/2"):
        repo.run("--shard", part)
    assert world.verdict(repo)[0] == "block"


def test_main_is_asked_again_once_its_models_name_stands_for_another(repo, server):
    repo.project(system=server.spec()).commit()
    server.served = "snapshot-1"
    repo.run()
    server.served, server.answer = "snapshot-2", lambda request: "no" if len(request.prompt) % 2 else "yes"
    model = {"id": "scripted-1", "params": {"temperature": 0.1}}
    repo.branch().update(CONFIG, systems={"bot": server.spec(model=model)}).commit()
    assert repo.gate("--run").code == 0
