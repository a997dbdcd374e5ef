"""Explain one run, down to a single case."""

import re
from collections.abc import Iterator
from typing import Any

from evreg.errors import EvidenceMissing, UsageError, suggest
from evreg.ledger.contents import read_results, read_suite
from evreg.models.base import Result
from evreg.models.outcomes import Results, Score
from evreg.models.records import Approval, Metric
from evreg.models.suite import Suite
from evreg.models.summaries import RunSummary
from evreg.models.trail import ApprovalTrail
from evreg.stats.classes import confusion_matrix
from evreg.stats.columns import clears, column
from evreg.stats.summary import reported_slices, summarise_column
from evreg.workflows.overrides import Overrides
from evreg.workflows.session import Session
from evreg.workflows.sides import find_run, open_side, run_named
from evreg.workflows.trail import approval_trail

HELD_OUT = "Held-out cases show scores only; --reveal shows their text."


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


def _fails(suite: Suite, check: str, score: Score) -> bool:
    return isinstance(score, str) or not clears(score, suite.instruments[check].pass_at)


def _failed_cases(suite: Suite, results: Results, rows: Iterator[Any]) -> list[FailedCase]:
    failed: dict[str, dict[str, str]] = {}
    for case, samples in results.items():
        for check, score in (item for sample in samples for item in sample.scores.items()):
            if _fails(suite, check, score):
                failed.setdefault(case, {})[check] = str(score) if isinstance(score, str) else f"scored {score:g}"
    for row in rows if failed else ():
        if row["error"]:
            failed[row["id"]] = {row["error"]["kind"]: row["error"]["message"]}
            continue
        for check, outcome in row["checks"].items():
            if "message" in outcome and check in failed.get(row["id"], ()) and _fails(suite, check, outcome["score"]):
                failed[row["id"]][check] = outcome["message"]
    cases = [FailedCase(id=case, group=suite.cases[case].group, checks=checks) for case, checks in failed.items()]
    return sorted(cases, key=lambda case: (case.group != "safety", case.id))


def slice_metrics(suite: Suite, results: Results) -> dict[str, dict[str, Metric]]:
    columns = {name: column(name, results, suite.pass_marks) for name in (*suite.instruments, "pass_rate")}
    return {
        label: {
            name: summarise_column(name, chosen, suite)
            for name, cells in columns.items()
            if (chosen := {case: cells[case] for case in ids if case in cells})
        }
        for label, ids in reported_slices(suite).items()
    }


def show(
    name: str,
    *,
    suite: str | None = None,
    case: str | None = None,
    holdout: bool = False,
    reveal: bool = False,
    offline: bool = False,
) -> RunDetail | ApprovalTrail:
    """`name` is a revision, or the id of a run or of an approval."""
    session = Session(fetch=not offline)
    if re.fullmatch("[0-9a-f]{6,64}", name) and not session.history.local(name) and not find_run(session, name):
        if approval := session.ledger.by_prefix(Approval, name):
            return approval_trail(session, approval)
    stored = run_named(session, name, suite, holdout, case)
    manifest = read_suite(session.ledger, stored)
    results = read_results(session.ledger, stored, manifest)
    if case is not None and case not in results:
        raise UsageError(
            f"this run has no case '{case}'",
            fix=suggest(case, list(results)[:1000]) if len(results) < 50 else "`evreg show RUN` lists the failed ones.",
        )
    rows: Iterator[Any] = iter(())
    note = HELD_OUT if manifest.holdout and not reveal else ""
    try:
        rows = rows if note else session.evidence.rows(stored)
    except EvidenceMissing as missing:
        note = f"Scores only: {missing.what}."
    summary = Overrides(session).summary(stored, open_side(session, name).commit, later=True)
    if case is None:
        return RunDetail(
            run=summary,
            slices=slice_metrics(manifest, results),
            confusion={check: matrix for check in manifest.instruments if (matrix := confusion_matrix(check, results))},
            failed=_failed_cases(manifest, results, rows),
            evidence_note=note,
        )
    scores_only = [
        {"id": case, "repeat": repeat, "checks": {check: {"score": score} for check, score in sample.scores.items()}}
        for repeat, sample in enumerate(results[case])
    ]
    return RunDetail(run=summary, samples=[row for row in rows if row["id"] == case] or scores_only, evidence_note=note)
