from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from evreg.console import options as o
from evreg.console.output import SHARING, emit
from evreg.features.audit.cards.card import card
from evreg.features.audit.cards.view import render_cards

PANEL = SHARING


def command(
    templates: Annotated[
        list[Path] | None, Argument(help="Jinja2 templates of Markdown.", show_default="every one in reports/")
    ] = None,
    check: Annotated[
        bool, Option("--check", help="Write nothing. Exit 1 if a number was edited, and 3 if a claim has expired.")
    ] = False,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="The card.", show_default="beside its template")
    ] = None,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """Render a model card in which every number cites its run.

    Example: evreg card reports/model-card.md.j2
    """
    result = card(templates or (), check=check, output=output, offline=offline)
    emit(result, as_json, render_cards)
    raise Exit(result.exit_code)
