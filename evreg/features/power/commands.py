"""`evreg power`."""

from typing import Annotated

from typer import Argument, Option

from evreg.console import options as o
from evreg.console.commands import REVIEW, command
from evreg.console.output import emit
from evreg.features.power.power import MetricPower, PowerReport, ToleranceNeeds, power
from evreg.render.escape import printable
from evreg.render.text import table


def _needs(needs: ToleranceNeeds) -> str:
    more = f"{needs.cases:,} cases" + (f" or {needs.repeats} repeats" if needs.repeats else "")
    return f"{needs.tolerance:g}: {'enough' if needs.enough else more}"


def _row(item: MetricPower) -> list[str]:
    flips = "unknown" if item.flipping is None else f"{item.flipping} ({item.flip_rate:.1%})"
    sampled = f"{item.detect:g}, for about {item.extra_calls:,} calls" if item.extra_calls else ""
    figures = str(item.cases), str(item.samples), flips, sampled, f"{item.detectable_drop:.3f}"
    return [printable(item.suite), printable(item.metric), *figures, "; ".join(map(_needs, item.needs))]


def _render(report: PowerReport) -> str:
    header = [
        "suite",
        "metric",
        "cases",
        "samples",
        "cases that flip",
        "samples rule out",
        "one run shows",
        "one run needs",
    ]
    lines = table([header, *map(_row, report.metrics)], indent="")
    lines += ["", "`gate --run` samples until a drop is ruled out. One run a side shows its drop four times in five."]
    if any(item.flipping is None for item in report.metrics):
        lines.append("With one sample, noise is unknown and these are best cases. To measure it, run again: evreg run")
    return "\n".join(lines)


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
    emit(power(revision, suites=suites or (), tolerances=tolerances or (), offline=offline), as_json, _render)
