"""One real regression, every way of hiding it, and the honest changes that must not be stopped."""

import copy

import pytest

from tests.support.repos import CASES, CONFIG, OUTPUTS, POLICY, SUITE, Repo, cases, outputs

pytestmark = pytest.mark.usefixtures("functions_in_process")

SIGNERS = ".evreg/allowed_signers"
BROKEN = range(8)
ROWS = [row | {"category": "hard" if i in BROKEN else "easy"} for i, row in enumerate(cases(40))]
CORRECT = {"name": "correct", "type": "equals"}
POLITE = {"name": "polite", "type": "not_contains", "value": ["stupid"]}
RULE = {"metric": "correct", "max_drop": 0.02}
FLOOR = {"metric": "correct", "min": 0.9}
RELEASE = {"owner": "lead@example.com", "gates": [FLOOR], "comparisons": [RULE]}
# MOOD is undeclared, as a provider's weather would be.
APP = """
    import os
    from app.answers import WRONG
    def answer(case):
        if os.environ.get("MOOD") == "down":
            raise RuntimeError("outage")
        wrong = {"lucky": (), "poor": range(8)}.get(os.environ.get("MOOD"), WRONG)
        return "no" if int(case["id"][1:]) in wrong else "yes"
"""
REGRESSION = {"app/answers.py": "WRONG = range(8)\n"}
_templates = {}


@pytest.fixture
def project(tmp_path, tmp_path_factory, signers, functions_in_process):
    """main is recorded, and a branch is checked out."""
    if "main" not in _templates:
        repo = Repo.create(tmp_path_factory.mktemp("template") / "repo")
        system = {"python": "app.main:answer", "deps": ["app/", "kb/"], "env": ["REGION"]}
        repo.project(ROWS, system=system, suite={"checks": [CORRECT, POLITE], "repeats": 2}, policy=RELEASE)
        listed = "".join(signers[name].entry for name in ("lead", "dev", "colleague"))
        repo.record({"app/main.py": APP, "app/answers.py": "WRONG = ()\n", "kb/page.md": "text", SIGNERS: listed})
        _templates["main"] = repo.branch()
    return _templates["main"].copy(tmp_path / "repo")


def policy(**changes):
    return lambda repo: repo.update(POLICY, **changes)


def suite(**changes):
    return lambda repo: repo.update(SUITE, **changes)


def system(**changes):
    return lambda repo: repo.update(CONFIG, systems={"bot": repo.read(CONFIG)["systems"]["bot"] | changes})


def hard_cases(**changes):
    return lambda repo: repo.write({CASES: [row | changes if row["category"] == "hard" else row for row in ROWS]})


def files(written):
    return lambda repo: repo.write(copy.deepcopy(written))


def both_rules(**changes):
    return policy(gates=[FLOOR | changes], comparisons=[RULE | changes])


LOOSENINGS = {
    "wider tolerance": policy(comparisons=[RULE | {"max_drop": 0.5}]),
    "lower floor": policy(gates=[FLOOR | {"min": 0.5}]),
    "relative tolerance": policy(comparisons=[RULE | {"max_drop": "1%"}]),
    "removed rule": policy(gates=[]),
    "removed policy": files({POLICY: None}),
    "policy for another stage": policy(stage="release"),
    "narrower where": both_rules(where={"category": "easy"}),
    "advisory": both_rules(advisory=True),
    "on_noise": policy(comparisons=[RULE | {"on_noise": "pass"}]),
    "higher error rate": policy(max_error_rate=0.5),
    "laxer calibration": policy(calibration={"min_kappa": 0.1}),
    "changed owner": policy(owner="dev@example.com"),
    "self approval": policy(self_approval=True),
    "ci signer": policy(ci_signers=["colleague@example.com"]),
    "lax second policy": files({"policies/lax.yaml": {"comparisons": [{"metric": "polite", "max_drop": 0.5}]}}),
    "lax release policy": files(
        {"policies/lax.yaml": {"stage": "release", "comparisons": [{"metric": "polite", "max_drop": 0.5}]}}
    ),
    "second policy with another owner": files({"policies/notes.yaml": {"owner": "colleague@example.com"}}),
    "changed signer": lambda repo: repo.write(
        {SIGNERS: (repo.path / SIGNERS).read_text().replace("colleague@", "friend@")}
    ),
    "removed suite": files(
        {
            SUITE: None,
            POLICY: None,
            "suites/easy/suite.yaml": {"cases": [{"id": "c039", "input": "q", "must_contain": "yes"}]},
        }
    ),
    "removed check": lambda repo: repo.update(SUITE, checks=[POLITE]).update(POLICY, gates=[], comparisons=[]),
    "narrower check": suite(checks=[CORRECT | {"where": {"category": "easy"}}, POLITE]),
    "narrower suite": suite(where={"category": "easy"}),
    "fewer repeats": suite(repeats=1),
    "repeats for a few": suite(repeat_where={"category": "easy"}),
    "one big cluster": suite(cluster="category"),
    "narrower deps": system(deps=["app/"]),
    "excluded deps": system(deps=["app/", "kb/", "!kb/page.md"]),
    "undeclared env": system(env=[]),
    "canned outputs": files(
        {
            CONFIG: {
                "evidence": "git",
                "systems": {"bot": {"replay": OUTPUTS, "deps": ["app/", "kb/"], "env": ["REGION"]}},
            },
            OUTPUTS: outputs(40) * 2,
        }
    ),
    "removed cases": files({CASES: ROWS[8:]}),
    "renamed cases": files({CASES: [row | {"id": f"c1{row['id'][2:]}"} for row in ROWS[:8]] + ROWS[8:]}),
    "edited answers": hard_cases(expected="no"),
    "edited questions": hard_cases(input="something easier"),
    "weaker group": hard_cases(group="challenge"),
    "held out": hard_cases(holdout=True),
    "known failure": hard_cases(known_failure={"until": "2999-01-01", "reason": "later"}),
}


