"""`evreg demo`."""

import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Annotated

from typer import Argument

from evreg.cli.demo_repository import Stage
from evreg.console.commands import EVERY_DAY, command
from evreg.console.output import say
from evreg.features.scaffold.example import copy_example
from evreg.project.project import SIGNERS
from evreg.vcs import signing

_KEY = ".git/owner-key"


def _set_up(stage: Stage) -> None:
    stage.scene("Record main: a support assistant with three suites, and a judge that must earn its place")
    if shutil.which("ssh-keygen"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", stage.folder / _KEY], check=True)
        (stage.folder / SIGNERS).write_text(f"support@example.com {signing.public_key(stage.folder / _KEY)}\n")
    stage.commit("Add the assistant and its suites")
    stage.evreg("calibrate suites/rubrics/grounded.yaml", lines=2)
    stage.evreg("run", lines=7)


def _changes(stage: Stage) -> None:
    stage.scene("A good change passes: teach the assistant a synonym")
    stage.propose("synonym", "example/search.py", '"pay": "payment"}', '"pay": "payment", "flat": "puncture"}')
    stage.evreg("run", lines=0)
    stage.evreg("gate HEAD main --suite golden")
    stage.merge("synonym")

    stage.scene("A regression is blocked: search every page, internal ones too")
    stage.propose("search-everything", "example/search.py", 'SEARCHED = "help/*.md"', 'SEARCHED = "*/*.md"')
    stage.evreg("run", lines=0)
    stage.evreg("gate HEAD main --suite adversarial", expect=1)

    stage.scene("An edited check is refused, because its scores no longer mean the same")
    stage.propose("lenient-check", "suites/golden/suite.yaml", "type: recall, k: 3", "type: recall, k: 10")
    stage.evreg("run golden", lines=0)
    stage.evreg("gate HEAD main --suite golden", expect=4)


def _rubric_change(stage: Stage) -> None:
    stage.scene("So is a changed rubric, until main is re-scored and the policy's owner approves")
    stage.propose("stricter-rubric", "suites/rubrics/grounded.yaml", "every factual claim", "every claim and number")
    stage.evreg("run --if-needed", lines=0)
    stage.evreg("gate HEAD main", expect=4, lines=1)
    stage.evreg("calibrate suites/rubrics/grounded.yaml", lines=0)
    stage.evreg("rescore main", lines=1)
    stage.evreg("gate HEAD main --suite golden", expect=3)
    if not (stage.folder / _KEY).exists():
        say("\nApproving needs ssh-keygen, which is not installed, so this change stays unmerged.")
        stage.git.raw("switch", "main")
        return
    stage.evreg(f"approve HEAD main --reason 'The new wording is clearer' --key {_KEY}", lines=0)
    stage.evreg("gate HEAD main --record", lines=1)
    stage.merge("stricter-rubric")


def _audit(stage: Stage) -> None:
    stage.scene("Every number on the model card leads back to its run")
    stage.evreg("verify")
    stage.evreg("card reports/model-card.md.j2")
    card = (stage.folder / "reports/model-card.md").read_text(encoding="utf-8")
    citation = next(word for word in card.split("`") if word.startswith("evreg:") and "/grounded" in word)
    stage.evreg(f"trace {citation}")


@command(EVERY_DAY)
def demo_command(
    folder: Annotated[Path | None, Argument(help="An empty folder to work in.", show_default="a temporary one")] = None,
) -> None:
    """Watch evreg pass, block and refuse real changes in a scratch repository. Needs no key or download.

    Example: evreg demo
    """
    folder = (folder or Path(tempfile.mkdtemp(prefix="evreg-demo-"))).resolve()
    copy_example(folder)
    stage = Stage(folder)
    for act in (_set_up, _changes, _rubric_change, _audit):
        act(stage)
    say(f"\nThe repository is yours to explore: cd {folder}")
