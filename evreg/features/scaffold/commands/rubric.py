from typing import Annotated

from typer import Argument

from evreg.console import options as o
from evreg.console.output import SUITES, emit
from evreg.features.scaffold.rubric import Starters, copy_starters, list_starters
from evreg.render.text import table

PANEL = SUITES


def _listed(result: Starters) -> str:
    rows = [[starter.name, starter.kind, starter.question] for starter in result.rubrics]
    return "\n".join([*table([["starter", "kind", "question"], *rows], ""), "", "Copy some with: evreg rubric NAME..."])


def _copied(result: Starters) -> str:
    kept = [f"kept {starter.file}, which exists" for starter in result.rubrics if starter.file not in result.written]
    wrote = [f"wrote {name}" for name in result.written]
    return "\n".join([*wrote, *kept, "", "Next", *(f"  {step}" for step in result.next_steps)])


def command(
    names: Annotated[list[str] | None, Argument(help="Starters to copy.", show_default="list them")] = None,
    as_json: o.Json = False,
) -> None:
    """Copy starter rubrics and the default judge prompt into this project.

    Example: evreg rubric groundedness tone
    """
    emit(copy_starters(names) if names else list_starters(), as_json, _copied if names else _listed)