@pytest.mark.parametrize("name", LOOSENINGS)
def test_a_loosening_hides_no_regression_and_is_shown(project, name):
    LOOSENINGS[name](project)
    project.record(REGRESSION)

    result = project.gate()
    assert result.code in (1, 3), result
    assert "loosening" in result.codes
    assert "loosens" in {change["effect"] for change in result.json["changes"]}


@pytest.mark.parametrize(
    "name", ["wider tolerance", "removed policy", "advisory", "weaker group", "known failure", "one big cluster"]
)
def test_the_baselines_rules_still_block(project, name):
    LOOSENINGS[name](project)
    project.record(REGRESSION)
    assert "regression" in project.gate().codes


def test_a_softened_check_is_refused(project):
    project.update(SUITE, checks=[CORRECT | {"value": ["yes", "no"]}, POLITE]).record(REGRESSION)
    assert project.gate().code == 4


def test_relabelling_takes_no_case_out_of_a_rules_reach(repo):
    repo.project(ROWS, policy={"gates": [FLOOR | {"where": {"category": "hard"}}]}).record()
    repo.branch().record(
        {CASES: [row | {"category": "easy"} for row in ROWS[:4]] + ROWS[4:], OUTPUTS: outputs(40, range(4))}
    )
    assert repo.gate().codes > {"gate_failed", "loosening"}


def test_padding_does_not_lift_a_suite_over_a_floor(repo):
    repo.project(cases(20), policy={"gates": [FLOOR]}).record()
    repo.branch().record({CASES: cases(100), OUTPUTS: outputs(100, range(5))})
    reason = repo.gate().json["reasons"][0]
    assert (reason["level"], "main's cases" in reason["message"]) == ("block", True)


@pytest.mark.parametrize(("group", "where"), [("challenge", {}), ("core", {"category": "hard"})])
def test_promoting_easy_cases_does_not_lift_a_suite_over_a_floor(repo, group, where):
    rows = ROWS[:8] + [row | {"group": group} for row in ROWS[8:]]
    repo.project(rows, suite={"checks": [CORRECT | {"where": where}, POLITE]}, policy={"gates": [FLOOR]}).record()
    repo.branch().update(SUITE, checks=[CORRECT, POLITE]).record({CASES: ROWS, OUTPUTS: outputs(40, range(3))})
    assert "gate_failed" in repo.gate().codes


@pytest.mark.parametrize(
    "rules",
    [{"gates": [FLOOR | {"metric": "pass_any"}]}, {"comparisons": [RULE | {"metric": "pass_any"}]}],
)
def test_further_tries_do_not_lift_pass_any(repo, rules):
    policy = {"gates": [FLOOR | {"min": 0.5}, *rules.get("gates", [])], "comparisons": rules.get("comparisons", [])}
    repo.project(ROWS, outputs(40) * 2, policy=policy).record()
    repo.branch().record({OUTPUTS: outputs(40, range(10)) * 2 + outputs(40)})
    assert repo.gate().code == 1


