"""`evreg log`: recorded runs, or one metric's history, newest first like `git log`."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated

from evreg.console import options as o
from evreg.console.commands import EVERY_DAY, command
from evreg.describe import count
from evreg.features.history.series import MOST_COMMITS, MetricHistory, Point, Series, walk
from evreg.hashing import short
from evreg.models.outcomes import one_line
from evreg.models.records import Run, Stored
from evreg.models.suite import suite_label
from evreg.models.summaries import RunList, RunSummary
from evreg.render.runs import error_count, status_of
from evreg.render.text import interval, number, share, styled, table
from evreg.workflows.overrides import Overrides
from evreg.workflows.session import Session
from evreg.workflows.sides import open_side

_BATCH = 200
_SCREENFUL = 30
_LIMIT = f"At most so many runs; with --metric, so many commits ({MOST_COMMITS} unless given)."
_EFFECT_STYLES = {"loosens": "review", "tightens": "pass"}


def newest_runs(session: Session, suite: str | None = None, batch: int = _BATCH) -> Iterator[Stored[Run]]:
    """Read from the ledger `batch` at a time, as they are asked for."""
    entries = session.ledger.newest_first("run")
    while loaded := session.ledger.load(Run, list(islice(entries, min(batch, _BATCH)))):
        yield from (run for run in loaded if run.record.root == session.root and suite in (None, run.record.suite))


def _run_row(run: RunSummary) -> list[object]:
    rate = run.metrics.get("pass_rate")
    what = short(run.id), run.created[:16].replace("T", " "), run.commit[:8], suite_label(run.suite, run.holdout)
    outcome = share("pass_rate", rate.value, rate.n) if rate else "", error_count(run) or ""
    return [*what, run.model.id, *outcome, run.environment, status_of(run)]


def _runs_view(result: RunList) -> list[str]:
    header = ["run", "UTC", "commit", "suite", "model", "pass_rate", "errors", "where", "status"]
    return table([header, *map(_run_row, result.runs)], "") or ["No such run is recorded. Make one with: evreg run"]


def _point_row(metric: str, point: Point) -> list[str]:
    step = point.step
    change = number(metric, step.delta, signed=True) if step and step.delta is not None else ""
    return [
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


def _series_view(history: MetricHistory, series: Series) -> Iterator[str]:
    metric, points = history.metric, series.points[::-1]
    header = ["commit", "date", "run", "value", "95% interval", "change", "version", "model", "subject"]
    heading, *rows = table([header, *(_point_row(metric, point) for point in points)])
    yield styled(f"{series.suite}: {metric} along {history.revision}", "bold")
    yield heading
    for step, row in zip((point.step for point in points), rows, strict=True):
        yield row
        if step and step.kind == "series_break":
            yield styled(f"  ==== series break: {step.cause}; above and below cannot be compared", "refused")
        elif step and step.kind == "suite_change":
            moved = f"{number(metric, step.before)} to {number(metric, step.after)}"
            yield styled(
                f"  ---- suite changed: {step.cause}; {moved} on {count(step.n or 0, 'shared case')}", "review"
            )
    yield ""


def _history_view(history: MetricHistory) -> Iterator[str]:
    for series in history.series:
        yield from _series_view(history, series)
    if not history.series:
        yield from (f"No commit along {history.revision} has a run with a known {history.metric}.", "")
    yield styled("Thresholds", "bold")
    for change in reversed(history.thresholds):
        effect = styled(change.effect, _EFFECT_STYLES.get(change.effect, "dim"))
        stale = "" if change.rationale_changed or not change.rationale else " (not updated)"
        yield f"  {change.commit[:8]}  {change.date[:10]}  {effect}  {change.message}"
        yield f"    by {', '.join(change.authors)}: {change.subject}"
        yield f"    rationale{stale}: {' '.join(change.rationale.split()) or 'none given'}"
    if not history.thresholds:
        yield f"  no policy has ever named {history.metric}"
    for note in history.notes:
        yield from ("", f"note: {note}")


@command(EVERY_DAY, lambda result: _runs_view(result) if isinstance(result, RunList) else _history_view(result))
def log(
    revision: Annotated[
        str | None, o.argument("Only the runs of this revision's inputs; with --metric, the branch to follow.")
    ] = None,
    metric: Annotated[str | None, o.option("NAME", "Follow this metric and its thresholds along the branch.")] = None,
    suite: o.Suite = None,
    limit: Annotated[int | None, o.option("N", _LIMIT, min=1, unset=f"{_SCREENFUL}, or all with --json")] = None,
    everything: o.Everything = False,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> RunList | MetricHistory:
    """List recorded runs, or one metric's history, newest first.

    Example: evreg log main --metric grounded
    """
    session = Session(fetch=not offline)
    if metric:
        return walk(session, revision or "HEAD", suite, limit or (None if everything else MOST_COMMITS)).history(metric)
    limit = limit or (None if everything or as_json else _SCREENFUL)
    commit, overrides = None, Overrides(session)
    if revision:
        side = open_side(session, revision)
        commit = side.commit
        found = (run for key in side.suite_keys(holdout=True) if suite in (None, key[0]) for run in side.records(key))
        runs = sorted(found, key=lambda run: -run.position)
    else:
        runs = list(islice(newest_runs(session, suite, limit or _BATCH), limit))
    return RunList(runs=[overrides.summary(run, commit) for run in runs[:limit]])
