"""The pipelines that `init --ci` writes, against a Git server that demands a token and the hosts' APIs."""

import os
import shutil
import subprocess
from itertools import count

import pytest
import yaml

from tests.support.git_host import READ_TOKEN, WRITE_TOKEN, hosting
from tests.support.host_api import BOT, PERSON, serving_api
from tests.support.pipelines import SOURCE, WORKFLOW, WorkflowRun, play_gitlab_job
from tests.support.repos import CASES, CONFIG, OUTPUTS, SUITE, Repo, cases, outputs

PASSED, BLOCKED, APPROVED = ("0", "skipped", "success"), ("1", "skipped", "failure"), ("3", "success", "success")
RULES = {"owner": "lead", "ci_signers": "ci@example.com", "comparisons": [{"metric": "correct", "max_drop": 0.02}]}
LIVE = {"evidence": "git", "systems": {"bot": {"python": "app:answer", "deterministic": True}}}


class Team:
    """A developer's clone, the host, and what the host does to branches."""

    def __init__(self, dev, host, api, signers, folder):
        self.dev, self.host, self.signers, self.folder, self.numbers = dev, host, signers, folder, count(1)
        self.api, self.workflow, self.pipeline = api, dev.read(WORKFLOW), dev.read(".gitlab-ci.yml")

    def propose(self, name, files, start="main"):
        self.dev.git("checkout", "-q", "-B", name, start)
        self.dev.commit(files)
        self.dev.git("push", "-q", "origin", name)

    def combine(self, branch, onto="main", *, squash=False):
        """The commit that the host makes of a branch, under a ref of its own."""
        git = self.host.bare.git
        parents = ["-p", onto] + ([] if squash else ["-p", branch])
        commit = git("commit-tree", git("merge-tree", "--write-tree", onto, branch), *parents, "-m", f"Merge {branch}")
        git("update-ref", f"refs/pull/{commit}", commit)
        return commit

    def land(self, commit, *branches):
        git = self.host.bare.git
        git("update-ref", "refs/heads/main", commit)
        for ref in (
            *git("for-each-ref", "--format=%(refname)", "refs/pull").split(),
            *(f"refs/heads/{b}" for b in branches),
        ):
            git("update-ref", "-d", ref)
        git("gc", "-q", "--prune=now")
        self.dev.git("checkout", "-q", "main")
        self.dev.git("pull", "-q", "origin", "main")

    def ci(self, event, commit, *, base="", fork=False, actor="dev", approver="", included=False):
        number, token = next(self.numbers), READ_TOKEN if fork or actor != "dev" else WRITE_TOKEN
        self.api.approver = approver
        context = {
            "github.event_name": event,
            "github.repository": "org/app",
            "github.actor": actor,
            "github.token": token,
            "github.event.pull_request.number": 5,
            "github.event.merge_group.base_sha": base,
            "github.event.pull_request.head.repo.full_name": "someone/app" if fork else "org/app",
            "github.event.pull_request.head.repo.fork": fork,
            "github.event.inputs.alias": "production",
            "secrets.EVREG_APPROVAL_KEY": self.signers["ci"].key.read_text(),
            "secrets.EVREG_RELEASE_KEY": self.signers["ci"].key.read_text(),
        }

        def checkout(job):
            return self.host.checkout(self.folder / f"{job}-{number}", commit, token=token, included=included)

        env = {"GITHUB_API_URL": self.api.url, "GITHUB_REPOSITORY": "org/app", "GITHUB_RUN_ID": "9"}
        run = WorkflowRun(self.workflow, checkout, context, env).play()
        assert "s3cret" not in run.log and "crashed" not in run.log
        print(run.log)
        return run

    def gitlab(self, job, ref, project="app", **variables):
        """Play a job of a merge request into `app`, whose pipeline runs in `project`."""
        url = f"{self.host.server}/{project}"
        repo = Repo.create(self.folder / f"job-{next(self.numbers)}")
        repo.git("remote", "add", "origin", f"{url}.git".replace("//", f"//gitlab-ci-token:{READ_TOKEN}@"))
        repo.git("fetch", "-q", "--depth=1", "origin", "+refs/heads/main:refs/remotes/origin/main", f"+{ref}:refs/job")
        repo.git("checkout", "-q", "--detach", "refs/job")
        usual = {
            "CI_PROJECT_URL": url,
            "CI_PROJECT_ID": "1" if project == "app" else "2",
            "CI_PIPELINE_ID": "9",
            "CI_JOB_URL": f"{url}/-/jobs/4",
            "CI_JOB_TOKEN": READ_TOKEN,
            "CI_API_V4_URL": self.api.url,
            "CI_MERGE_REQUEST_PROJECT_URL": f"{self.host.server}/app",
            "CI_MERGE_REQUEST_PROJECT_ID": "1",
            "CI_MERGE_REQUEST_IID": "5",
            "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "main",
            "GITLAB_USER_EMAIL": "dev@example.com",
            "EVREG_GITLAB_TOKEN": WRITE_TOKEN if project == "app" else "",
        }
        code, log = play_gitlab_job(self.pipeline, job, repo, usual | variables)
        assert "s3cret" not in log and "crashed" not in log and "Traceback" not in log, log
        print(log)
        self.last_job = repo
        return code, log

    def records(self, kind):
        names = self.host.bare.git("ls-tree", "-r", "--name-only", "evreg-ledger").split()
        return sum(name.startswith(f"{kind}s/") for name in names)


