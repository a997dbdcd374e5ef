from typing import Annotated

from typer import Argument, Option

from evreg.console import options as o
from evreg.console.output import SHARING, emit
from evreg.render.sharing import render_purge
from evreg.workflows.purge import purge

PANEL = SHARING


def command(
    reason: Annotated[str, Option(metavar="TEXT", help="Why; kept in the ledger for ever.")],
    runs: Annotated[list[str] | None, Argument(help="Ids of runs, or of other records with evidence.")] = None,
    older_than: Annotated[str | None, Option(metavar="AGE", help="Everything older than this: 90d, 12w, 1y.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list what would go.")] = False,
    key: o.Key = None,
    as_json: o.Json = False,
) -> None:
    """Remove outputs here and on the remote, and record who did it and why. Scores stay.

    Example: evreg purge --older-than 90d --reason "Retention policy"
    """
    emit(purge(runs or (), reason=reason, older_than=older_than, dry_run=dry_run, key=key), as_json, render_purge)
