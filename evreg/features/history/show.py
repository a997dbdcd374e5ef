"""`evreg show`: explain one run, down to a single case."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any

from evreg.console import options as o
from evreg.console.commands import EVERY_DAY, command
from evreg.errors import UsageError, suggest
from evreg.hashing import canonical, short
from evreg.ledger.contents import decode_results, decode_suite, read_measured
from evreg.models.base import Result
from evreg.models.facts import Measured
from evreg.models.outcomes import Evidence
from evreg.models.records import Approval, Metric, Run, Stored
from evreg.models.summaries import RunSummary
from evreg.models.trail import ApprovalTrail
from evreg.render.runs import describe_calls, heading, metric_table
from evreg.render.text import labelled, number, readable, share, styled, table
from evreg.stats.classes import confusion_matrix
from evreg.stats.columns import Columns, clears
from evreg.stats.summary import reported_slices, summarise_column
from evreg.workflows.outputs import why_scores_only
from evreg.workflows.overrides import Overrides
from evreg.workflows.session import Session
from evreg.workflows.sides import find_run, open_side, run_named
from evreg.workflows.trail import approval_trail

_MOST_ROWS = 20
_MOST_CLASSES = 12


class FailedCase(Result):
    id: str
    group: str
    checks: dict[str, str]  # name -> why, or just the score where evidence is not at hand


class RunDetail(Result):
    run: RunSummary
    slices: dict[str, dict[str, Metric]] = {}
    # For each `label` check: how many outputs gave each class, by the class that was expected.
    confusion: dict[str, dict[str, dict[str, int]]] = {}
    failed: list[FailedCase] = []
    samples: list[dict[str, Any]] = []
    evidence_note: str = ""


def id_field(case: str) -> bytes:
    """Searching a run's bytes for this spares parsing every other case."""
    return b'"id":' + canonical(case)


def read_case(session: Session, stored: Stored[Run], case: str) -> Measured:
    """A run as if it had only this case, or none."""

    def lines(digests: Sequence[str]) -> Iterator[bytes]:
        every = (line for chunk in session.ledger.objects(digests) for line in chunk.splitlines())
        return (line for line in every if wanted in line and json.loads(line)["id"] == case)

    run, wanted = stored.record, id_field(case)
    suite = decode_suite(stored, lines(run.manifest))
    return Measured(stored.id, run, suite, decode_results(stored, suite, lines(run.results)))


def _failed_cases(run: Measured, rows: Iterable[Evidence]) -> list[FailedCase]:
    failed: dict[str, dict[str, str]] = {}
    marks = run.suite.pass_marks
    for case, samples in run.results.items():
        for check, score in (item for sample in samples for item in sample.scores.items()):
            if not clears(score, marks[check]):
                failed.setdefault(case, {})[check] = str(score) if isinstance(score, str) else f"scored {score:g}"
    for row in rows if failed else ():
        if row["error"]:
            failed[row["id"]] = {row["error"]["kind"]: row["error"]["message"]}
            continue
        for check, outcome in row["checks"].items():
            if "message" in outcome and check in failed.get(row["id"], ()):
                if isinstance(outcome["score"], str) or not clears(outcome["score"], marks[check]):
                    failed[row["id"]][check] = outcome["message"]
    cases = [FailedCase(id=case, group=run.suite.cases[case].group, checks=checks) for case, checks in failed.items()]
    return sorted(cases, key=lambda case: (case.group != "safety", case.id))


def _slice_metrics(run: Measured) -> dict[str, dict[str, Metric]]:
    suite, columns = run.suite, Columns(run.results)
    metrics = {name: columns.of(name, suite.pass_marks) for name in (*suite.instruments, "pass_rate")}
    return {
        label: {
            name: summarise_column(name, chosen, suite)
            for name, cells in metrics.items()
            if (chosen := {case: cells[case] for case in ids if case in cells})
        }
        for label, ids in reported_slices(suite).items()
    }


def _field(name: str, value: Any) -> Iterator[str]:
    if "\n" in (value := readable(value)):
        yield f"  {styled(name, 'dim')}"
        yield from (f"    | {line}" for line in re.split("\r?\n", value))
    else:
        yield f"  {styled(name, 'dim')}  {value}"


def _sample_view(row: Mapping[str, Any], first: bool) -> Iterator[str]:
    fields = [item for item in row.get("case", {}).items() if first and item[0] != "id"]
    fields += [("output" if name == "text" else name, value) for name, value in (row.get("output") or {}).items()]
    for attempt, failure in enumerate((item.get("error") for item in row.get("attempts", ())), start=1):
        fields += [(f"attempt {attempt}", f"{failure['kind']}: {failure['message']}")] if failure else []
    if row.get("latency_ms") is not None:
        fields.append(("latency", f"{number('latency_p50', row['latency_ms'])} ms"))
    if sources := sorted({short(call["source"]) for call in row.get("calls", ()) if "source" in call}):
        fields.append(("replies", f"reused from run {', '.join(sources)}"))
    if original := row.get("replays"):
        fields.append(("repeats", f"the sample of run {short(original[0])}"))
    yield ""
    yield styled(f"case {row['id']}" + (f", repeat {row['repeat'] + 1}" if row["repeat"] else ""), "bold")
    for name, value in fields:
        yield from _field(name, value)
    checks = (
        [name, score if isinstance(score := check["score"], str) else f"{score:.4g}", check.get("message", "")]
        for name, check in row["checks"].items()
    )
    yield from table([["check", "score", ""], *checks])