def crowd(api):
    """More comments than one page holds, one of which a person has made to look like ours."""
    api.comment("<!-- evreg gate --> PASS", PERSON)
    for _ in range(120):
        api.comment("A remark.", PERSON)


def our_comments(api):
    return [comment["body"] for comment in api.comments if comment["user"] is BOT]


def init(repo, host, **options):
    return repo.evreg("init", "--ci", host, "--install-from", SOURCE, **options)


@pytest.fixture
def team(repo, signers, tmp_path):
    bare = Repo.create(tmp_path / "app.git", "--bare")
    repo.project(cases(30), system={"deterministic": True}, policy=RULES)
    repo.write({".evreg/allowed_signers": signers["ci"].entry})
    assert init(repo, "github").code == init(repo, "gitlab").code == 0
    repo.commit()
    repo.git("remote", "add", "origin", bare.path)
    repo.git("push", "-q", "origin", "main")
    with hosting(bare) as host, serving_api() as api:
        yield Team(repo, host, api, signers, tmp_path)


@pytest.mark.parametrize("included", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["plain", "includeIf"])
def test_a_change_is_gated_and_squashed_and_then_is_the_next_ones_baseline(team, included):
    crowd(team.api)
    team.propose("good", {"notes.txt": "harmless"})
    first = team.ci("pull_request", team.combine("good"), included=included)
    assert (first.outcome, f"pip install {SOURCE}" in first.log) == (PASSED, True)
    assert (team.records("run"), team.records("verdict")) == (2, 1)
    assert "## evreg: PASS" in (team.folder / "gate-1-temp/STEP_SUMMARY").read_text()

    team.land(team.combine("good", squash=True), "good")
    team.propose("bad", {OUTPUTS: outputs(30, wrong={1, 2})})
    assert team.ci("pull_request", team.combine("bad"), included=included).outcome == BLOCKED
    assert team.records("run") == 3  # the squashed branch's run stood in for main
    assert ["c001" in body for body in our_comments(team.api)] == [True]
    job = Repo(team.folder / "gate-2")
    assert (job.git("status", "--porcelain"), job.git("rev-list", "--all", "--count")) == ("", "1")


@pytest.mark.slow
def test_a_fork_gates_on_runs_that_it_cannot_push(team):
    assert team.ci("push", "refs/heads/main").context["needs.gate.result"] == "success"
    team.propose("good", {"notes.txt": "harmless"})
    assert team.ci("pull_request", team.combine("good"), fork=True).outcome == PASSED
    assert team.records("run") == 1
    assert Repo(team.folder / "gate-2").evreg("push").code == 2


@pytest.mark.slow
def test_an_edited_check_is_rescored_and_put_to_a_person(team):
    suite = team.dev.read(SUITE) | {"checks": [{"name": "correct", "type": "contains"}]}
    team.propose("edit", {SUITE: suite})
    merge = team.combine("edit")
    assert team.ci("pull_request", merge, approver="dev").outcome == ("3", "failure", "failure")
    assert team.ci("pull_request", merge, approver="lead").outcome == APPROVED
    assert (team.records("run"), team.records("approval")) == (4, 1)  # each side under both checks


