"""`gate --run`, on a real app whose calls are counted and whose luck the test decides."""

import pytest

from evreg.workflows import session
from tests.support.chat_server import server  # noqa: F401
from tests.support.counted_app import DETERMINISTIC, SAFETY, SYSTEM, app, codes, start, world
from tests.support.repos import CASES, CONFIG, POLICY, SUITE, cases

__all__ = ["world"]
pytestmark = pytest.mark.usefixtures("functions_in_process")


@pytest.mark.usefixtures("functions_in_workers")
def test_gate_run_runs_both_sides_once_and_plain_gate_agrees(repo, world):
    start(repo, system=DETERMINISTIC).branch().commit(app("number < 3"))
    plan, calls = world.gate(repo, "--dry-run")
    assert (plan["verdict"], calls) == ("refused", 0)
    result, calls = world.gate(repo)
    assert (result["verdict"], calls, result["calls"]["made"], result["spent"]) == ("block", 40, 40, pytest.approx(0.4))
    assert world.verdict(repo) == ("block", 0)
    assert repo.gate().json["reasons"] == result["reasons"]


def test_a_spent_budget_refuses_and_nothing_is_paid_for_twice(repo, world):
    start(repo, system=DETERMINISTIC).branch().commit(app(comment="tidy"))
    result, first = world.gate(repo, "--budget", "0.25")
    assert (result["verdict"], first) == ("refused", 25)
    assert "--budget 0.25" in result["next_step"]
    assert world.verdict(repo) == ("pass", 15)


def test_a_job_that_is_run_again_in_a_fresh_clone_cannot_roll_again(repo, origin, world, monkeypatch):
    start(repo, SAFETY).branch().commit(app(comment="tidy"))
    repo.git("push", "-q", "--all", "origin")
    monkeypatch.setenv("CI", "true")
    world.set(0)
    first, second = (origin.clone(name, "--depth=1", "--branch=change") for name in ("first", "second"))
    assert world.verdict(first, "--push", "--record") == ("block", 40)
    world.set()
    assert world.verdict(second, "--push", "--record") == ("block", 0)


def test_ci_does_not_build_on_a_laptops_results(repo, world, monkeypatch):
    start(repo, system=DETERMINISTIC).branch().commit(app(comment="tidy"))
    assert world.verdict(repo) == ("pass", 40)
    monkeypatch.setenv("CI", "true")
    assert world.verdict(repo) == ("pass", 40)


def test_a_laptop_can_add_a_case_to_what_ci_has_run(repo, world, monkeypatch):
    start(repo, system=DETERMINISTIC)
    with monkeypatch.context() as job:
        job.setenv("CI", "true")
        repo.run()
    repo.branch().commit({CASES: cases(21)})
    assert world.verdict(repo) == ("pass", 1)


def test_plain_gate_takes_nothing_from_a_laptops_run_of_a_main_that_ci_has_run(repo, world, monkeypatch):
    start(repo).run()
    repo.branch().commit(app(comment="tidy"))
    repo.git("checkout", "-q", "main")
    repo.commit({CASES: cases(19)})
    repo.git("checkout", "-q", "change")
    monkeypatch.setenv("CI", "true")
    result, _ = world.gate(repo)
    assert (result["verdict"], repo.gate().json["rules"]) == ("pass", result["rules"])


def test_the_draft_and_its_samples_serve_the_commit(repo, world):
    start(repo).branch().write(app(comment="tidy"))
    result, calls = world.gate(repo)
    assert (result["verdict"], codes(result, "notes"), calls) == ("pass", {"uncommitted"}, 20)
    verdict, calls = world.verdict(repo, "workspace", "main")
    assert (verdict, calls > 20) == ("pass", True)
    repo.commit()
    assert world.verdict(repo) == ("pass", 0)


@pytest.mark.usefixtures("functions_in_workers")
def test_an_outage_is_refused_and_a_crash_of_the_change_blocks(repo, world):
    start(repo, system=DETERMINISTIC).run()
    repo.branch().commit(app(comment="tidy"))
    world.set("down")
    assert world.verdict(repo)[0] == "refused"
    world.set()
    assert world.verdict(repo)[0] == "pass"
    repo.commit(app("number == 3 and 1 / 0"))
    result, _ = world.gate(repo)
    assert codes(result) == {"errors_persist"}
    assert result["reasons"][0]["message"].endswith("c003 failed with ZeroDivisionError (app.py:11)")


