"""`evreg coverage` and `evreg lint`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from evreg.console import options as o
from evreg.console.commands import SUITES, command
from evreg.console.output import emit
from evreg.features.lint.coverage import coverage
from evreg.features.lint.coverage_view import render_coverage
from evreg.features.lint.findings import render_lint
from evreg.features.lint.lint import REVIEW_DAYS, lint


@command(SUITES)
def coverage_command(
    labels: Annotated[
        list[str] | None, Argument(help="The labels of the rows and the columns.", show_default="category group")
    ] = None,
    suites: o.Suites = (),
    risks: Annotated[
        Path | None, Option(metavar="FILE", help="The risk register.", show_default="suites/risks.yaml")
    ] = None,
    holdout: Annotated[bool, Option("--holdout", help="Put held-out cases on the map too.")] = False,
    strict: Annotated[bool, Option("--strict", help="Exit 1 if a risk is uncovered.")] = False,
    everything: o.Everything = False,
    as_json: o.Json = False,
) -> None:
    """Map cases across two labels, with empty and crowded cells, and list the risks that no case covers.

    Example: evreg coverage category language
    """
    named = [label.strip() for written in labels or () for label in written.split(",")]
    result = coverage(named, suites=suites, risks=risks, holdout=holdout)
    emit(result, as_json, partial(render_coverage, everything=everything))
    raise Exit(1 if strict and result.uncovered_risks else 0)


@command(SUITES)
def lint_command(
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
