"""Gathers a run, a comparison or a history for the HTML report."""

from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from pathlib import Path

from evreg.errors import UsageError
from evreg.features.history.series import MOST_COMMITS, walk
from evreg.hashing import short
from evreg.models.exports import Written
from evreg.models.judging import Calibration
from evreg.models.metrics import AMOUNTS
from evreg.models.records import Run, Stored
from evreg.models.verdict import SuiteResult
from evreg.web.content import Page, Shown, SuiteView
from evreg.web.render import render_page
from evreg.workflows.gate import rule_on
from evreg.workflows.gate_input import open_docket
from evreg.workflows.outputs import default_path, runs_of, shown_path, why_scores_only, writing
from evreg.workflows.session import WORKSPACE, Folder, Session
from evreg.workflows.sides import Side, find_run, open_side
from evreg.workflows.trail import calibrations_for, from_ledger, trail_of

_RECENT_RUNS = 200
_MOST_PEERS = 7


def _shown(session: Session, filed: Stored[Run], reveal: bool) -> Shown:
    withheld = why_scores_only(session, filed, reveal)
    evidence = () if withheld else session.evidence.rows(filed)
    return Shown(from_ledger(session, filed), trail_of(session, filed), evidence, withheld)


def _peers(run: Run, others: Iterable[Stored[Run]]) -> list[Stored[Run]]:
    """Other models on exactly this suite, each by its first run so that none is flattered."""
    first: dict[str, Stored[Run]] = {}
    for filed in sorted(others, key=lambda filed: filed.position):
        other = filed.record
        same = (other.root, other.label, other.suite_hash, other.served_judges)
        if same == (run.root, run.label, run.suite_hash, run.served_judges) and other.model_hash != run.model_hash:
            if (other.status, other.purpose) == ("complete", "measure") and run.status != "partial":
                first.setdefault(other.model_hash, filed)
    return list(first.values())[-_MOST_PEERS:]


def _calibrations(side: Side, run: Run) -> dict[str, Calibration]:
    return {check: filed.record for check, filed in calibrations_for(side, run).items()}


def _run_page(session: Session, name: str, suite: str | None, reveal: bool) -> Page:
    runs, notes = runs_of(session, name, suite)
    recent = session.ledger.load(Run, list(islice(session.ledger.newest_first("run"), _RECENT_RUNS)))
    side = open_side(session, name)
    views = [
        SuiteView(_shown(session, filed, reveal), _calibrations(side, filed.record), _peers(filed.record, recent))
        for filed in runs
    ]
    return Page(f"run {short(name)}" if runs[0].id.startswith(name) else name, suites=views, notes=notes)


def _compared(side: Side, result: SuiteResult, reveal: bool) -> SuiteView:
    session = side.session
    ours, theirs = (find_run(session, name) if name else None for name in (result.candidate_run, result.baseline_run))
    assert ours
    baseline = _shown(session, theirs, reveal) if theirs else None
    return SuiteView(_shown(session, ours, reveal), _calibrations(side, ours.record), (), baseline, result)


def _history_page(session: Session, name: str, metrics: Sequence[str], suite: str | None, limit: int | None) -> Page:
    found = walk(session, name, suite, limit)
    if not found.runs:
        raise UsageError(f"no commit along {name} has a run", fix="Record one with: evreg run")
    if not metrics:
        runs = [filed.record for filed in found.runs]
        checks = sorted({check for run in runs for check in run.instruments})
        known = {name for run in runs for name, metric in run.metrics.items() if metric.value is not None}
        metrics = [*checks, *(["pass_rate"] if len(checks) > 1 else []), *(name for name in AMOUNTS if name in known)]
    latest = [placed[-1][1] for placed in found.placed.values()]
    return Page(
        name,
        histories=list(map(found.history, dict.fromkeys(metrics))),
        models=[[filed, *_peers(filed.record, found.runs)] for filed in latest],
        notes=found.notes,
    )


def _obvious_sides(session: Session, suite: str | None) -> tuple[str, str | None]:
    """What was last worked on: uncommitted work if it has a draft, else HEAD; against the default branch if apart."""
    try:
        drafted = any(filed.record.status == "draft" for filed in runs_of(session, WORKSPACE, suite)[0])
    except UsageError:
        drafted = False
    candidate, branch = WORKSPACE if drafted else "HEAD", session.history.default_branch()
    try:
        apart = drafted or session.history.resolve(branch) != session.history.head()
        runs_of(session, branch, suite)
    except UsageError:
        return candidate, None
    return candidate, branch if apart else None


def report(
    candidate: str | None = None,
    baseline: str | None = None,
    *,
    history: bool = False,
    metrics: Sequence[str] = (),
    limit: int | None = MOST_COMMITS,
    output: Path | None = None,
    suite: str | None = None,
    stage: str = "merge",
    model_hashes: Collection[str] = (),
    reveal: bool = False,
    cwd: Folder = None,
    offline: bool = False,
) -> Written:
    """One side gives its runs, two give the gate's comparison, and `history` or `metrics` follow a branch."""
    session = Session(cwd, fetch=not offline)
    if history or metrics:
        if baseline:
            raise UsageError("a history follows one branch", fix=f"Try: evreg report {candidate} --history")
        page = _history_page(session, candidate or "HEAD", metrics, suite, limit)
    else:
        candidate, baseline = (candidate, baseline) if candidate else _obvious_sides(session, suite)
        if baseline:
            gate = rule_on(open_docket(session, candidate, baseline, stage, [suite] if suite else (), model_hashes))
            side = open_side(session, candidate)
            views = [_compared(side, result, reveal) for result in gate.suites if result.candidate_run]
            page = Page(f"{gate.candidate} against {gate.baseline}", gate=gate, suites=views)
        else:
            page = _run_page(session, candidate, suite, reveal)
    html = render_page(page).encode()
    path = session.cwd / output if output else default_path(session, "report.html")
    with writing(session, path) as staged:
        staged.write_bytes(html)
    shown = [side for view in page.suites for side in view.sides]
    runs = [*(side.measured.id for side in shown), *(run.id for item in page.histories for run in item.runs)]
    withheld = (f"{side.measured.run.label} has scores only: {side.withheld}" for side in shown if side.withheld)
    notes = list(dict.fromkeys([*page.notes, *withheld]))
    return Written(path=shown_path(session, path), format="html", runs=list(dict.fromkeys(runs)), notes=notes)