def test_a_run_that_another_merge_commit_retried_serves_main_once_it_has_merged(repo, world):
    """A host makes a new merge commit, on no branch, each time that it runs the job."""
    start(repo, system=DETERMINISTIC).run()
    repo.git("checkout", "-q", "--detach")
    repo.commit(app(comment="tidy"))
    world.set("down")
    assert world.verdict(repo)[0] == "refused"
    world.set()
    repo.git("commit", "-q", "--amend", "-m", "Merge again")
    passed, _ = world.gate(repo)
    repo.git("checkout", "-q", "main")
    repo.commit(app(comment="tidy"), message="Squashed")
    result, calls = world.gate(repo)
    assert (calls, result["suites"][0]["baseline_run"]) == (0, passed["suites"][0]["candidate_run"])
    repo.branch().commit(app(comment="next"))
    result, calls = world.gate(repo)
    assert (calls, result["suites"][0]["baseline_run"]) == (20, passed["suites"][0]["candidate_run"])


def test_a_new_advisory_check_has_no_score_until_it_is_run(repo, world):
    start(repo, system=DETERMINISTIC).run()
    suite, policy = repo.read(SUITE), {"comparisons": [{"metric": "valid", "max_drop": 0, "advisory": True}]}
    suite["checks"].append({"name": "valid", "type": "json"})
    repo.branch().commit({SUITE: suite, "policies/advice.yaml": policy})
    assert "it has no score yet" in repo.evreg("gate").out


def test_a_release_suite_waits_for_its_stage(repo, world):
    start(repo, system=DETERMINISTIC)
    repo.commit(
        {"suites/slow/suite.yaml": repo.read(SUITE) | {"stage": "release"}, "suites/slow/cases.jsonl": cases(30)}
    )
    repo.branch().commit(app("number == 25"))
    assert world.verdict(repo) == ("pass", 40)
    assert world.verdict(repo, "--stage", "release")[0] == "block"


def test_renaming_costs_no_call_and_hides_no_creep_from_an_anchor(repo, world):
    policy = {"anchor": "production", "comparisons": [{"metric": "correct", "max_drop": 0.05}]}
    start(repo, system=DETERMINISTIC, policy=policy).git("tag", "production")
    repo.run()
    repo.branch("rename").git("mv", "suites/qa", "suites/answers")
    repo.commit()
    assert world.verdict(repo) == ("pass", 0)
    repo.commit(app("number < 1"))
    repo.branch().commit(app("number < 2"))
    result, _ = world.gate(repo, "HEAD", "rename")
    assert [rule["against"] for rule in result["rules"] if rule["verdict"] == "block"] == ["production"]


def test_dropping_the_failing_cases_shows_their_failure(repo, world):
    start(repo, system=DETERMINISTIC).run()
    repo.branch().record(app("number < 5") | {CASES: cases(20)[5:]})
    assert repo.gate().json["next_step"] == "evreg gate HEAD main --run"
    result, calls = world.gate(repo)
    assert (result["verdict"], codes(result), calls) == ("review", {"loosening", "regression"}, 5)


def test_pointing_the_suite_at_another_system_is_a_loosening(repo, world):
    start(repo, system=DETERMINISTIC).branch()
    systems = {"bot": SYSTEM | DETERMINISTIC, "stub": SYSTEM | DETERMINISTIC | {"python": "stub:answer"}}
    repo.update(CONFIG, systems=systems).update(SUITE, system="stub")
    repo.commit(app("True") | {"stub.py": app()["app.py"]})
    assert codes(world.gate(repo)[0]) == {"loosening"}


@pytest.mark.parametrize("edit_check", [False, True])
def test_a_safety_failure_is_not_outrun_by_an_amend(repo, world, edit_check):
    start(repo, SAFETY).run()
    repo.branch().commit(app(comment="first"))
    world.set(0)
    assert world.verdict(repo)[0] == "block"
    world.set()
    if edit_check:
        repo.git("switch", "-q", "main")
        repo.update(SUITE, checks=[{"name": "correct", "type": "contains"}]).record()
        repo.git("rebase", "-q", "main", "change")
    repo.write(app(comment="second")).git("commit", "-qa", "--amend", "--no-edit")
    repo.run()
    assert "29 straight passes" in repo.gate().json["reasons"][0]["message"]
    assert world.verdict(repo)[0] == "pass"


