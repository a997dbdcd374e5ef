"""What a suite can detect, in a terminal."""

from evreg.features.power.result import MetricPower, Need, PowerReport
from evreg.render.escape import printable
from evreg.render.text import table


def _need(need: Need) -> str:
    if need.enough:
        return f"{need.tolerance:g}: enough"
    return f"{need.tolerance:g}: {need.cases:,} cases" + (f" or {need.repeats} repeats" if need.repeats else "")


def _row(item: MetricPower) -> list[str]:
    flips = "unknown" if item.flipping is None else f"{item.flipping} ({item.flip_rate:.1%})"
    needs = "; ".join(map(_need, item.needs))
    return [
        printable(item.suite),
        printable(item.metric),
        str(item.cases),
        str(item.samples),
        flips,
        f"{item.detectable_drop:.3f}",
        needs,
    ]


def render_power(report: PowerReport) -> str:
    header = ["suite", "metric", "cases", "samples", "cases that flip", "detectable drop", "a tolerance needs"]
    lines = table([header, *map(_row, report.metrics)], indent="")
    lines += ["", "A detectable drop is one that a single comparison establishes four times in five."]
    if any(item.flipping is None for item in report.metrics):
        lines.append("With one sample, noise is unknown and these are best cases. To measure it, run again: evreg run")
    return "\n".join(lines)
