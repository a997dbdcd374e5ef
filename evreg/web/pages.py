"""The pages that are both static reports and part of the viewer: a run, a comparison and a history."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import Any

from evreg.errors import UsageError
from evreg.features.audit.cards.view import signed_by
from evreg.features.audit.cards.wording import model_name, reading, span
from evreg.features.history.log import newest_runs
from evreg.features.history.series import walk
from evreg.gating.edits.classify import classify
from evreg.hashing import short
from evreg.models.changes import Change
from evreg.models.metrics import AMOUNTS
from evreg.models.records import Run, Stored
from evreg.models.sharing import RecordedVerdict
from evreg.models.verdict import GateResult, SuiteResult, rank
from evreg.render.html import render_page
from evreg.render.verdict import rule_name
from evreg.web import charts, matrices, tables
from evreg.web.cases import case_filter, case_table
from evreg.web.views import RunView, SuiteView
from evreg.workflows.gate import gate_in
from evreg.workflows.outputs import runs_of
from evreg.workflows.session import WORKSPACE, Session
from evreg.workflows.sides import Side, find_run, open_side
from evreg.workflows.trail import Trails, calibrations_for

_RECENT_RUNS = 200
_MOST_PEERS = 7
_HELPERS: dict[str, Any] = {
    "reading": reading,
    "span": span,
    "model_name": model_name,
    "signed_by": signed_by,
    "rule_name": rule_name,
    "case_filter": case_filter,
    "tables": tables,
    "charts": charts,
    "AMOUNTS": AMOUNTS,
}


@dataclass(frozen=True)
class Page:
    template: str
    values: dict[str, Any]
    runs: Sequence[Stored[Run]] = ()
    notes: Sequence[str] = ()
    views: Sequence[SuiteView] = ()

    def with_values(self, **more: Any) -> "Page":
        return replace(self, values=self.values | more)

    def render(self, token: str = "") -> str:
        values = _HELPERS | {"notes": self.notes, "editing": None} | self.values
        return render_page("evreg.web", f"{self.template}.html.j2", token=token, **values)


def latest_work(session: Session, suite: str | None = None) -> tuple[str, str | None]:
    """Uncommitted work if it has a draft, else HEAD; and the default branch, if that differs and has a run."""
    try:
        drafted = any(stored.record.status == "draft" for stored in runs_of(session, WORKSPACE, suite)[0])
    except UsageError:
        drafted = False
    candidate, branch = WORKSPACE if drafted else "HEAD", session.history.default_branch()
    try:
        differs = drafted or session.history.resolve(branch) != session.history.head()
        runs_of(session, branch, suite)
    except UsageError:
        return candidate, None
    return candidate, branch if differs else None


def _peers(run: Run, others: Iterable[Stored[Run]]) -> list[Stored[Run]]:
    """Other models on exactly this suite, each by its first run so that none is flattered."""
    first: dict[str, Stored[Run]] = {}
    for stored in sorted(others, key=lambda stored: stored.position):
        other = stored.record
        same = (other.root, other.label, other.suite_hash, other.served_judges)
        if same == (run.root, run.label, run.suite_hash, run.served_judges) and other.model_hash != run.model_hash:
            if (other.status, other.purpose) == ("complete", "measure") and run.status != "partial":
                first.setdefault(other.model_hash, stored)
    return list(first.values())[-_MOST_PEERS:]


def _suite_view(side: Side, stored: Stored[Run], reveal: bool, **more: Any) -> SuiteView:
    calibrations = {check: found.record for check, found in calibrations_for(side, stored.record).items()}
    return SuiteView(RunView(side.session, side.measured(stored), reveal), calibrations=calibrations, **more)


def _section(side: Side, view: SuiteView, verdict: GateResult | None = None) -> dict[str, Any]:
    run, cases = view.candidate.stored.record, case_table(view)
    rules = [rule for rule in verdict.rules if rule.suite == run.label] if verdict else []
    if view.baseline:
        trade_offs = charts.trade_offs_between_sides(view.movements, view.baseline.stored, view.candidate.stored)
    else:
        trade_offs = charts.trade_offs_between_runs([view.candidate.stored, *view.peers])
    return {
        "view": view,
        "run": run,
        "rules": sorted(rules, key=lambda rule: -rank(rule.verdict)),
        "metrics": list(tables.metric_tables(view)),
        "slices": list(tables.slice_tables(view)),
        "trade_offs": list(trade_offs),
        "matrices": [*matrices.flips(view), *cases.answers.matrices(), *matrices.of_checks(view)],
        "cases": cases,
        "trails": [Trails(side.session).of(shown.stored, side.commit) for shown in view.sides],
    }


def run_page(session: Session, name: str, suite: str | None = None, reveal: bool = False) -> Page:
    runs, notes = runs_of(session, name, suite)
    recent = list(islice(newest_runs(session), _RECENT_RUNS))
    side = open_side(session, name)
    views = [_suite_view(side, stored, reveal, peers=_peers(stored.record, recent)) for stored in runs]
    # Commits with the same inputs share a run, so a verdict on the run may be about another commit.
    about_runs = session.ledger.find(RecordedVerdict, *(("about", stored.id) for stored in runs))
    values = {
        "name": name,
        "title": f"run {short(name)}" if side.pinned else name,
        "commit": side.commit,
        "verdict": next((item.record for item in reversed(about_runs) if item.record.commit == side.commit), None),
        "sections": [_section(side, view) for view in views],
    }
    return Page("run", values, runs, notes, views)


def _shown_run(side: Side, result: SuiteResult, chosen: str | None, any_pinned: bool) -> Stored[Run] | None:
    """The one that the gate chose. Where a run was named by its id, each side's is shown even if it chose none."""
    key = (result.suite, result.holdout)
    if chosen:
        return find_run(side.session, chosen)
    if side.pinned:
        return side.pinned if side.suite_keys() == [key] else None
    with suppress(UsageError):
        return side.counted(key) if any_pinned else None
    return None