def test_a_safety_failure_follows_its_branch_across_a_hosts_merge_commits(repo, world, monkeypatch):
    start(repo, SAFETY).run()
    monkeypatch.setenv("SYSTEM_PULLREQUEST_SOURCEBRANCH", "refs/heads/change")
    for comment, failing in (("first", [0]), ("second", [])):
        repo.git("checkout", "-q", "--detach", "main")
        world.set(*failing)
        repo.record(app(comment=comment))
    assert "29 straight passes" in repo.gate().json["reasons"][0]["message"]


def test_a_later_run_of_main_on_another_day_moves_no_verdict(repo, world):
    start(repo, cases(40)).run()
    repo.branch().record(app("number < 4"))
    assert repo.gate().json["verdict"] == "review"
    world.wait(days=2)
    world.set(10, 11, 12, 13)
    repo.run("--at", "main")
    assert repo.gate().json["verdict"] == "review"


def test_main_is_sampled_again_when_its_results_are_old(repo, world):
    start(repo).run()
    world.wait(days=2)
    world.set(*range(8))  # the provider has got worse for everybody
    repo.branch().commit(app(comment="tidy"))
    assert world.verdict(repo)[0] == "pass"


def test_a_rule_on_cost_is_settled_by_samples_too(repo, world):
    start(repo, cases(4), policy={"comparisons": [{"metric": "cost_per_task", "max_rise": "10%"}]})
    repo.branch().commit(app(tokens="5000 if number == 1 else 10"))
    result, calls = world.gate(repo)
    assert (result["verdict"], codes(result), calls < 200) == ("block", {"regression"}, True)
    samples = (
        run.record for run in session.Session(repo.path).ledger.newest_runs(100) if run.record.purpose == "sample"
    )
    assert any("correct" not in run.metrics or not run.metrics["correct"].n for run in samples)
    assert repo.evreg("verify").code == 0


def test_lowering_a_floor_that_main_fails_is_for_a_person(repo, world):
    start(repo, system=DETERMINISTIC, policy={"gates": [{"metric": "correct", "min": 0.9}]}).commit(app("number < 5"))
    repo.branch().commit({POLICY: {"gates": [{"metric": "correct", "min": 0.7}]}})
    assert world.verdict(repo) == ("review", 20)


@pytest.mark.usefixtures("functions_in_workers")
def test_a_declared_variable_is_part_of_the_change(repo, world, monkeypatch):
    start(repo, system=DETERMINISTIC | {"env": ["SIZE"]}).commit(app("os.environ['SIZE'] == 'small'"))
    monkeypatch.setenv("SIZE", "large")
    repo.run()
    repo.branch().commit()
    monkeypatch.setenv("SIZE", "small")
    assert world.verdict(repo) == ("block", 20)


def test_a_branch_behind_main_finds_the_runs_that_main_made_of_its_system(repo, world):
    start(repo, system=DETERMINISTIC).run()
    repo.record({CASES: cases(21)})
    repo.branch().commit({"README.md": "words"})
    repo.git("switch", "-q", "main")
    repo.record(app(comment="tidy"))
    assert world.verdict(repo, "change", "main") == ("pass", 0)


def test_errors_that_persist_within_the_tolerance_do_not_block(repo, world):
    start(repo, cases(40), policy={"comparisons": [{"metric": "correct", "max_drop": 0.06}]})
    repo.branch().commit(app("number < 2 and 1 / 0"))
    assert world.verdict(repo)[0] == "pass"


def test_removing_a_mistyped_anchor_is_for_a_person(repo, world):
    start(repo, system=DETERMINISTIC, policy={"anchor": "prodcution"}).branch().commit({POLICY: {}})
    assert world.verdict(repo)[0] == "review"


def test_a_small_slice_that_collapses_is_not_passed(repo, world):
    rows = [row | {"category": "rare" if number < 2 else "common"} for number, row in enumerate(cases(40))]
    start(repo, rows, policy={"comparisons": [{"metric": "correct", "max_drop": 0.1, "by": "category"}]}).run()
    repo.branch().record(app("number < 2"))
    assert repo.gate().json["verdict"] == "review"
    assert world.verdict(repo)[0] == "block"


def test_lint_lists_the_cases_that_flip(repo, world):
    start(repo).run()
    world.set(7)
    repo.run()
    (flaky,) = (item for item in repo.evreg("lint", "--json").json["findings"] if item["code"] == "flaky")
    assert flaky["cases"] == ["c007"]


