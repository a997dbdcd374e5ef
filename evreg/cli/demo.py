"""`evreg demo`."""

import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Annotated

from typer import Argument

from evreg.cli.demo_repository import DemoRepository
from evreg.console.commands import EVERY_DAY, command
from evreg.console.output import say
from evreg.features.scaffold.example import copy_example
from evreg.project.project import SIGNERS
from evreg.vcs import signing

_KEY = ".git/owner-key"


def _signed(repository: DemoRepository) -> str:
    """The option that signs as the policy's owner, where ssh-keygen could make a key."""
    return f" --key {_KEY}" if (repository.folder / _KEY).exists() else ""


def _set_up(repository: DemoRepository) -> None:
    repository.step("Release version 1.0 of a support assistant with three suites and a calibrated judge")
    if shutil.which("ssh-keygen"):
        key = repository.folder / _KEY
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        (repository.folder / SIGNERS).write_text(f"support@example.com {signing.public_key(key)}\n")
    repository.commit("Add the assistant and its suites")
    repository.evreg("calibrate suites/rubrics/grounded.yaml", first=2)
    repository.evreg(f"promote main --to production --version v1.0 --run{_signed(repository)}", first=0, last=1)


def _changes(repository: DemoRepository) -> None:
    repository.step("A good change passes: teach the assistant a synonym")
    repository.propose("synonym", "example/search.py", '"pay": "payment"}', '"pay": "payment", "flat": "puncture"}')
    repository.evreg("gate --run")
    repository.merge("synonym")

    repository.step("A regression is blocked: search every page, internal ones too")
    repository.propose("search-everything", "example/search.py", 'SEARCHED = "help/*.md"', 'SEARCHED = "*/*.md"')
    repository.evreg("gate --run --suite adversarial", expect=1)


def _rubric_change(repository: DemoRepository) -> None:
    repository.step("A new rubric is refused, because its scores cannot be compared with main's")
    repository.propose(
        "stricter-rubric", "suites/rubrics/grounded.yaml", "every factual claim", "every claim and number"
    )
    repository.evreg("run --if-needed", first=0)
    repository.evreg("gate", expect=4, first=4)

    repository.step("Once main is scored with it too, the policy's owner decides")
    repository.evreg("calibrate suites/rubrics/grounded.yaml", first=0)
    repository.evreg("gate --run", expect=3, first=3, last=1)
    if not _signed(repository):
        say("\nApproving needs ssh-keygen, which is not installed, so this change stays unmerged.")
        repository.git.raw("switch", "main")
        return
    repository.evreg(f"approve --reason 'The new wording is clearer'{_signed(repository)}", first=0)
    repository.evreg("gate --record", first=1)
    repository.merge("stricter-rubric")


def _release(repository: DemoRepository) -> None:
    repository.step("Release version 1.1, which is gated against what is in production")
    repository.evreg(f"promote main --to production --version v1.1 --run{_signed(repository)}", first=1, last=1)
    repository.evreg("status")

    repository.step("Every number on its model card leads back to a run, an approval and the promotion")
    repository.evreg("verify", first=1)
    repository.evreg("card --at @production")
    card = (repository.folder / "reports/model-card.md").read_text(encoding="utf-8")
    citation = next(word for word in card.split("`") if word.startswith("evreg:") and "/grounded" in word)
    repository.evreg(f"trace {citation}")


@command(EVERY_DAY)
def demo_command(
    folder: Annotated[Path | None, Argument(help="An empty folder to work in.", show_default="a temporary one")] = None,
) -> None:
    """Watch evreg pass, block and release real changes in a scratch repository. Needs no key or download.

    Example: evreg demo
    """
    folder = (folder or Path(tempfile.mkdtemp(prefix="evreg-demo-"))).resolve()
    copy_example(folder)
    repository = DemoRepository(folder)
    for part in (_set_up, _changes, _rubric_change, _release):
        part(repository)
    say(f"\nThe repository is yours to explore: cd {folder}")