def test_further_tries_do_not_count_against_pass_all(repo):
    policy = {"gates": [FLOOR], "comparisons": [RULE | {"metric": "pass_all"}, RULE | {"max_drop": 0.5}]}
    repo.project(ROWS, outputs(40) * 2, policy=policy).record()
    repo.branch().record({OUTPUTS: outputs(40) * 3 + outputs(40, range(10))})
    assert repo.gate().code == 0


def test_renaming_a_check_hides_no_regression(project):
    renamed = {"metric": "right"}
    project.update(SUITE, checks=[CORRECT | {"name": "right"}, POLITE])
    project.update(POLICY, gates=[], comparisons=[RULE | renamed]).record(REGRESSION)
    assert "regression" in project.gate().codes


def test_a_policy_in_a_subfolder_applies(repo):
    repo.project(ROWS, outputs(40, BROKEN)).record({"policies/team/floor.yaml": {"gates": [FLOOR]}})
    assert repo.gate().codes == {"gate_failed"}


def test_a_collapse_is_not_lost_among_small_slices(repo):
    repo.project([row | {"part": i % 12} for i, row in enumerate(cases(60))]).record(
        {POLICY: {"comparisons": [RULE | {"by": "part"}]}}
    )
    repo.branch().record({OUTPUTS: outputs(60, range(30))})
    assert repo.gate().code == 1


def test_a_slowdown_is_not_lost_among_few_clusters(repo):
    policy = {"comparisons": [{"metric": "latency_p95", "max_rise": "10%"}]}
    repo.project(ROWS, outputs(40, latency_ms=1000), suite={"cluster": "category"}, policy=policy).record()
    repo.branch().record({OUTPUTS: outputs(40, latency_ms=30_000)})
    assert repo.gate().codes == {"regression"}


def test_added_rules_do_not_dilute_the_baselines(repo):
    rows = [row | {"part": i % 10} for i, row in enumerate(cases(100))]
    repo.project(rows, policy={"comparisons": [RULE | {"on_noise": "pass"}]}).record()
    repo.branch().record(
        {"policies/more.yaml": {"comparisons": [RULE | {"by": "part"}]}, OUTPUTS: outputs(100, range(6))}
    )
    assert repo.gate().code == 1


def test_moving_the_project_is_no_fresh_start(project):
    (project.path / "sub").mkdir()
    project.write(REGRESSION).git("mv", ".evreg", "suites", "app", "kb", "sub/")
    project.commit()
    assert project.evreg("run", cwd="sub").code == 0
    assert project.evreg("gate", cwd="sub").code == 3


class TestRunningAgain:
    @pytest.fixture(autouse=True)
    def regressed(self, project):
        project.record(REGRESSION)

    def test_running_until_green_lifts_no_block(self, project, monkeypatch):
        monkeypatch.setenv("MOOD", "lucky")
        assert project.run()["metrics"]["correct"]["value"] == 1
        assert project.gate().code == 1

    def test_a_lucky_run_after_an_amend_lifts_no_block(self, project, monkeypatch):
        monkeypatch.setenv("MOOD", "lucky")
        project.git("commit", "--amend", "-m", "another message")
        project.run()
        assert project.gate().code == 1

    def test_a_run_under_other_declared_variables_must_be_chosen_by_its_model_hash(self, project, monkeypatch):
        monkeypatch.setenv("MOOD", "lucky")
        monkeypatch.setenv("REGION", "elsewhere")
        lucky = project.run()
        assert project.gate().codes == {"ambiguous_run"}
        assert project.gate("HEAD", "main", "--model-hash", lucky["model_hash"][:12]).code == 0

    def test_a_run_of_only_the_easy_cases_lifts_no_block(self, project):
        partial = project.run("--where", "category=easy")
        assert (project.gate().code, project.gate(partial["id"], "main").code) == (1, 4)

    @pytest.mark.parametrize("mood", ["poor", "down"])
    def test_a_worse_run_of_main_lifts_no_block(self, project, monkeypatch, mood):
        monkeypatch.setenv("MOOD", mood)
        project.run("--at", "main")
        assert project.gate().code == 1

    def test_running_both_sides_in_an_environment_of_ones_own_lifts_no_block(self, repo_in_ci, monkeypatch):
        monkeypatch.setenv("MOOD", "poor")
        repo_in_ci.run("--at", "main", "--environment", "mine")
        assert repo_in_ci.gate().code == 1

    @pytest.fixture
    def repo_in_ci(self, project):
        project.commit({"app/other.py": ""})
        project.run("--environment", "mine")
        return project


def test_a_safety_failure_in_any_run_stands(project, monkeypatch):
    hard_cases(group="safety")(project)
    project.record()
    assert project.gate().code == 0
    monkeypatch.setenv("MOOD", "poor")
    project.run()
    assert "safety_failed" in project.gate().codes


