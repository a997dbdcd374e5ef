"""A case file as Git's diff should read it: in order of id, one field to a line."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from evreg.console import options as o
from evreg.console.commands import REVIEW, command
from evreg.errors import DefinitionError
from evreg.models.base import as_text
from evreg.project.case_files import read_rows
from evreg.render.escape import printable


def _block(row: dict[str, Any]) -> str:
    # An unindented line becomes the heading of each hunk below it.
    heading = f"case {json.dumps(as_text(row['id']), ensure_ascii=False)}" if "id" in row else "case"
    fields = (
        f"  {json.dumps(name)[1:-1]}: {json.dumps(row[name], ensure_ascii=False, sort_keys=True)}"
        for name in sorted(row)
        if name != "id"
    )
    return "\n".join(map(printable, (heading, *fields, "")))


@command(REVIEW, hidden=True)
def textconv(file: Annotated[Path, o.argument("A case file.")]) -> None:
    """Print a case file in order of id, one field to a line. Git's diff driver calls this.

    Example: evreg textconv suites/support/cases.jsonl
    """
    data = file.read_bytes()
    # A file that does not parse is shown as it is, so that `git diff` still works on it.
    with suppress(DefinitionError):
        data = "\n".join(sorted(_block(row) for row, _ in read_rows(data, file.name))).encode()
    sys.stdout.buffer.write(data)
