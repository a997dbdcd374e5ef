"""`evreg push`, `evreg pull` and `evreg purge`."""

from typing import Annotated

from typer import Argument, Option

from evreg.console import options as o
from evreg.console.commands import SHARING, command
from evreg.console.output import emit
from evreg.render.sharing import render_pull, render_purge, render_push
from evreg.workflows.purge import purge
from evreg.workflows.push import pull, push


@command(SHARING)
def push_command(
    restore: Annotated[
        bool, Option("--restore", help="Also send the records and evidence that the remote has lost.")
    ] = False,
    as_json: o.Json = False,
) -> None:
    """Share new records and their evidence. Drafts and partial runs stay here.

    Example: evreg push
    """
    emit(push(restore=restore), as_json, render_push)


@command(SHARING)
def pull_command(
    evidence: Annotated[bool, Option("--evidence", help="Also fetch every run's outputs.")] = False,
    accept_rewrite: Annotated[
        bool, Option("--accept-rewrite", help="Take a rewound or rewritten ledger as it now is.")
    ] = False,
    as_json: o.Json = False,
) -> None:
    """Fetch the whole ledger, for use offline. Other commands fetch what they need by themselves.

    Example: evreg pull --evidence
    """
    emit(pull(evidence=evidence, accept_rewrite=accept_rewrite), as_json, render_pull)


@command(SHARING)
def purge_command(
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