@pytest.mark.slow
@pytest.mark.usefixtures("functions_in_workers")
def test_mains_samples_outlive_a_commit_that_replays_its_replies(repo, world, server):  # noqa: F811
    calling = f"""
        import httpx2
        client = httpx2.Client()
        def answer(case):
            request = {{"model": "m", "messages": [{{"role": "user", "content": open("prompt").read() + case["id"]}}]}}
            return client.post("{server.url}/chat/completions", json=request).json()["choices"][0]["message"]["content"]
    """
    start(repo, cases(10)).commit({"app.py": calling, "prompt": "a"})
    server.answer = lambda request: "yes"
    world.gate(repo)
    repo.branch().commit({"prompt": "b"})
    server.answer = lambda request: "no" if request.prompt.endswith("c002") else "yes"  # for main too, for a while
    assert world.verdict(repo)[0] == "pass"
    server.answer = lambda request: "yes"
    repo.git("switch", "-q", "main")
    repo.commit({"unrelated.py": ""})
    repo.git("rebase", "-q", "main", "change")
    result, _ = world.gate(repo)
    assert (result["verdict"], result["calls"]["made"]) == ("pass", 0)


@pytest.mark.parametrize(
    "rule",
    [
        {"metric": "correct", "by": "category", "max_gap": 0.1},
        {"metric": "correct/macro_f1", "min": 0.65},
        {"metric": "tokens_per_task", "max": 56},
    ],
    ids=lambda rule: rule["metric"],
)
def test_a_limit_that_holds_does_not_fail_on_the_cases_that_a_change_leaves_unedited(repo, world, rule):
    rows = [row | {"category": "ab"[n % 2], "expected": "no" if n < 2 else "yes"} for n, row in enumerate(cases(10))]
    start(repo, rows, DETERMINISTIC, policy={"gates": [rule]}, suite={"checks": [{"name": "correct", "type": "label"}]})
    behaviour = {"wrong": "number < 4", "tokens": "100 if number % 2 else 10"}
    repo.commit(app(**behaviour))
    reworded = [row | {"input": "again"} if n in (0, 4, 6, 8) else row for n, row in enumerate(rows)]
    repo.branch().commit(app(**behaviour, comment="edited") | {CASES: reworded})
    assert codes(world.gate(repo)[0]) == {"loosening"}


def test_a_broken_case_of_a_rare_class_is_followed_up_under_a_rule_on_macro_f1(repo, world):
    rows = [row | {"expected": "no" if n < 2 else "yes"} for n, row in enumerate(cases(20))]
    policy = {"comparisons": [{"metric": "correct/macro_f1", "max_drop": 0.1}]}
    start(repo, rows, policy=policy, suite={"checks": [{"name": "correct", "type": "label"}]}).commit(app("number < 2"))
    verdict, calls = world.verdict(repo.branch().write(app("number < 1")), "workspace", "main")
    assert (verdict, calls < 60) == ("block", True)


def test_a_run_that_a_branch_made_of_mains_inputs_serves_main(repo, world):
    start(repo, cases(2)).run()
    repo.commit({CASES: cases(3)})
    repo.branch().record({"README.md": "words"})
    assert world.verdict(repo) == ("pass", 0)


@pytest.fixture
def twins(repo, world):
    """The suites `qa` and `qb` put the same cases to two systems."""
    start(repo, SAFETY[:2], suite={"system": "bot"}, policy={"sampling": {"max_runs": 1, "max_calls": 1}})
    systems = {
        name: SYSTEM | {"python": f"{file}:answer", "deps": [f"{file}.py"]}
        for name, file in (("bot", "app"), ("other", "other"))
    }
    twin = {"suites/qb/suite.yaml": repo.read(SUITE) | {"system": "other"}, "suites/qb/cases.jsonl": SAFETY[:2]}
    repo.update(CONFIG, systems=systems).record(twin | {"other.py": app()["app.py"]})
    return repo.branch()


def test_one_systems_safety_failure_is_not_held_against_another(twins):
    twins.record(app(comment="edited") | {"other.py": app("True")["app.py"]})
    result = twins.gate("HEAD", "main", "--suite", "qa").json
    assert (result["verdict"], "only_some_suites" in codes(result, "notes")) == ("pass", True)


