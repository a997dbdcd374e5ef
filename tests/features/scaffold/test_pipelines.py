"""The pipelines that `init --ci` writes, against a Git server that demands a token."""

import os
import shutil
import subprocess
from itertools import count

import pytest
import yaml

from tests.support.git_host import READ_TOKEN, WRITE_TOKEN, hosting
from tests.support.pipelines import WORKFLOW, WorkflowRun, shell
from tests.support.repos import CASES, CONFIG, OUTPUTS, SUITE, Repo, cases, outputs

PASSED, BLOCKED, APPROVED = ("0", "skipped", "success"), ("1", "skipped", "failure"), ("3", "success", "success")
RULES = {"owner": "lead", "ci_signers": "ci@example.com", "comparisons": [{"metric": "correct", "max_drop": 0.02}]}


class Team:
    """A developer's clone, the host, and what the host does to branches."""

    def __init__(self, dev, host, signers, folder):
        self.dev, self.host, self.signers, self.folder, self.numbers = dev, host, signers, folder, count(1)
        self.workflow = dev.read(WORKFLOW)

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

    def ci(self, event, commit, *, base="", fork=False, approver="", included=False):
        number, token = next(self.numbers), READ_TOKEN if fork else WRITE_TOKEN
        context = {
            "github.event_name": event,
            "github.repository": "org/app",
            "github.actor": "dev",
            "github.event.merge_group.base_sha": base,
            "github.event.pull_request.head.repo.full_name": "someone/app" if fork else "org/app",
            "github.event.pull_request.head.repo.fork": fork,
            "secrets.EVREG_APPROVAL_KEY": self.signers["ci"].key.read_text(),
        }

        def checkout(job):
            return self.host.checkout(self.folder / f"{job}-{number}", commit, token=token, included=included)

        run = WorkflowRun(self.workflow, checkout, context, {"APPROVER": approver}).play()
        assert "s3cret" not in run.log and "crashed" not in run.log
        print(run.log)
        return run

    def records(self, kind):
        names = self.host.bare.git("ls-tree", "-r", "--name-only", "evreg-ledger").split()
        return sum(name.startswith(f"{kind}s/") for name in names)


@pytest.fixture
def team(repo, signers, tmp_path):
    bare = Repo.create(tmp_path / "app.git", "--bare")
    repo.project(cases(30), system={"deterministic": True}, policy=RULES)
    repo.write({".evreg/allowed_signers": signers["ci"].entry})
    assert repo.evreg("init", "--ci", "github").code == repo.evreg("init", "--ci", "gitlab").code == 0
    repo.commit()
    repo.git("remote", "add", "origin", bare.path)
    repo.git("push", "-q", "origin", "main")
    with hosting(bare) as host:
        yield Team(repo, host, signers, tmp_path)


@pytest.mark.parametrize("included", [False, True], ids=["plain", "includeIf"])
def test_a_change_is_gated_and_squashed_and_then_is_the_next_ones_baseline(team, included):
    team.propose("good", {"notes.txt": "harmless"})
    assert team.ci("pull_request", team.combine("good"), included=included).outcome == PASSED
    assert (team.records("run"), team.records("verdict")) == (2, 1)
    assert "## evreg: PASS" in (team.folder / "gate-1-temp/STEP_SUMMARY").read_text()

    team.land(team.combine("good", squash=True), "good")
    team.propose("bad", {OUTPUTS: outputs(30, wrong={1, 2})})
    assert team.ci("pull_request", team.combine("bad"), included=included).outcome == BLOCKED
    assert team.records("run") == 3  # the squashed branch's run stood in for main
    assert "c001" in (team.folder / "gate-2-temp/evreg.md").read_text()
    job = Repo(team.folder / "gate-2")
    assert (job.git("status", "--porcelain"), job.git("rev-list", "--all", "--count")) == ("", "1")


def test_a_fork_gates_on_runs_that_it_cannot_push(team):
    assert team.ci("push", "refs/heads/main").context["needs.gate.result"] == "success"
    team.propose("good", {"notes.txt": "harmless"})
    assert team.ci("pull_request", team.combine("good"), fork=True).outcome == PASSED
    assert team.records("run") == 1
    assert Repo(team.folder / "gate-2").evreg("push").code == 2


