from pathlib import Path
from typing import Annotated

from typer import Option

from evreg.console import options as o
from evreg.console.output import EVERY_DAY, emit
from evreg.features.scaffold.init import Initialised, init
from evreg.render.text import inert

PANEL = EVERY_DAY


def _render(result: Initialised) -> str:
    written = [f"wrote {path}" for path in result.written] or ["Everything is already in place."]
    return "\n".join(
        map(
            inert,
            [*written, *(["", "Next"] if result.next_steps else []), *(f"  {step}" for step in result.next_steps)],
        )
    )


def command(
    key: Annotated[Path | None, Option(metavar="FILE", help="Make this SSH key's owner a signer of approvals.")] = None,
    signer: Annotated[
        str | None, Option(metavar="EMAIL", help="Whose key that is.", show_default="Git's user.email")
    ] = None,
    diff_driver: Annotated[
        bool, Option("--diff-driver", help="Make `git diff` show JSONL suites case by case.")
    ] = False,
    ci: Annotated[str | None, Option(metavar="github|gitlab", help="Write a complete pipeline for this host.")] = None,
    as_json: o.Json = False,
) -> None:
    """Set up a project that works at once, or add to one. No file is overwritten.

    Example: evreg init --key ~/.ssh/id_ed25519.pub
    """
    emit(init(key=key, signer=signer, diff_driver=diff_driver, ci=ci), as_json, _render)