@pytest.mark.slow
def test_reworded_cases_are_run_on_the_base(team):
    team.propose("reword", {CASES: [row | {"input": "reworded"} for row in cases(30)]})
    assert team.ci("pull_request", team.combine("reword"), approver="lead").outcome == APPROVED


def test_an_anchor_is_rescored_with_the_base(repo):
    repo.project(policy={"anchor": "production"}).record()
    repo.git("tag", "production")
    repo.record({"app.py": ""})
    repo.branch().update(SUITE, checks=[{"name": "correct", "type": "contains"}]).record()
    assert len(repo.evreg("rescore", "main", "--if-needed", "--json").json["runs"]) == 2
    assert repo.gate().codes == {"yardstick_changed"}


@pytest.mark.slow
def test_the_change_that_introduces_evreg_passes(team):
    files = team.dev.git("rev-parse", "HEAD^{tree}")
    empty = team.dev.git("commit-tree", team.dev.git("hash-object", "-w", "-t", "tree", os.devnull), "-m", "start")
    change = team.dev.git("commit-tree", files, "-p", empty, "-m", "add evreg")
    team.dev.git("push", "-q", "--force", "origin", f"{empty}:refs/heads/main", f"{change}:refs/heads/adopt")
    assert team.ci("pull_request", team.combine("adopt")).outcome == PASSED


@pytest.mark.slow
def test_four_queued_changes_keep_their_approvals(team):
    names = ["a", "b", "c", "d"]

    def floor(name, least):
        return {
            f"policies/{name}.yaml": RULES | {"gates": [{"metric": "correct", "min": least, "where": {"tags": name}}]}
        }

    rows = [row | {"tags": names[number % 4]} for number, row in enumerate(cases(30))]
    team.propose("setup", {CASES: rows} | {path: rules for name in names for path, rules in floor(name, 0.9).items()})
    team.land(team.combine("setup", squash=True), "setup")
    for name in names:
        team.propose(name, floor(name, 0.8) | {f"{name}.txt": name})
        assert team.ci("pull_request", team.combine(name), approver="lead").outcome == APPROVED

    tip = team.host.bare.git("rev-parse", "main")
    for name in names:
        base, tip = tip, team.combine(name, tip, squash=True)
        assert team.ci("merge_group", tip, base=base).outcome == PASSED
    team.land(tip, *names)
    assert team.ci("schedule", "refs/heads/main").context["needs.gate.result"] == "success"
    assert team.records("approval") == 4


@pytest.mark.slow
def test_noise_and_an_outage_settle_without_a_person(team, tmp_path):
    # After main's 30 calls, one call fails and two answers are wrong. Every later call is right.
    app = f"""
        def answer(case):
            with open({str(tmp_path / "calls")!r}, "a") as calls:
                calls.write(".")
                number = calls.tell()
            if number == 33:
                raise RuntimeError("outage")
            return "no" if number in (31, 32) else "yes"
    """
    config = {"evidence": "git", "systems": {"bot": {"python": "app:answer", "concurrency": 1}}}
    team.propose("live", {"app.py": app, CONFIG: config})
    team.land(team.combine("live", squash=True), "live")
    team.propose("good", {"notes.txt": "harmless"})
    assert team.ci("pull_request", team.combine("good")).outcome == PASSED
    assert team.records("run") > 3


@pytest.mark.slow
@pytest.mark.parametrize("host", ["github", "gitlab"])
def test_the_release_job_promotes_and_the_schedule_measures_what_is_promoted(team, tmp_path, host):
    def passes(event, job, gitlab_job):
        if host == "github":
            return team.ci(event, "refs/heads/main").context[f"needs.{job}.result"] == "success"
        return team.gitlab(gitlab_job, "refs/heads/main", EVREG_RELEASE_KEY=str(team.signers["ci"].key))[0] == 0

    def merge(name, answer):
        team.propose(name, {"app.py": f"import os\nanswer = lambda case: {answer}\n", CONFIG: LIVE})
        team.land(team.combine(name, squash=True), name)

    release, schedule = ("workflow_dispatch", "release", "evreg-release"), ("schedule", "gate", "evreg-drift")
    merge("old-model", f"'no' if os.path.exists({str(tmp_path / 'drifted')!r}) else 'yes'")
    assert passes(*release)
    merge("worse", "'yes' if case['id'] > 'c003' else 'no'")
    assert not passes(*release)
    live = team.dev.evreg("status", "--json").json["aliases"]["production"]
    assert (live["commit"], live["by"]) == (team.dev.git("rev-parse", "main~1"), "ci@example.com")

    assert passes(*schedule)
    (tmp_path / "drifted").touch()
    assert not passes(*schedule)


