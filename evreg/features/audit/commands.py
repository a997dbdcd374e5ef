"""`evreg card`, `evreg export`, `evreg trace` and `evreg verify`."""

import shutil
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Argument, Exit, Option

from evreg.console import options as o
from evreg.console.commands import SHARING, command
from evreg.console.output import complain, emit
from evreg.errors import UsageError
from evreg.features.audit.bundle import verify_bundle
from evreg.features.audit.cards.card import card
from evreg.features.audit.cards.trace import trace
from evreg.features.audit.cards.view import render_cards, render_trace
from evreg.features.audit.export import export
from evreg.features.audit.verification import render_verification
from evreg.features.audit.verify import verify
from evreg.render.escape import printable


@command(SHARING)
def card_command(
    templates: Annotated[
        list[Path] | None, Argument(help="Jinja2 templates of Markdown.", show_default="every one in reports/")
    ] = None,
    check: Annotated[
        bool, Option("--check", help="Write nothing. Exit 1 if a number was edited, and 3 if a claim has expired.")
    ] = False,
    at: Annotated[
        str | None, Option(metavar="REV", help="What the card is about, such as @production.", show_default="HEAD")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="The card.", show_default="beside its template")
    ] = None,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """Render a model card in which every number cites its run.

    Example: evreg card reports/model-card.md.j2
    """
    result = card(templates or (), check=check, at=at, output=output, offline=offline)
    emit(result, as_json, render_cards)
    raise Exit(result.exit_code)


@command(SHARING)
def export_command(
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
        emit(written, as_json, lambda result: printable(result.path))
    for note in written.notes:
        complain(note)


@command(SHARING)
def trace_command(
    target: Annotated[
        str, Argument(metavar="FILE_OR_CITATION", help="A rendered card, or a citation such as evreg:3f9a1c2b/correct.")
    ],
    everything: Annotated[bool, Option("--all", help="Also print every case, rubric, prompt and policy.")] = False,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """Prove where a card's numbers came from, by working them out again. Exits 1 on any mismatch.

    Example: evreg trace reports/model-card.md
    """
    result = trace(target, every_case=everything, offline=offline)
    emit(result, as_json, partial(render_trace, everything=everything))
    raise Exit(0 if result.verified else 1)


@command(SHARING)
def verify_command(
    bundle: Annotated[
        Path | None, Argument(help="A bundle from `evreg export`; needs no repository.", show_default="the ledger")
    ] = None,
    checkpoint: Annotated[
        str | None, Option(metavar="ID|FILE", help="An earlier tip of the ledger, which must still be in its history.")
    ] = None,
    save_checkpoint: Annotated[
        Path | None, Option(metavar="FILE", help="If all is well, write today's checkpoint here.")
    ] = None,
    no_evidence: Annotated[bool, Option("--no-evidence", help="Don't download shared evidence to check it.")] = False,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """Check hashes, metrics, signatures, evidence, and that history only ever added. Exits 1 on any mismatch.

    Example: evreg verify --checkpoint last-audit.txt --save-checkpoint last-audit.txt
    """
    if bundle and (checkpoint or save_checkpoint):
        raise UsageError("a bundle has no checkpoint", fix="Leave out the bundle to check the ledger.")
    if bundle:
        result = verify_bundle(bundle)
    else:
        result = verify(
            checkpoint=checkpoint, save_checkpoint=save_checkpoint, evidence=not no_evidence, offline=offline
        )
    emit(result, as_json, render_verification)
    raise Exit(0 if result.ok else 1)
