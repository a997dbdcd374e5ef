"""`evreg power`."""

from typing import Annotated

from typer import Argument, Option

from evreg.console import options as o
from evreg.console.commands import REVIEW, command
from evreg.console.output import emit
from evreg.features.power.action import power
from evreg.features.power.view import render_power


@command(REVIEW)
def power_command(
    revision: Annotated[str, Argument(help="The revision or run whose recorded runs to study.")] = "HEAD",
    suites: o.Suites = None,
    tolerances: Annotated[
        list[float] | None,
        Option("--tolerance", metavar="DROP", help="A drop to plan for, such as 0.02.", show_default="the policies'"),
    ] = None,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """How often cases flip, the smallest drop that a suite can detect, and what a tolerance needs.

    Example: evreg power main --tolerance 0.02
    """
    emit(power(revision, suites=suites or (), tolerances=tolerances or (), offline=offline), as_json, render_power)