def behind_main(team):
    """Main and the branch each pass alone. Only their merge answers wrongly."""
    app = "import os\ndef answer(case):\n    return 'no' if os.path.exists('a') and os.path.exists('b') else 'yes'\n"
    team.propose("live", {"app.py": app, CONFIG: LIVE})
    team.land(team.combine("live", squash=True), "live")
    team.propose("behind", {"a": ""})
    team.propose("ahead", {"b": ""})
    team.land(team.combine("ahead", squash=True), "ahead")


def needing_a_key(team):
    team.propose(
        "live", {"app.py": "import os\nKEY = os.environ['MODEL_KEY']\nanswer = lambda case: 'yes'\n", CONFIG: LIVE}
    )


@pytest.mark.slow
def test_github_measures_the_merge_of_a_branch_that_is_behind(team):
    behind_main(team)
    assert team.ci("pull_request", team.combine("behind")).outcome == BLOCKED


@pytest.mark.slow
def test_github_refuses_a_job_without_secrets_and_names_the_setting(team):
    needing_a_key(team)
    run = team.ci("pull_request", team.combine("live"), actor="dependabot[bot]")
    assert run.outcome == ("4", "skipped", "failure")
    assert "MODEL_KEY" in run.log and "Secrets and variables > Dependabot" in run.log


@pytest.mark.slow
def test_gitlab_measures_the_merge_of_a_branch_that_is_behind_and_only_once(team):
    behind_main(team)
    crowd(team.api)
    for _ in range(2):
        assert team.gitlab("evreg-gate", "refs/heads/behind")[0] == 1
        assert team.records("run") == 2
    assert ["BLOCK" in body for body in our_comments(team.api)] == [True]
    assert "<failure" in (team.last_job.path / "evreg.xml").read_text()


@pytest.mark.slow
def test_gitlab_records_main_and_gates_a_merged_result_against_the_base_that_it_names(team):
    assert team.gitlab("evreg-record", "refs/heads/main")[0] == team.gitlab("evreg-drift", "refs/heads/main")[0] == 0
    team.propose("bad", {OUTPUTS: outputs(30, wrong={1, 2})})
    base = team.host.bare.git("rev-parse", "main")
    assert team.gitlab("evreg-gate", team.combine("bad"), CI_MERGE_REQUEST_TARGET_BRANCH_SHA=base)[0] == 1


@pytest.mark.slow
def test_gitlab_gates_a_fork_against_the_target_project_and_not_itself(team):
    fork = Repo.create(team.folder / "fork.git", "--bare")
    team.dev.commit({OUTPUTS: outputs(30, wrong={1, 2})})
    team.dev.git("push", "-q", fork.path, "main")
    assert team.gitlab("evreg-gate", "refs/heads/main", "fork")[0] == 1
    assert "evreg" not in fork.git("for-each-ref") + team.host.bare.git("for-each-ref")
    code, log = team.gitlab("evreg-gate", "refs/heads/main", "fork", CI_JOB_TOKEN="not-allowed-there")
    assert (code, "Job token permissions" in log) == (2, True)


@pytest.mark.slow
def test_gitlab_names_the_setting_that_keeps_variables_from_a_job(team):
    needing_a_key(team)
    code, log = team.gitlab("evreg-gate", "refs/heads/live", EVREG_GITLAB_TOKEN="")
    assert (code, "Protect variable" in log, "evreg-ledger" in team.host.bare.git("branch")) == (2, True, False)
    code, log = team.gitlab("evreg-gate", "refs/heads/live")
    assert (code, "MODEL_KEY" in log, "Protect variable" in log) == (4, True, True)


@pytest.mark.slow
def test_gitlab_stops_at_a_conflict(team):
    team.propose("one", {"notes.txt": "one"})
    team.propose("two", {"notes.txt": "two"})
    team.land(team.combine("one"), "one")
    code, log = team.gitlab("evreg-gate", "refs/heads/two")
    assert (code, "does not merge cleanly" in log) == (2, True)


