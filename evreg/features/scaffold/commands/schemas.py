from pathlib import Path
from typing import Annotated

from typer import Argument

from evreg.console import options as o
from evreg.console.output import SUITES, emit
from evreg.features.scaffold.schemas import write_schemas
from evreg.render.text import inert

PANEL = SUITES


def command(
    folder: Annotated[Path, Argument(help="Where to write them.")] = Path("schemas"), as_json: o.Json = False
) -> None:
    """Write JSON Schemas of the config, suites, cases, policies, rubrics and the risk register, for editors.

    Example: evreg schemas .evreg/schemas
    """
    emit(write_schemas(folder), as_json, lambda result: "\n".join(f"wrote {inert(name)}" for name in result.written))