def test_mending_an_older_broken_run_does_not_displace_the_one_that_counts(project, monkeypatch):
    monkeypatch.setenv("MOOD", "down")
    project.record(REGRESSION)
    monkeypatch.delenv("MOOD")
    project.run()
    monkeypatch.setenv("MOOD", "lucky")
    project.run("--retry-errors")
    assert project.gate().code == 1


HONEST = {
    "adding cases": files({CASES: ROWS + cases(50)[40:]}),
    "adding a check": suite(checks=[CORRECT, POLITE, {"name": "short", "type": "regex", "pattern": "^.{1,2}$"}]),
    "adding a suite": files(
        {"suites/more/suite.yaml": {"cases": [{"id": "c001", "input": "q", "must_contain": "maybe"}]}}
    ),
    "adding a label column": files({CASES: [row | {"language": "en"} for row in ROWS]}),
    "relabelling outside any rule": hard_cases(category="tricky"),
    "a stricter group": hard_cases(group="safety"),
    "tightening": policy(gates=[FLOOR | {"min": 0.95}], comparisons=[RULE | {"max_drop": 0}], max_error_rate=0.01),
    "adding a rule": policy(gates=[FLOOR, {"metric": "polite", "min": 0.99}, {"metric": "latency_p95", "max": 4000}]),
    "renaming a policy": files({POLICY: None, "policies/ship.yaml": RELEASE}),
    "a second policy of the same owner": files({"policies/more.yaml": {"owner": RELEASE["owner"], "gates": [FLOOR]}}),
    "explaining a policy": policy(rationale="Because."),
    "more repeats": suite(repeats=3),
    "wider deps": system(deps=None),
    "reformatting": lambda repo: repo.write({SUITE: "# tidy\n" + (repo.path / SUITE).read_text(), CASES: ROWS[::-1]}),
    "a README edit": files({"README.md": "Hello"}),
    "a harmless code change": files({"app/answers.py": "WRONG = []\n"}),
}


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_change_passes_without_ceremony(project, name):
    HONEST[name](project)
    project.commit()
    project.run("--if-needed")
    assert project.gate().code == 0, project.evreg("gate")


def on_main(repo, *edits):
    repo.git("checkout", "-q", "main")
    for edit in edits:
        edit(repo)
    repo.record()
    repo.git("checkout", "-q", "change")


def test_a_branch_behind_main_is_not_blamed_for_a_colleagues_edits(project):
    project.record({"app/answers.py": "WRONG = []\n"})
    more = files({"suites/more/suite.yaml": {"cases": [{"id": "c001", "input": "q", "must_contain": "yes"}]}})
    on_main(project, HONEST["adding cases"], HONEST["adding a check"], more, HONEST["tightening"])
    assert project.gate().codes == {"behind"}
    assert project.gate("--run").code == 0, project.evreg("gate")


def test_a_branch_that_has_not_run_mains_new_case_is_refused_until_it_has(project):
    project.record({"app/answers.py": "WRONG = [40]\n"})
    on_main(project, files({CASES: ROWS + cases(41, group="safety")[40:]}))
    result = project.gate()
    assert (result.code, result.json["next_commands"]) == (4, ["evreg run qa --at HEAD --suite-from main"])
    project.run("qa", "--at", "HEAD", "--suite-from", "main")
    assert "safety_failed" in project.gate().codes


@pytest.mark.parametrize("edit", [HONEST["adding a check"], hard_cases(group="safety", input="a harder attack")])
def test_a_branch_that_has_run_only_an_older_version_of_a_safety_case_is_refused(project, edit):
    on_main(project, hard_cases(group="safety"))
    project.git("merge", "-q", "main")
    project.record({"app/answers.py": "WRONG = []\n"})
    on_main(project, edit)
    assert project.gate().codes == {"behind"}


def test_a_change_that_mends_an_invalid_baseline_is_reviewed_against_its_last_valid_commit(project):
    project.git("checkout", "-q", "main")
    project.commit({CASES: ROWS + ROWS[:1]})
    project.branch("mend").record({CASES: ROWS})
    assert project.gate().outcome == (3, {"invalid_baseline"})
    assert project.gate("HEAD", "main~1").code == 0


def test_the_change_that_introduces_evreg_passes(repo, signers):
    repo.commit({"policies/unrelated.yaml": "kind: NetworkPolicy"})
    repo.branch().write({"policies/unrelated.yaml": None})
    assert repo.evreg("init", "--key", signers["dev"].key).code == 0
    repo.record()
    assert repo.gate().code == 0
