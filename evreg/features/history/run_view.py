"""Runs in a terminal: listed, or explained down to one case."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from evreg.features.history.show import RunDetail
from evreg.hashing import short
from evreg.models.suite import suite_label
from evreg.models.summaries import RunList, RunSummary
from evreg.models.trail import ApprovalTrail
from evreg.render.escape import printable, printable_lines
from evreg.render.runs import describe_calls, error_count, heading, metric_table, status_of
from evreg.render.text import at_most, labelled, number, share, styled, table

_MOST_FAILURES = 20
_MOST_CLASSES = 12


def render_log(result: RunList) -> str:
    def row(run: RunSummary) -> list[str]:
        rate, errors = run.metrics.get("pass_rate"), error_count(run)
        cells = [short(run.id), run.created[:16].replace("T", " "), run.commit[:8], suite_label(run.suite, run.holdout)]
        cells += [
            run.model.id,
            share("pass_rate", rate.value, rate.n) if rate else "",
            str(errors or ""),
            run.environment,
            status_of(run),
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
    if sources := sorted({short(call["source"]) for call in row.get("calls", ()) if "source" in call}):
        yield from _field("replies", f"reused from run {', '.join(sources)}")
    if original := row.get("replays"):
        yield from _field("repeats", f"the sample of run {short(original[0])}")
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
        "calls": run.calls and describe_calls(run.calls, run.spent),
        "reuses": ", ".join(f"run {short(source)}" for source in run.reused_from),
    }
    yield from labelled(facts.items())


def _confusion(check: str, matrix: Mapping[str, Mapping[str, int]], everything: bool) -> list[str]:
    if len(matrix) > _MOST_CLASSES and not everything:
        return [f"  {printable(check)} has {len(matrix)} classes (--all shows its confusion matrix)"]
    header = [f"{check}: expected \\ given", *next(iter(matrix.values()))]
    rows = [[name, *map(str, counts.values())] for name, counts in matrix.items()]
    return table([list(map(printable, row)) for row in (header, *rows)])


def _approval(item: ApprovalTrail) -> list[str]:
    behalf = f", for {item.on_behalf_of}" if item.on_behalf_of else ""
    facts = [
        ("reason", item.reason),
        ("signed by", (", ".join(item.signers) or "a key that allowed_signers did not list at the time") + behalf),
        ("made", f"{item.created[:19].replace('T', ' ')} UTC"),
        ("commit", item.commit),
        ("against", item.baseline),
        ("runs", ", ".join(map(short, item.runs))),
        *(("saw", f"{reason.level}: {reason.code} {reason.subject}") for reason in item.seen),
    ]
    return [f"{styled('override' if item.override else 'approval', 'bold')} {item.id}", *labelled(facts)]


def render_detail(detail: RunDetail | ApprovalTrail, *, everything: bool = False) -> str:
    if isinstance(detail, ApprovalTrail):
        return "\n".join(_approval(detail))
    run = detail.run
    lines = [*heading(run), *([f"  {printable(detail.evidence_note)}"] if detail.evidence_note else [])]
    if detail.samples:
        return "\n".join(
            [*lines, *(line for index, row in enumerate(detail.samples) for line in _sample(row, index == 0))]
        )
    most = None if everything else _MOST_FAILURES
    lines += [*_provenance(run), "", *metric_table(run.metrics, run.instruments, unknown=True)]
    for check, matrix in detail.confusion.items():
        lines += ["", *_confusion(check, matrix, everything)]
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
