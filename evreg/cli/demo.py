"""`evreg demo`: real commands, typed in a scratch repository."""

import os
import shlex
import shutil
import subprocess
import tempfile
from contextlib import chdir, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Annotated

from evreg.cli.main import build_app
from evreg.console import options as o
from evreg.console.commands import EVERY_DAY, command
from evreg.console.output import say
from evreg.errors import EvregError
from evreg.features.scaffold.example import copy_example
from evreg.project.project import SIGNERS
from evreg.render.text import styled
from evreg.vcs import signing
from evreg.vcs.git import Git, without_variables

_KEY = ".git/owner-key"
_IDENTITY = {"user.name": "evreg demo", "user.email": "developer@example.com"}
# Whatever the user's own Git would add to a commit has no place here.
_PLAIN = {"commit.gpgsign": "false", "core.hooksPath": "no-hooks", "core.autocrlf": "false", "core.excludesFile": ""}


class DemoRepository:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.git = Git(folder)
        self.steps = 0
        self.signed = ""  # the option that signs as the policy's owner, once there is a key
        self.git.raw("init", "--initial-branch=main")
        for name, value in (_IDENTITY | _PLAIN).items():
            self.git.raw("config", name, value)

    def step(self, title: str) -> None:
        self.steps += 1
        say(styled(f"\n{self.steps}. {title}", "bold"))

    def commit(self, message: str) -> None:
        self.git.raw("add", "--all")
        self.git.raw("commit", "-m", message)

    def propose(self, branch: str, path: str, old: str, new: str) -> None:
        """Commit one edit on a new branch from main."""
        self.git.raw("switch", "--create", branch, "main")
        file = self.folder / path
        file.write_text(file.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
        self.commit(f"Edit {path}")
        say(f"{path}\n{styled(f'- {old}', 'block')}\n{styled(f'+ {new}', 'pass')}")

    def merge(self, branch: str) -> None:
        self.git.raw("switch", "main")
        self.git.raw("merge", "--ff-only", branch)

    def evreg(self, line: str, *, expect: int = 0, first: int | None = None, last: int = 0) -> None:
        """With `first`, only that many lines of the output are shown, and its `last` ones."""
        arguments = shlex.split(line)
        say(styled(f"\n$ evreg {line}", "dim"))
        if first is None:
            code = self._invoke(arguments)
        else:
            with redirect_stdout(StringIO()) as output:
                code = self._invoke(arguments)
            lines = output.getvalue().splitlines()
            if shown := [*lines[:first], *lines[len(lines) - last :]]:
                say("\n".join(shown))
        if code != expect:
            raise EvregError(f"`evreg {line}` exited {code}, not {expect}", where=str(self.folder))

    def _invoke(self, arguments: list[str]) -> int:
        # The demo must not sign with the user's key, or write to a CI job's summary.
        of_host = [name for name in os.environ if name.startswith(("EVREG_", "GITHUB_", "GITLAB_"))]
        with chdir(self.folder), without_variables(of_host):
            return int(build_app(arguments[0])(arguments, prog_name="evreg", standalone_mode=False) or 0)


def _set_up(repo: DemoRepository) -> None:
    repo.step("Release version 1.0 of a support assistant with three suites and a calibrated judge")
    if shutil.which("ssh-keygen"):
        key = repo.folder / _KEY
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        (repo.folder / SIGNERS).write_text(f"support@example.com {signing.public_key(key)}\n")
        repo.signed = f" --key {_KEY}"
    repo.commit("Add the assistant and its suites")
    repo.evreg("calibrate suites/rubrics/grounded.yaml", first=2)
    repo.evreg(f"promote main --to production --version v1.0 --run{repo.signed}", first=0, last=1)


def _changes(repo: DemoRepository) -> None:
    repo.step("A good change passes: teach the assistant a synonym")
    repo.propose("synonym", "example/search.py", '"pay": "payment"}', '"pay": "payment", "flat": "puncture"}')
    repo.evreg("gate --run")
    repo.merge("synonym")

    repo.step("A regression is blocked: search every page, internal ones too")
    repo.propose("search-everything", "example/search.py", 'SEARCHED = "help/*.md"', 'SEARCHED = "*/*.md"')
    repo.evreg("gate --run --suite adversarial", expect=1)


def _rubric_change(repo: DemoRepository) -> None:
    repo.step("A new rubric is refused, because its scores cannot be compared with main's")
    repo.propose("stricter-rubric", "suites/rubrics/grounded.yaml", "every factual claim", "every claim and number")
    repo.evreg("run --if-needed", first=0)
    repo.evreg("gate", expect=4, first=4)

    repo.step("Once main is scored with it too, the policy's owner decides")
    repo.evreg("calibrate suites/rubrics/grounded.yaml", first=0)
    repo.evreg("gate --run", expect=3, first=3, last=1)
    if not repo.signed:
        say("\nApproving needs ssh-keygen, which is not installed, so this change stays unmerged.")
        repo.git.raw("switch", "main")
        return
    repo.evreg(f"approve --reason 'The new wording is clearer'{repo.signed}", first=0)
    repo.evreg("gate --record", first=1)
    repo.merge("stricter-rubric")


def _release(repo: DemoRepository) -> None:
    repo.step("Release version 1.1, which is gated against what is in production")
    repo.evreg(f"promote main --to production --version v1.1 --run{repo.signed}", first=1, last=1)
    repo.evreg("status")

    repo.step("Every number on its model card leads back to a run, an approval and the promotion")
    repo.evreg("verify", first=1)
    repo.evreg("card --at @production")
    card = (repo.folder / "reports/model-card.md").read_text(encoding="utf-8")
    citation = next(word for word in card.split("`") if word.startswith("evreg:") and "/grounded" in word)
    repo.evreg(f"trace {citation}")


@command(EVERY_DAY)
def demo(
    folder: Annotated[Path | None, o.argument("An empty folder to work in.", unset="a temporary one")] = None,
) -> None:
    """Watch evreg pass, block and release real changes in a scratch repository. Needs no key or download.

    Example: evreg demo
    """
    folder = (folder or Path(tempfile.mkdtemp(prefix="evreg-demo-"))).resolve()
    copy_example(folder)
    repo = DemoRepository(folder)
    for part in (_set_up, _changes, _rubric_change, _release):
        part(repo)
    say(f"\nThe repository is yours to explore: cd {folder}")
