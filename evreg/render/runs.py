"""Runs in a terminal: just made, listed, or explained."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from evreg.hashing import short
from evreg.models.metrics import AMOUNTS
from evreg.models.records import Metric
from evreg.models.suite import suite_label
from evreg.models.summaries import RunDetail, RunList, RunSummary
from evreg.render.escape import printable, printable_lines
from evreg.render.text import at_most, interval, labelled, number, share, styled, table

_MOST_FAILURES = 20
_PURPOSES = {
    "retry": "retry",
    "rescore": "re-scored",
    "suite_from": "with another suite",
    "sample": "fresh sample",
    "shard": "shard",
}


def _status(run: RunSummary) -> str:
    marks = (
        run.status,
        _PURPOSES.get(run.purpose),
        run.imported and f"imported from {run.imported.tool}",
        run.overrides and "overridden",
    )
    return ", ".join(mark for mark in marks if mark)


def _heading(run: RunSummary) -> Iterator[str]:
    status = styled(printable(_status(run)), "pass" if run.status == "complete" else "review")
    verb = "reused run" if run.reused else "run"
    name = styled(printable(suite_label(run.suite, run.holdout)), "bold")
    yield f"{name}  {verb} {short(run.id)} at {run.commit[:8]}  {status}"
    yield from (f"  {printable(line)}" for line in (run.status_reason, *run.notes) if line)
    yield from (f"  override by {printable(line)}" for line in run.overrides)


def _metric_row(name: str, metric: Metric) -> list[str]:
    apart = ((metric.errors, "errored"), (metric.uncertain, "uncertain"), (metric.skipped, "skipped"))
    value = "unknown" if metric.value is None else share(name, metric.value, metric.n)
    counts = ", ".join(f"{count} {word}" for count, word in apart if count and name != "error_rate")
    return [printable(name), value, interval(name, metric.interval), str(metric.n), counts]


def _metrics(metrics: Mapping[str, Metric], instruments: Mapping[str, object], *, unknown: bool) -> list[str]:
    names = sorted(metrics, key=lambda name: (name not in instruments, name in AMOUNTS, name != "pass_rate", name))
    rows = [_metric_row(name, metrics[name]) for name in names if unknown or metrics[name].value is not None]
    return table([["metric", "value", "95% interval", "cases", ""], *rows])


def _errors(run: RunSummary) -> int:
    """A shard that got no case has no metrics."""
    return run.metrics["error_rate"].errors if run.metrics else 0


def render_recorded(result: RunList) -> str:
    if not (result.runs or result.stopped):
        return "Nothing needs doing."
    blocks = []
    for run in result.runs:
        lines = [*_heading(run), *_metrics(run.metrics, run.instruments, unknown=False)]
        costs = [f"{name} ${cost:.4g}" for name, cost in (("system", run.cost), ("judges", run.judge_cost)) if cost]
        lines += [f"  cost: {', '.join(costs)}"] if costs else []
        lines += [] if run.metrics else ["  there are more shards than cases, so this one had nothing to run"]
        if _errors(run):
            lines.append(f"  see why cases errored: evreg show {short(run.id)}")
        blocks.append("\n".join(lines))
    return "\n\n".join([*blocks, *(["Finish it by running the same command with --resume."] if result.stopped else [])])


def render_log(result: RunList) -> str:
    def row(run: RunSummary) -> list[str]:
        rate, errors = run.metrics.get("pass_rate"), _errors(run)
        cells = [short(run.id), run.created[:16].replace("T", " "), run.commit[:8], suite_label(run.suite, run.holdout)]
        cells += [
            run.model.id,
            share("pass_rate", rate.value, rate.n) if rate else "",
            str(errors or ""),
            run.environment,
            _status(run),
        ]
        return list(map(printable, cells))

    header = ["run", "UTC", "commit", "suite", "model", "pass_rate", "errors", "where", "status"]
    return (
        "\n".join(table([header, *map(row, result.runs)], indent=""))
        or "No runs are recorded yet. Make one with: evreg run"
    )


def _field(name: str, value: Any) -> Iterator[str]:
    text = (
        value
        if isinstance(value, str)
        else json.dumps(value, ensure_ascii=False, indent=1 if len(str(value)) > 100 else None)
    )
    if "\n" in text:
        yield f"  {styled(printable(name), 'dim')}"
        yield from printable_lines(text, "    | ")
    else:
        yield f"  {styled(printable(name), 'dim')}  {printable(text)}"


def _sample(row: Mapping[str, Any], first: bool) -> Iterator[str]:
    yield ""
    yield styled(f"case {printable(row['id'])}" + (f", repeat {row['repeat'] + 1}" if row["repeat"] else ""), "bold")
    for name, value in row.get("case", {}).items() if first else ():
        yield from _field(name, value) if name != "id" else ()
    for name, value in (row.get("output") or {}).items():
        yield from _field("output" if name == "text" else name, value)
    for attempt, failure in enumerate((item.get("error") for item in row.get("attempts", ())), start=1):
        yield from _field(f"attempt {attempt}", f"{failure['kind']}: {failure['message']}") if failure else ()
    if row.get("latency_ms") is not None:
        yield from _field("latency", f"{number('latency_p50', row['latency_ms'])} ms")
    checks = [
        [
            printable(name),
            check["score"] if isinstance(check["score"], str) else f"{check['score']:.4g}",
            printable(check.get("message", "")),
        ]
        for name, check in row["checks"].items()
    ]
    yield from table([["check", "score", ""], *checks])


def _provenance(run: RunSummary) -> Iterator[str]:
    served = f", served as {', '.join(run.served_models)}" if run.served_models else ""
    facts = {
        "id": run.id,
        "commit": run.commit,
        "suite": f"{short(run.suite_hash)}" + (f", version {run.suite_version}" if run.suite_version else ""),
        "model": f"{short(run.model_hash)}, {run.model.id or 'unnamed'}{served}",
        "made": f"{run.created[:19].replace('T', ' ')} UTC by {run.author} in {run.environment}, {run.duration_s:g} s",
        "from": run.parent and f"run {short(run.parent)}",
    }
    yield from labelled(facts.items())


def render_detail(detail: RunDetail, *, everything: bool = False) -> str:
    run = detail.run
    lines = [*_heading(run), *([f"  {printable(detail.evidence_note)}"] if detail.evidence_note else [])]
    if detail.samples:
        return "\n".join(
            [*lines, *(line for index, row in enumerate(detail.samples) for line in _sample(row, index == 0))]
        )
    most = None if everything else _MOST_FAILURES
    lines += [*_provenance(run), "", *_metrics(run.metrics, run.instruments, unknown=True)]
    if detail.slices:
        names = ["pass_rate", *(run.instruments if everything and len(run.instruments) > 1 else ())]
        rows = [
            [
                printable(label),
                *(share(name, metrics[name].value, metrics[name].n) if name in metrics else "" for name in names),
            ]
            for label, metrics in detail.slices.items()
        ]
        lines += ["", *at_most(table([["slice", *map(printable, names)], *rows]), most, " (--all shows them)")]
    if detail.failed:
        rows = [
            [printable(case.id), printable(check), printable(why)]
            for case in detail.failed
            for check, why in case.checks.items()
        ]
        lines += ["", *at_most(table([["failed case", "check", "why"], *rows]), most, " (--all shows them)")]
        lines += ["", f"See one in full: evreg show {short(run.id)} --case ID"]
    return "\n".join(lines)
