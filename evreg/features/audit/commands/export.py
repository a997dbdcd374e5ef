import shutil
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Argument, Option

from evreg.console import options as o
from evreg.console.output import SHARING, complain, emit
from evreg.errors import UsageError
from evreg.features.audit.export import export
from evreg.render.text import inert

PANEL = SHARING


def command(
    target: Annotated[str, Argument(help="A revision, a run id, or a rendered card.")] = "HEAD",
    format: Annotated[
        str | None,
        Option(
            "--format",
            "-f",
            metavar="bundle|csv|jsonl|in-toto",
            help="What to write.",
            show_default="by the file's name, or bundle",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="Where to write; - prints it.", show_default="in reports/out/"),
    ] = None,
    suite: o.Suite = None,
    scores_only: Annotated[bool, Option("--scores-only", help="Leave out cases' text and outputs.")] = False,
    reveal: o.Reveal = False,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """Write an audit bundle, case results or an in-toto Statement, and print its path.

    Example: evreg export reports/model-card.md -o audit.zip
    """
    write = partial(export, target, format=format, suite=suite, scores_only=scores_only, reveal=reveal, offline=offline)
    if output == Path("-"):
        if as_json or not format:
            raise UsageError("--output - needs --format, and takes no --json", fix="Try: -f jsonl -o -")
        with TemporaryDirectory() as folder:
            written = write(output=Path(folder, "export"))
            with Path(folder, "export").open("rb") as file, suppress(BrokenPipeError):
                shutil.copyfileobj(file, sys.stdout.buffer)
    else:
        written = write(output=output)
        emit(written, as_json, lambda result: inert(result.path))
    for note in written.notes:
        complain(note)
