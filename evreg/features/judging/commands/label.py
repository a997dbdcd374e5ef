import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evreg.console import options as o
from evreg.console.output import SUITES, emit
from evreg.describe import count
from evreg.features.judging.label import Merge, label
from evreg.render.text import inert

PANEL = SUITES


def _render(result: Merge) -> str:
    lines = [f"{f.file}: {f.added} added, {f.updated} updated, {f.unchanged} already there" for f in result.files]
    lines += [f"Passed over {count(result.blank, 'row')} with no label."] if result.blank else []
    lines.append("Labels hold the text of cases and outputs, so read them before you commit. Then run:")
    lines += [f"  evreg calibrate {shlex.quote(f.rubric)}" for f in result.files]
    return "\n".join(map(inert, lines))


def command(
    file: Annotated[Path, Argument(help="A file from `evreg queue`, filled in: CSV, TSV, XLSX or JSONL.")],
    reviewer: Annotated[
        str | None, Option(metavar="NAME", help="Who labelled it.", show_default="its `reviewer` column, or you")
    ] = None,
    reveal: o.Reveal = False,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """Merge a filled-in review queue into the labels that calibrate its judges.

    Example: evreg label review.csv --reviewer lead@example.com
    """
    emit(label(file, reviewer=reviewer, reveal=reveal, offline=offline), as_json, _render)
