from typing import Annotated

from typer import Option

from evreg.api.push import push
from evreg.cli import options as o
from evreg.cli.output import SHARING, emit
from evreg.reports.sharing import render_push

PANEL = SHARING


def command(
    restore: Annotated[
        bool, Option("--restore", help="Also send the records and evidence that the remote has lost.")
    ] = False,
    as_json: o.Json = False,
) -> None:
    """Share new records and their evidence. Drafts and partial runs stay here.

    Example: evreg push
    """
    emit(push(restore=restore), as_json, render_push)
