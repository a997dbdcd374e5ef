import sys
from pathlib import Path
from typing import Annotated

from typer import Argument

from evreg.console.output import REVIEW
from evreg.features.cases.textconv import case_by_case

PANEL = REVIEW
HIDDEN = True


def command(file: Annotated[Path, Argument(help="A case file.")]) -> None:
    """Print a case file in order of id, one field to a line. Git's diff driver calls this.

    Example: evreg textconv suites/support/cases.jsonl
    """
    sys.stdout.buffer.write(case_by_case(file))
