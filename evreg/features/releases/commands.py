"""`evreg promote`, `evreg rollback` and `evreg status`."""

from contextlib import nullcontext
from functools import partial
from typing import Annotated

from typer import Argument, Exit, Option

from evreg.console import options as o
from evreg.console.commands import RELEASES, command
from evreg.console.output import emit, progress_bar
from evreg.features.releases.moving import promote, rollback
from evreg.features.releases.status import status
from evreg.features.releases.view import render_moved, render_promotion, render_status

Push = Annotated[bool, Option("--push", help="Share the records and any tags at once.")]


@command(RELEASES)
def promote_command(
    to: Annotated[str, Option(metavar="ALIAS", help="The alias to move, such as production.")],
    revision: Annotated[str, Argument(help="A revision, or another alias such as @staging.")] = "HEAD",
    version: Annotated[
        str | None, Option(metavar="NAME", help="Such as v1.4.", show_default="the one that this commit already has")
    ] = None,
    tag: Annotated[bool, Option("--tag", help="Also write Git tags that GTO reads.")] = False,
    reason: Annotated[str, Option(metavar="TEXT", help="A note to keep with the move.")] = "",
    run: Annotated[bool, Option("--run", help="Make the runs that the release gate needs.")] = False,
    push: Push = False,
    budget: o.Budget = None,
    model_hashes: o.ModelHashes = None,
    key: o.Key = None,
    markdown: o.Markdown = None,
    everything: o.Everything = False,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """Gate a commit against what an alias holds, and move the alias if it passes. Exits as the gate does.

    Example: evreg promote main --to production --version v1.4 --run --push
    """
    with progress_bar() if run else nullcontext() as progress:
        result = promote(
            revision,
            to,
            version=version,
            tag=tag,
            reason=reason,
            run=run,
            push=push,
            budget=budget,
            model_hashes=model_hashes or (),
            key=key,
            markdown=markdown,
            progress=progress,
            offline=offline,
        )
    emit(result, as_json, partial(render_promotion, everything=everything))
    raise Exit(result.exit_code)


@command(RELEASES)
def rollback_command(
    alias: Annotated[str, Argument(help="The alias, such as production.")],
    reason: Annotated[str, Option(metavar="TEXT", help="What went wrong; kept in the ledger.")],
    push: Push = False,
    key: o.Key = None,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """Undo an alias's newest promotion, so that it holds the one before. Needs no gate.

    Example: evreg rollback production --reason "Refunds are quoted in the wrong currency" --push
    """
    emit(rollback(alias, reason=reason, push=push, key=key, offline=offline), as_json, render_moved)


@command(RELEASES)
def status_command(
    at: Annotated[
        str | None, Option(metavar="DATE", help="As it was at the end of this day, or at this time. UTC by default.")
    ] = None,
    everything: o.Everything = False,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """Show what each alias holds, since when, and on what evidence.

    Example: evreg status --at 2027-03-01
    """
    emit(status(at=at, offline=offline), as_json, partial(render_status, everything=everything))
