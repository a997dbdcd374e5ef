from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from evreg.console import options as o
from evreg.console.output import SUITES, emit
from evreg.features.lint.coverage import coverage
from evreg.features.lint.coverage_view import render_coverage

PANEL = SUITES


def command(
    labels: Annotated[
        list[str] | None, Argument(help="The labels of the rows and the columns.", show_default="category group")
    ] = None,
    suites: o.Suites = None,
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
    result = coverage(named, suites=suites or (), risks=risks, holdout=holdout)
    emit(result, as_json, partial(render_coverage, everything=everything))
    raise Exit(1 if strict and result.uncovered_risks else 0)
