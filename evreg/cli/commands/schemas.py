from pathlib import Path
from typing import Annotated

from typer import Argument

from evreg.api.schemas import write_schemas
from evreg.cli import options as o
from evreg.cli.output import SUITES, emit
from evreg.reports.text import inert

PANEL = SUITES


def command(
    folder: Annotated[Path, Argument(help="Where to write them.")] = Path("schemas"), as_json: o.Json = False
) -> None:
    """Write JSON Schemas of the config, suites, cases, policies, rubrics and the risk register, for editors.

    Example: evreg schemas .evreg/schemas
    """
    emit(write_schemas(folder), as_json, lambda result: "\n".join(f"wrote {inert(name)}" for name in result.written))