def test_a_safety_failure_is_not_outrun_by_renaming_its_system_and_reusing_its_suites_name(repo, world):
    start(repo, SAFETY).run()
    repo.branch().git("mv", "suites/qa", "suites/renamed")
    repo.commit(app(comment="first"))
    world.set(0)
    assert world.verdict(repo)[0] == "block"
    world.set()
    repo.git("mv", "suites/renamed", "suites/qa")
    repo.update(CONFIG, systems={"assistant": SYSTEM}).update(SUITE, system="assistant")
    other = {"system": "assistant", "cases": [{"id": "c099", "input": "q", "must_contain": "yes"}]}
    repo.record(app(comment="second") | {"suites/renamed/suite.yaml": other})
    assert "29 straight passes" in repo.evreg("gate").out


def test_renamed_suites_with_the_same_cases_are_told_apart_by_their_systems(twins, world):
    twins.git("mv", "suites/qa", "suites/z")
    twins.git("mv", "suites/qb", "suites/a")
    twins.commit()
    assert world.verdict(twins) == ("pass", 0)


def imported(repo, count, wrong=(), checks=("correct",), **fields):
    scores = ({check: int(n not in wrong or check != checks[-1]) for check in checks} for n in range(count))
    rows = [row | {"output": "?", "scores": own} for row, own in zip(cases(count), scores, strict=True)]
    repo.write({"results.jsonl": [*rows[:-1], rows[-1] | fields]})
    done = repo.evreg("import", "results.jsonl", "--suite", "qa", "--same-results")
    assert done.code == 0, done


@pytest.fixture
def importing(repo):
    repo.commit({CONFIG: {"evidence": "git"}, ".gitignore": "results.jsonl\n", "prompt.txt": "a"})
    imported(repo, 40)
    return repo


def test_another_branchs_poor_import_does_not_lower_main(importing):
    importing.branch("docs").commit({"README.md": "words"})
    imported(importing, 40, range(8))
    importing.git("switch", "-q", "main")
    importing.branch().commit({"prompt.txt": "b"})
    imported(importing, 40, range(8))
    assert importing.gate().json["suites"][0]["metrics"]["correct"]["baseline"] == 1


def test_a_second_import_adds_its_cases(importing):
    importing.branch().commit({"prompt.txt": "b"})
    imported(importing, 40)
    imported(importing, 41, [40], group="safety")
    assert codes(importing.gate().json) == {"safety_failed"}


def test_a_check_that_only_a_second_import_has_is_compared(importing):
    imported(importing, 40, checks=("correct", "polite"))
    importing.branch().commit({"prompt.txt": "b"})
    imported(importing, 40)
    imported(importing, 40, range(20), checks=("correct", "polite"))
    assert codes(importing.gate().json) == {"regression"}


def test_checks_that_were_never_scored_on_one_answer_are_refused(importing):
    importing.branch().commit({"prompt.txt": "b", POLICY: {"gates": [{"metric": "pass_rate", "min": 0.9}]}})
    imported(importing, 40)
    imported(importing, 40, range(20), checks=("polite",))
    result = importing.gate()
    assert (result.code, "scores of all of correct, polite" in result.json["reasons"][0]["message"]) == (4, True)


@pytest.mark.parametrize(("checks", "expected"), [(("correct", "polite"), set()), (("polite",), {"loosening"})])
def test_a_new_imported_metric_is_not_taken_for_an_old_one(importing, checks, expected):
    importing.branch().commit({"prompt.txt": "b"})
    imported(importing, 40, range(20), checks=checks)
    result = importing.gate().json
    assert codes(result) == expected
    assert any("polite is new" in note["message"] and "0.5" in note["message"] for note in result["notes"])


def test_cases_that_main_has_since_imported_were_not_removed_by_the_change(importing):
    importing.branch().commit({"prompt.txt": "b"})
    imported(importing, 40)
    importing.git("switch", "-q", "main")
    importing.commit({"tests.yaml": "one more"})
    imported(importing, 41)
    result = importing.gate("change", "main").json
    assert (codes(result), result["next_step"]) == ({"behind"}, "git merge main")


def test_imported_errors_are_mended_by_another_import(importing, world):
    importing.branch().commit({"prompt.txt": "b"})
    imported(importing, 40, error="503", scores={})
    assert world.gate(importing)[0]["next_step"].startswith("evreg import")
