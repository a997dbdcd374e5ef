from functools import partial
from typing import Annotated

from typer import Exit, Option

from evreg.console import options as o
from evreg.console.output import SUITES, emit
from evreg.features.lint.action import REVIEW_DAYS, lint
from evreg.features.lint.view import render_lint

PANEL = SUITES


def command(
    strict: Annotated[bool, Option("--strict", help="Exit 1 for warnings too.")] = False,
    ignore: Annotated[
        list[str] | None, Option(metavar="CODE", help="Leave out this kind of finding; may be repeated.")
    ] = None,
    review_days: Annotated[
        int, Option(min=0, max=36500, metavar="DAYS", help="How long after its `reviewed` date a case is overdue.")
    ] = REVIEW_DAYS,
    everything: o.Everything = False,
    as_json: o.Json = False,
) -> None:
    """Check the work tree's definitions and cases.

    Exits 2 for invalid definitions, 1 for what makes the gate wrong or leaks, and 0 for warnings alone.

    Example: evreg lint --strict
    """
    codes = [code.strip().replace("-", "_") for written in ignore or () for code in written.split(",")]
    result = lint(strict=strict, ignore=codes, review_days=review_days)
    emit(result, as_json, partial(render_lint, everything=everything))
    raise Exit(result.exit_code)
