"""Plays the generated pipelines' own shell commands. Only `pip` is replaced, by a function that prints its words."""

import os
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.repos import EVREG

WORKFLOW = ".github/workflows/evreg.yml"
SOURCE = f"git+https://git.invalid/evreg.git@{'a' * 40}"


def shell(script, cwd, env):
    path = f"{Path(EVREG).parent}{os.pathsep}{os.environ['PATH']}"
    argv = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", 'pip() { echo "pip $*"; }\n' + script]
    env = os.environ | {"PATH": path, "CI": "true", "GIT_TERMINAL_PROMPT": "0"} | env
    return subprocess.run(argv, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def evaluate(expression, context):
    """Enough of GitHub's expression language for the workflow."""
    expression = expression.removeprefix("${{").removesuffix("}}")
    python = re.sub(
        r"\b(github|env|steps|needs|secrets)(\.[\w-]+)+", lambda name: repr(context.get(name[0], "")), expression
    )
    python = re.sub("!(?!=)", " not ", python).replace("&&", " and ").replace("||", " or ")
    return eval(python.strip(), {"always": lambda: True, "cancelled": lambda: False})


def _expanded(env, context):
    def text(match):
        value = evaluate(match[1], context)
        return str(value).lower() if isinstance(value, bool) else str(value)

    return {name: re.sub(r"\$\{\{(.*?)\}\}", text, value) for name, value in env.items()}


def _assignments(file):
    return dict(line.split("=", 1) for line in file.read_text().splitlines()) if file.exists() else {}


@dataclass
class WorkflowRun:
    """`checkout(job)` makes a job's repository. `context` holds what expressions can read."""

    workflow: dict
    checkout: object
    context: dict
    env: dict = field(default_factory=dict)
    log: str = ""

    def _play(self, name, job):
        repo = self.checkout(name)
        (temp := Path(f"{repo.path}-temp")).mkdir()
        env = self.env | self.workflow["env"] | _expanded(job.get("env", {}), self.context) | {"RUNNER_TEMP": str(temp)}
        self.context |= {f"env.{key}": value for key, value in env.items()}
        result = "success"
        env |= {f"GITHUB_{file}": str(temp / file) for file in ("ENV", "OUTPUT", "STEP_SUMMARY")}
        for step in job["steps"]:
            if "run" not in step or not evaluate(step.get("if", "True"), self.context):
                continue
            if result == "failure" and "cancelled()" not in step.get("if", ""):
                continue
            folder = step.get("working-directory", self.workflow["defaults"]["run"]["working-directory"])
            own = _assignments(temp / "ENV") | _expanded(step.get("env", {}), self.context)
            done = shell(step["run"], repo.path / folder, env | own)
            self.log += f"## {step['name']}\n{done.stdout}"
            outputs = _assignments(temp / "OUTPUT").items()
            self.context |= {f"steps.{step.get('id')}.outputs.{key}": value for key, value in outputs}
            if done.returncode and not step.get("continue-on-error"):
                result = "failure"
        return result

    def play(self):
        for name, job in self.workflow["jobs"].items():
            result = self._play(name, job) if evaluate(job.get("if", "True"), self.context) else "skipped"
            outputs = _expanded(job.get("outputs", {}), self.context)
            self.context |= {f"needs.{name}.outputs.{key}": value for key, value in outputs.items()}
            self.context[f"needs.{name}.result"] = result
        return self

    @property
    def outcome(self):
        """The gate's exit code, and how the review job and the required check ended."""
        names = ("gate.outputs.code", "review.result", "evreg.result")
        return tuple(self.context[f"needs.{name}"] for name in names)


def play_gitlab_job(pipeline, name, repo, variables):
    """The job's exit code and log. `after_script` runs whatever came before, in a shell of its own."""
    job = pipeline[pipeline[name]["extends"]] | pipeline[name]
    env = job["variables"] | {"CI_PROJECT_DIR": str(repo.path)} | variables
    done = shell("\n".join([*job["before_script"], *job["script"]]), repo.path, env)
    after = shell("\n".join(job.get("after_script", ())), repo.path, env)
    return done.returncode, done.stdout + after.stdout