def comparison_page(
    session: Session,
    candidate: str,
    baseline: str,
    suite: str | None = None,
    reveal: bool = False,
    stage: str = "merge",
    model_hashes: Collection[str] = (),
) -> Page:
    verdict = gate_in(session, candidate, baseline, stage, [suite] if suite else [], model_hashes)
    ours, theirs, views = open_side(session, candidate), open_side(session, baseline), []
    pinned = bool(ours.pinned or theirs.pinned)
    for result in verdict.suites:
        if new := _shown_run(ours, result, result.candidate_run, pinned):
            old = _shown_run(theirs, result, result.baseline_run, pinned)
            judged = result if result.candidate_run and (result.baseline_run or not old) else None
            before = old and RunView(session, theirs.measured(old), reveal)
            views.append(_suite_view(ours, new, reveal, baseline=before, result=judged))
    values = {"gate": verdict, "sections": [_section(ours, view, verdict) for view in views]}
    return Page("comparison", values, [side.stored for view in views for side in view.sides], views=views)


def history_page(session: Session, revision: str, metrics: Sequence[str], suite: str | None, limit: int | None) -> Page:
    found = walk(session, revision, suite, limit)
    if not found.runs:
        raise UsageError(f"no commit along {revision} has a run", fix="Record one with: evreg run")
    runs = [stored.record for stored in found.runs]
    checks = sorted({check for run in runs for check in run.instruments})
    known = {name for run in runs for name, metric in run.metrics.items() if metric.value is not None}
    every = [*checks, *(["pass_rate"] if len(checks) > 1 else []), *(name for name in AMOUNTS if name in known)]
    histories = list(map(found.history, dict.fromkeys(metrics or every)))
    latest = [placed[-1][1] for placed in found.placed.values()]
    values = {
        "revision": revision,
        "suite": suite,
        "limit": limit,
        "histories": histories,
        "models": [[stored, *_peers(stored.record, found.runs)] for stored in latest],
    }
    shown = {run.id for history in histories for run in history.runs}
    return Page("history", values, [stored for stored in found.runs if stored.id in shown], found.notes)


def changes_between(session: Session, old: str, new: str) -> list[Change]:
    return classify(session.load_project(old).definitions, session.load_project(new).definitions)


def with_link_targets(session: Session, history: Page) -> Page:
    """A history in a file has no other page to link to, so it carries its runs and the changes between them."""
    changed = {
        (old.commit, new.commit)
        for item in history.values["histories"]
        for series in item.series
        for old, new in pairwise(series.points)
        if new.step.kind != "same_suite"
    }
    changes = {(old, new): changes_between(session, old, new) for old, new in sorted(changed)}
    return history.with_values(runs=history.runs, changes=changes)