def _provenance(run: RunSummary) -> list[str]:
    served = f", served as {', '.join(run.served_models)}" if run.served_models else ""
    facts = {
        "id": run.id,
        "commit": run.commit,
        "suite": short(run.suite_hash) + (f", version {run.suite_version}" if run.suite_version else ""),
        "model": f"{short(run.model_hash)}, {run.model.id or 'unnamed'}{served}",
        "made": f"{run.created[:19].replace('T', ' ')} UTC by {run.author} in {run.environment}, {run.duration_s:g} s",
        "from": run.parent and f"run {short(run.parent)}",
        "calls": run.calls and describe_calls(run.calls, run.spent),
        "reuses": ", ".join(f"run {short(source)}" for source in run.reused_from),
    }
    return labelled(facts.items())


def _approval_view(item: ApprovalTrail) -> list[str]:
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


def _screenful(header: list[str], rows: Sequence[Sequence[object]], everything: bool) -> list[str]:
    if everything or len(rows) <= _MOST_ROWS:
        return ["", *table([header, *rows])]
    more = f"  … and {len(rows) - _MOST_ROWS:,} more (--all shows them)"
    return ["", *table([header, *rows[:_MOST_ROWS]]), more]


def _run_view(detail: RunDetail, everything: bool) -> Iterator[str]:
    run = detail.run
    yield from (*_provenance(run), "", *metric_table(run.metrics, run.instruments, unknown=True))
    for check, matrix in detail.confusion.items():
        if len(matrix) > _MOST_CLASSES and not everything:
            yield from ("", f"  {check} has {len(matrix)} classes (--all shows its confusion matrix)")
        else:
            header = [f"{check}: expected \\ given", *next(iter(matrix.values()))]
            yield from _screenful(header, [[name, *counts.values()] for name, counts in matrix.items()], everything)
    if detail.slices:
        names = ["pass_rate", *(run.instruments if everything and len(run.instruments) > 1 else ())]
        rows = [
            [label, *(share(name, metrics[name].value, metrics[name].n) if name in metrics else "" for name in names)]
            for label, metrics in detail.slices.items()
        ]
        yield from _screenful(["slice", *names], rows, everything)
    if detail.failed:
        rows = [[case.id, check, why] for case in detail.failed for check, why in case.checks.items()]
        yield from _screenful(["failed case", "check", "why"], rows, everything)
        yield from ("", f"See one in full: evreg show {short(run.id)} --case ID")


def _view(detail: RunDetail | ApprovalTrail, everything: bool) -> Iterator[str]:
    if isinstance(detail, ApprovalTrail):
        yield from _approval_view(detail)
        return
    yield from heading(detail.run)
    if detail.evidence_note:
        yield f"  {detail.evidence_note}"
    for index, row in enumerate(detail.samples):
        yield from _sample_view(row, first=index == 0)
    if not detail.samples:
        yield from _run_view(detail, everything)


@command(EVERY_DAY, _view)
def show(
    run: Annotated[str, o.argument("A revision, for the run that counts, or the id of a run or an approval.")] = "HEAD",
    case: Annotated[str | None, o.option("ID", "This case's input, output and checks.")] = None,
    suite: o.Suite = None,
    holdout: o.Holdout = False,
    reveal: o.Reveal = False,
    offline: o.Offline = False,
) -> RunDetail | ApprovalTrail:
    """Explain a run: its origin, metrics, slices and failed cases.

    Example: evreg show main --suite support --case refund-window
    """
    session = Session(fetch=not offline)
    if re.fullmatch("[0-9a-f]{6,64}", run) and not session.history.local(run) and not find_run(session, run):
        if approval := session.ledger.by_prefix(Approval, run):
            return approval_trail(session, approval)
    stored, side = run_named(session, run, suite, holdout, case), open_side(session, run)
    summary = Overrides(session).summary(stored, side.commit, later=True)
    withheld, wanted = why_scores_only(session, stored, reveal), b'"message":' if case is None else id_field(case)
    rows = () if withheld else session.evidence.rows(stored, containing=wanted)
    note = f"Scores only: {withheld}." if withheld else ""
    if case is None:
        # A revision's cases were read to find its run. Those of a run that is named by its id are in the ledger.
        whole = read_measured(session.ledger, stored) if side.pinned else side.measured(stored)
        matrices = {check: confusion_matrix(check, whole.results) for check in whole.suite.instruments}
        return RunDetail(
            run=summary,
            slices=_slice_metrics(whole),
            confusion={check: matrix for check, matrix in matrices.items() if matrix},
            failed=_failed_cases(whole, rows),
            evidence_note=note,
        )
    if not (samples := read_case(session, stored, case).results.get(case)):
        known = read_measured(session.ledger, stored).results
        fix = suggest(case, known) if len(known) < 50 else "`evreg show RUN` lists the failed ones."
        raise UsageError(f"this run has no case '{case}'", fix=fix)
    scores_only = [
        {"id": case, "repeat": repeat, "checks": {check: {"score": score} for check, score in sample.scores.items()}}
        for repeat, sample in enumerate(samples)
    ]
    return RunDetail(run=summary, samples=[row for row in rows if row["id"] == case] or scores_only, evidence_note=note)
