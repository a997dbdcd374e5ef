"""`evreg init`, `evreg rubric` and `evreg schemas`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evreg.console import options as o
from evreg.console.commands import EVERY_DAY, SUITES, command
from evreg.console.output import emit
from evreg.features.scaffold.init import Initialised, init
from evreg.features.scaffold.rubric import Starters, copy_starters, list_starters
from evreg.features.scaffold.schemas import write_schemas
from evreg.render.escape import printable
from evreg.render.text import table


def _render_init(result: Initialised) -> str:
    written = [f"wrote {path}" for path in result.written] or ["Everything is already in place."]
    return "\n".join(
        map(
            printable,
            [*written, *(["", "Next"] if result.next_steps else []), *(f"  {step}" for step in result.next_steps)],
        )
    )


@command(EVERY_DAY)
def init_command(
    key: Annotated[Path | None, Option(metavar="FILE", help="Make this SSH key's owner a signer of approvals.")] = None,
    signer: Annotated[
        str | None, Option(metavar="EMAIL", help="Whose key that is.", show_default="Git's user.email")
    ] = None,
    diff_driver: Annotated[
        bool, Option("--diff-driver", help="Make `git diff` show JSONL suites case by case.")
    ] = False,
    ci: Annotated[str | None, Option(metavar="github|gitlab", help="Write a complete pipeline for this host.")] = None,
    install_from: Annotated[
        str | None,
        Option(metavar="SOURCE", help="Where that pipeline gets evreg: git+URL@COMMIT.", show_default="where this did"),
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Set up a project that works at once, or add to one. No file is overwritten.

    Example: evreg init --key ~/.ssh/id_ed25519.pub
    """
    emit(init(key=key, signer=signer, diff_driver=diff_driver, ci=ci, install_from=install_from), as_json, _render_init)


def _listed(result: Starters) -> str:
    rows = [[starter.name, starter.kind, starter.question] for starter in result.rubrics]
    return "\n".join([*table([["starter", "kind", "question"], *rows], ""), "", "Copy some with: evreg rubric NAME..."])


def _copied(result: Starters) -> str:
    kept = [f"kept {starter.file}, which exists" for starter in result.rubrics if starter.file not in result.written]
    wrote = [f"wrote {name}" for name in result.written]
    return "\n".join([*wrote, *kept, "", "Next", *(f"  {step}" for step in result.next_steps)])


@command(SUITES)
def rubric_command(
    names: Annotated[list[str] | None, Argument(help="Starters to copy.", show_default="list them")] = None,
    as_json: o.Json = False,
) -> None:
    """Copy starter rubrics and the default judge prompt into this project.

    Example: evreg rubric groundedness tone
    """
    emit(copy_starters(names) if names else list_starters(), as_json, _copied if names else _listed)


@command(SUITES)
def schemas_command(
    folder: Annotated[Path, Argument(help="Where to write them.")] = Path("schemas"), as_json: o.Json = False
) -> None:
    """Write JSON Schemas of the config, suites, cases, policies, rubrics and the risk register, for editors.

    Example: evreg schemas .evreg/schemas
    """
    emit(
        write_schemas(folder), as_json, lambda result: "\n".join(f"wrote {printable(name)}" for name in result.written)
    )
