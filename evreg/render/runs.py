"""A run's status and metrics in a terminal."""

from collections.abc import Iterator, Mapping

from evreg.describe import count
from evreg.hashing import short
from evreg.models.metrics import AMOUNTS, check_of
from evreg.models.records import CallCounts, Metric
from evreg.models.suite import suite_label
from evreg.models.summaries import RunList, RunSummary
from evreg.render.estimate import dollars
from evreg.render.text import interval, share, styled, table, unscored

_PURPOSES = {
    "retry": "retry",
    "rescore": "re-scored",
    "suite_from": "with another suite",
    "sample": "fresh sample",
    "shard": "shard",
    "experiment": "experiment",
}


def status_of(run: RunSummary) -> str:
    marks = (
        run.status,
        _PURPOSES.get(run.purpose),
        run.imported and f"imported from {run.imported.tool}",
        run.overrides and "overridden",
    )
    return ", ".join(mark for mark in marks if mark)


def heading(run: RunSummary) -> Iterator[str]:
    status = styled(status_of(run), "pass" if run.status == "complete" else "review")
    verb = "reused run" if run.reused else "run"
    name = styled(suite_label(run.suite, run.holdout), "bold")
    yield f"{name}  {verb} {short(run.id)} at {run.commit[:8]}  {status}"
    yield from (f"  {line}" for line in (run.status_reason, *run.notes) if line)
    yield from (f"  override by {line}" for line in run.overrides)


def _metric_row(name: str, metric: Metric) -> list[str]:
    value = "unknown" if metric.value is None else share(name, metric.value, metric.n)
    counts = "" if name == "error_rate" else unscored(metric)
    return [name, value, interval(name, metric.interval), str(metric.n), counts]


def metric_table(metrics: Mapping[str, Metric], instruments: Mapping[str, object], *, unknown: bool) -> list[str]:
    names = sorted(
        metrics, key=lambda name: (check_of(name) not in instruments, name in AMOUNTS, name != "pass_rate", name)
    )
    rows = [_metric_row(name, metrics[name]) for name in names if unknown or metrics[name].value is not None]
    return table([["metric", "value", "95% interval", "cases", ""], *rows])


def error_count(run: RunSummary) -> int:
    """A shard that got no case has no metrics."""
    return run.metrics["error_rate"].errors if run.metrics else 0


def describe_calls(calls: CallCounts, spent: float | None) -> str:
    made = f"{count(calls.made, 'call')} made" + (f", {calls.reused:,} reused" if calls.reused else "")
    return made + (f", {dollars(spent)} spent" if spent is not None else "")


def render_recorded(result: RunList) -> Iterator[str]:
    for index, run in enumerate(result.runs):
        yield from [""] if index else []
        yield from (*heading(run), *metric_table(run.metrics, run.instruments, unknown=False))
        spenders = ("system", run.cost), ("judges", run.judge_cost)
        if costs := [f"{name} ${cost:.4g}" for name, cost in spenders if cost]:
            yield f"  cost: {', '.join(costs)}"
        if run.calls and run.calls != CallCounts() and not run.reused:
            yield f"  {describe_calls(run.calls, run.spent)}"
        if not run.metrics:
            yield "  there are more shards than cases, so this one had nothing to run"
        if error_count(run):
            yield f"  see why cases errored: evreg show {short(run.id)}"
    if result.stopped:
        yield from [""] if result.runs else []
        yield "Finish it by running the same command with --resume."
    elif not result.runs:
        yield "Nothing needs doing."
