"""Look for change under a still repository: in a scheduled re-run, or in live traffic."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from evreg.errors import UsageError
from evreg.features.drift import reruns as drift_reruns
from evreg.features.drift import traffic_findings as drift_traffic
from evreg.features.drift.findings import Examination, decide
from evreg.features.drift.result import DriftedSuite, DriftResult
from evreg.gating import selection
from evreg.gating.trial import Trial
from evreg.hashing import short
from evreg.models.facts import Absent, Facts, Measured, SuiteFacts
from evreg.models.records import Run, Stored
from evreg.models.suite import suite_label
from evreg.models.verdict import Reason
from evreg.workflows.gate_input import Docket, open_docket
from evreg.workflows.session import WORKSPACE, Folder, Session


def _open(session: Session, revision: str, stage: str, suites: Collection[str], hashes: Collection[str]) -> Docket:
    if revision == WORKSPACE:
        raise UsageError("uncommitted work has no earlier runs", fix="To compare it, run: evreg gate workspace HEAD")
    return open_docket(session, revision, revision, stage, suites, hashes)


def _refused(suite: SuiteFacts, why: Absent) -> Examination:
    label = suite_label(suite.name, suite.holdout)
    reason = Reason(code=why.code, level="refused", suite=label, message=f"{label}: {why.message}", command=why.command)
    return Examination(DriftedSuite(suite=suite.name, holdout=suite.holdout), reasons=[reason])


def _trial(facts: Facts, suite: SuiteFacts, run: Measured) -> Trial:
    return Trial(facts, replace(suite, candidate=run, other_runs=()), run)


def _unfinished_since(session: Session, newest: Stored[Run]) -> Stored[Run] | None:
    """A re-run that broke off must not leave yesterday's verdict standing."""
    run = newest.record
    # A local record has the position of the shared one that it follows.
    later = (
        other
        for other in session.ledger.find(Run, ("inputs", run.source_hash), local=True)
        if other.position >= newest.position and (other.record.label, other.record.purpose) == (run.label, "measure")
    )
    return next((other for other in later if other.record.status == "partial"), None)


def _examine_reruns(docket: Docket, facts: Facts, suite: SuiteFacts) -> Examination:
    side, key, counted = docket.candidate, (suite.name, suite.holdout), suite.candidate
    if not isinstance(counted, Measured):
        assert counted
        return _refused(suite, counted)
    chains = [
        chain
        for chain in selection.chains(docket.trusted(side.records(key), suite.name))
        if chain.first.record.model_hash == counted.run.model_hash
        and not (side.pinned and chain.first.position > side.pinned.position)
    ]
    newest, again = chains[-1].last, side.run_command(key, imported=bool(counted.run.imported))
    if not side.pinned and (unfinished := _unfinished_since(docket.session, newest)):
        message = f"the newest run, {short(unfinished.id)}, is partial: {unfinished.record.status_reason}"
        return _refused(suite, Absent("unusable_run", message, again))
    earlier = selection.healthy_in_order(chains[:-1], docket.health_limit(suite.name))
    if not earlier:
        message = f"{facts.candidate_name} has no earlier healthy run of the same inputs to compare the newest with"
        return _refused(suite, Absent("missing_run", message, again))
    *before, latest = map(side.measured, drift_reruns.window([*(chain.last for chain in earlier), newest]))
    return drift_reruns.Reruns(_trial(facts, suite, latest), before).examine()


def drift(
    revision: str = "HEAD",
    *,
    suites: Collection[str] = (),
    stage: str = "merge",
    model_hashes: Collection[str] = (),
    cwd: Folder = None,
    offline: bool = False,
) -> DriftResult:
    """Compare the newest run of a revision's inputs, or the run with this id, with the earlier ones."""
    docket = _open(Session(cwd, fetch=not offline), revision, stage, suites, model_hashes)
    facts = docket.facts()
    return decide(
        [_examine_reruns(docket, facts, suite) for suite in facts.suites],
        mode="rerun",
        paired=True,
        method=drift_reruns.METHOD,
        revision=facts.candidate_name,
        commit=facts.candidate_commit,
    )


def traffic_drift(
    log: Path,
    revision: str = "HEAD",
    *,
    suites: Collection[str] = (),
    checks: Collection[str] = (),
    fields: Mapping[str, str] | None = None,
    stage: str = "merge",
    model_hashes: Collection[str] = (),
    budget: float | None = None,
    cwd: Folder = None,
    offline: bool = False,
) -> DriftResult:
    """Score a log with the checks that need no answer key. Nothing of it is recorded or cached."""
    from evreg.features.drift.traffic import TrafficScorer

    docket = _open(Session(cwd, fetch=not offline), revision, stage, suites, model_hashes)
    facts = docket.facts()
    scorer = TrafficScorer(docket.candidate, log, fields or {}, checks, budget)
    chosen = [suite for suite in facts.suites if not suite.holdout]
    scorer.require_one_system([suite.name for suite in chosen])
    examinations = []
    for suite in chosen:
        if isinstance(suite.candidate, Measured):
            trial = _trial(facts, suite, suite.candidate)
            examinations.append(drift_traffic.examine_traffic(trial, scorer.score(suite.candidate)))
        elif suite.candidate:
            examinations.append(_refused(suite, suite.candidate))
    return decide(
        examinations,
        mode="traffic",
        paired=False,
        method=drift_traffic.METHOD,
        revision=facts.candidate_name,
        commit=facts.candidate_commit,
        records=scorer.records,
    )