@pytest.mark.slow
def test_gitlabs_review_job_approves_a_branch_that_is_behind_and_retries_the_gate(team):
    team.propose("edit", {SUITE: team.dev.read(SUITE) | {"checks": [{"name": "correct", "type": "contains"}]}})
    team.propose("ahead", {"notes.txt": "harmless"})
    team.land(team.combine("ahead"), "ahead")
    assert team.gitlab("evreg-gate", "refs/heads/edit")[0] == 3
    team.api.artifacts = team.last_job.path
    code, log = team.gitlab("evreg-review", "refs/heads/edit", GITLAB_USER_EMAIL="lead")
    assert (code, "evreg approve" in log) == (3, True)
    key = str(team.signers["ci"].key)
    assert team.gitlab("evreg-review", "refs/heads/edit", GITLAB_USER_EMAIL="lead", EVREG_APPROVAL_KEY=key)[0] == 0
    assert (team.api.retried, team.gitlab("evreg-gate", "refs/heads/edit")[0]) == ([4], 0)


@pytest.mark.parametrize(
    ("files", "stage"),
    [
        ({".gitlab-ci.yml": "unit: {script: !reference [.a, script]}"}, "test"),
        ({".gitlab-ci.yml": "stages: [.pre, check, ship]\nship: {only: [main]}"}, "check"),
        (
            {".gitlab-ci.yml": "include: [{local: /ci/*.yml}, {template: a}]", "ci/base.yml": "stages: [verify]"},
            "verify",
        ),
        ({".gitlab-ci.yml": "workflow: {rules: [{if: $CI_COMMIT_TAG, when: never}, {when: always}]}"}, "test"),
    ],
)
def test_gitlabs_jobs_take_a_stage_that_the_project_has_and_keep_its_jobs_in_the_pipeline(repo, files, stage):
    assert init(repo.write(files), "gitlab").code == 0
    ours = repo.read(".gitlab/evreg.yml")
    assert (ours[".evreg"]["stage"], ours["workflow"]) == (stage, {"rules": [{"when": "always"}]})


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ("workflow: {rules: [{if: $CI_COMMIT_BRANCH}]}", "workflow:rules"),
        ("workflow: {rules: [{if: $CI_MERGE_REQUEST_IID, when: never}, {when: always}]}", "workflow:rules"),
        ("unit: {only: [branches]}\nlint: {only: [branches, merge_requests]}", "jobs: unit\n"),
        ("unit: {rules: [{if: '$CI_PIPELINE_SOURCE == \"push\"'}]}", "jobs: unit\n"),
    ],
)
def test_init_stops_where_gitlab_would_skip_the_gate_or_the_projects_tests(repo, config, named):
    done = init(repo.write({".gitlab-ci.yml": config}), "gitlab")
    assert (done.code, named in done.err, "merge_request_event" in done.err) == (2, True, True), done
    assert repo.git("status", "--porcelain") == "?? .gitlab-ci.yml"


def test_a_project_in_a_subfolder_gets_its_pipeline_at_the_top(repo):
    repo.commit({"my evals/keep": "", ".gitlab-ci.yml": "build: {script: make}\n"})
    repo.git("branch", "-m", "trunk")
    assert init(repo, "github", cwd="my evals").code == 0
    workflow = repo.read(WORKFLOW)
    assert workflow["defaults"]["run"]["working-directory"] == "my evals"
    assert workflow[True]["push"]["branches"] == ["trunk"]  # PyYAML reads the key `on` as true

    assert "include .gitlab/evreg.yml" in init(repo, "gitlab", cwd="my evals").out
    assert repo.read(".gitlab-ci.yml") == {"build": {"script": "make"}}
    assert repo.read(".gitlab/evreg.yml")[".evreg"]["before_script"][0] == "cd 'my evals'"
    assert "/my\\ evals/policies/ " in (repo.path / ".github/CODEOWNERS.example").read_text()


def test_every_gitlab_script_is_valid_shell(repo):
    init(repo, "gitlab")
    for job in yaml.safe_load((repo.path / ".gitlab-ci.yml").read_text()).values():
        script = "\n".join(line for key in job if key.endswith("script") for line in job[key])
        assert subprocess.run(["bash", "-n"], input=script, text=True).returncode == 0


@pytest.mark.slow
def test_actionlint_accepts_the_workflow(repo):
    init(repo, "github")
    assert shutil.which("actionlint"), "install it from conda-forge, as .ci/run does"
    done = subprocess.run(["actionlint", WORKFLOW], cwd=repo.path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
