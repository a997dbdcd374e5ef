"""A metric's history in a terminal, newest first like `git log`."""

from collections.abc import Iterator

from evreg.describe import count
from evreg.features.history.series_result import MetricHistory, Point, Series, Step, ThresholdChange
from evreg.hashing import short
from evreg.models.outcomes import one_line
from evreg.render.escape import printable
from evreg.render.text import interval, number, share, styled, table

_EFFECT_STYLES = {"loosens": "review", "tightens": "pass"}


def _row(metric: str, point: Point) -> list[str]:
    step = point.step
    change = number(metric, step.delta, signed=True) if step and step.delta is not None else ""
    cells = [
        point.commit[:8],
        point.date[:10],
        short(point.run),
        share(metric, point.metric.value, point.metric.n),
        interval(metric, point.metric.interval),
        change + (" on shared cases" if step and step.kind == "suite_change" else ""),
        point.suite_version,
        point.model,
        one_line(point.subject, 50) + (" (overridden)" if point.overridden else ""),
    ]
    return list(map(printable, cells))


def _marker(metric: str, step: Step | None) -> Iterator[str]:
    if step and step.kind == "series_break":
        yield styled(printable(f"  ==== series break: {step.cause}; above and below cannot be compared"), "refused")
    elif step and step.kind == "suite_change":
        shared = f"{number(metric, step.before)} to {number(metric, step.after)} on {count(step.n or 0, 'shared case')}"
        yield styled(printable(f"  ---- suite changed: {step.cause}; {shared}"), "review")


def _series(history: MetricHistory, series: Series) -> Iterator[str]:
    points = series.points[::-1]
    header = ["commit", "date", "run", "value", "95% interval", "change", "version", "model", "subject"]
    heading, *rows = table([header, *(_row(history.metric, point) for point in points)])
    yield styled(printable(f"{series.suite}: {history.metric} along {history.revision}"), "bold")
    yield heading
    for point, row in zip(points, rows, strict=True):
        yield row
        yield from _marker(history.metric, point.step)


def _threshold(change: ThresholdChange) -> Iterator[str]:
    effect = styled(change.effect, _EFFECT_STYLES.get(change.effect, "dim"))
    yield f"  {change.commit[:8]}  {change.date[:10]}  {effect}  {printable(change.message)}"
    yield printable(f"    by {', '.join(change.authors)}: {change.subject}")
    stale = "" if change.rationale_changed or not change.rationale else " (not updated)"
    yield printable(f"    rationale{stale}: {' '.join(change.rationale.split()) or 'none given'}")


def render_history(history: MetricHistory) -> str:
    blocks = ["\n".join(_series(history, series)) for series in history.series]
    blocks = blocks or [printable(f"No commit along {history.revision} has a run with a known {history.metric}.")]
    changes = [line for change in reversed(history.thresholds) for line in _threshold(change)]
    nothing = printable(f"  no policy has ever named {history.metric}")
    blocks.append("\n".join([styled("Thresholds", "bold"), *(changes or [nothing])]))
    return "\n\n".join([*blocks, *(printable(f"note: {note}") for note in history.notes)])
