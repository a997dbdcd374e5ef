from typing import Annotated

from typer import Option

from evreg.console import options as o
from evreg.console.output import SHARING, emit
from evreg.render.sharing import render_push
from evreg.workflows.push import push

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