def test_an_edited_check_is_rescored_and_put_to_a_person(team):
    suite = team.dev.read(SUITE) | {"checks": [{"name": "correct", "type": "contains"}]}
    team.propose("edit", {SUITE: suite})
    merge = team.combine("edit")
    assert team.ci("pull_request", merge, approver="dev").outcome == ("3", "failure", "failure")
    assert team.ci("pull_request", merge, approver="lead").outcome == APPROVED
    assert (team.records("run"), team.records("approval")) == (3, 1)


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


def test_the_change_that_introduces_evreg_passes(team):
    files = team.dev.git("rev-parse", "HEAD^{tree}")
    empty = team.dev.git("commit-tree", team.dev.git("hash-object", "-w", "-t", "tree", os.devnull), "-m", "start")
    change = team.dev.git("commit-tree", files, "-p", empty, "-m", "add evreg")
    team.dev.git("push", "-q", "--force", "origin", f"{empty}:refs/heads/main", f"{change}:refs/heads/adopt")
    assert team.ci("pull_request", team.combine("adopt")).outcome == PASSED


@pytest.mark.slow
def test_four_queued_changes_keep_their_approvals(team):
    names = ["a", "b", "c", "d"]
    policies = {name: RULES | {"gates": [{"metric": "correct", "min": 0.9}]} for name in names}
    team.propose("setup", {f"policies/{name}.yaml": policy for name, policy in policies.items()})
    team.land(team.combine("setup", squash=True), "setup")
    for name in names:
        lowered = policies[name] | {"gates": [{"metric": "correct", "min": 0.8}]}
        team.propose(name, {f"policies/{name}.yaml": lowered, f"{name}.txt": name})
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


def test_gitlabs_gate_job_blocks_a_regression(team, tmp_path):
    team.propose("bad", {OUTPUTS: outputs(30, wrong={1, 2})})
    job = team.host.checkout(tmp_path / "job", "refs/heads/bad", token=READ_TOKEN)
    job.git("config", "--remove-section", f"http.{team.host.server}/")
    job.git("remote", "set-url", "origin", team.host.url.replace("//", f"//gitlab-ci-token:{READ_TOKEN}@"))
    pipeline = job.read(".gitlab-ci.yml")
    lines = [*pipeline[".evreg"]["before_script"], *pipeline["evreg-gate"]["script"]]
    env = {"EVREG_GITLAB_TOKEN": WRITE_TOKEN, "CI_PROJECT_DIR": str(job.path), "CI_PROJECT_PATH": "app"}
    env |= {"CI_SERVER_PROTOCOL": "http", "CI_SERVER_HOST": "127.0.0.1", "CI_SERVER_PORT": str(team.host.port)}
    script = "\n".join(line for line in lines if not line.startswith("pip install"))
    done = shell(script, job.path, env | {"CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "main"})
    assert (done.returncode, "s3cret" in done.stdout) == (1, False), done.stdout
    assert (team.records("run"), team.records("verdict")) == (2, 1)
    assert "<failure" in (job.path / "evreg.xml").read_text()


def test_a_project_in_a_subfolder_gets_its_pipeline_at_the_top(repo):
    repo.commit({"my evals/keep": "", ".gitlab-ci.yml": "build: {script: make}\n"})
    repo.git("branch", "-m", "trunk")
    assert repo.evreg("init", "--ci", "github", cwd="my evals").code == 0
    workflow = repo.read(WORKFLOW)
    assert workflow["defaults"]["run"]["working-directory"] == "my evals"
    assert workflow[True]["push"]["branches"] == ["trunk"]  # PyYAML reads the key `on` as true

    assert "include .gitlab/evreg.yml" in repo.evreg("init", "--ci", "gitlab", cwd="my evals").out
    assert repo.read(".gitlab-ci.yml") == {"build": {"script": "make"}}
    assert repo.read(".gitlab/evreg.yml")[".evreg"]["before_script"][0] == "cd 'my evals'"
    assert "/my\\ evals/policies/ " in (repo.path / ".github/CODEOWNERS.example").read_text()


def test_every_gitlab_script_is_valid_shell(repo):
    repo.evreg("init", "--ci", "gitlab")
    for job in yaml.safe_load((repo.path / ".gitlab-ci.yml").read_text()).values():
        script = "\n".join(line for key in job if key.endswith("script") for line in job[key])
        assert subprocess.run(["bash", "-n"], input=script, text=True).returncode == 0


@pytest.mark.slow
def test_actionlint_accepts_the_workflow(repo):
    repo.evreg("init", "--ci", "github")
    assert shutil.which("actionlint"), "install it from conda-forge, as .ci/run does"
    done = subprocess.run(["actionlint", WORKFLOW], cwd=repo.path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
