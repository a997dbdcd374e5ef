from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from evreg.console import options as o
from evreg.console.output import SHARING, emit
from evreg.errors import UsageError
from evreg.features.audit.bundle import verify_bundle
from evreg.features.audit.verify import verify
from evreg.render.sharing import render_verification

PANEL = SHARING


def command(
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
