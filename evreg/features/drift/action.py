"""Look for change under a still repository: in a scheduled re-run, or in live traffic."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from evreg.errors import UsageError
from evreg.features.drift import reruns, traffic_findings
from evreg.features.drift.findings import Examination, decide
from evreg.features.drift.result import DriftedSuite, DriftResult
from evreg.gating import selection
from evreg.gating.context import Evaluation, SuiteContext
from evreg.gating.decision import contexts_of
from evreg.gating.inputs import GateInput, SideRuns, SuiteInput
from evreg.gating.overview import shown_run
from evreg.hashing import short
from evreg.models.facts import Absent, Measured
from evreg.models.records import Run, Stored
from evreg.models.verdict import CANDIDATE, Reason
from evreg.workflows.gate_input import GateLoader
from evreg.workflows.gate_sides import GateSides, open_sides
from evreg.workflows.session import WORKSPACE, Session


def _open(session: Session, revision: str, stage: str, suites: Collection[str], hashes: Collection[str]) -> GateSides:
    if revision == WORKSPACE:
        raise UsageError("uncommitted work has no earlier runs", fix="To compare it, run: evreg gate workspace HEAD")
    return open_sides(session, revision, revision, stage, suites, hashes)


def _refused(suite: SuiteInput, why: Absent) -> Examination:
    reason = Reason(
        code=why.code, level="refused", suite=suite.label, message=f"{suite.label}: {why.message}", command=why.command
    )
    return Examination(DriftedSuite(suite=suite.name, holdout=suite.holdout), [Evaluation(reasons=[reason])])


def context_for(gate: GateInput, suite: SuiteInput, run: Measured) -> SuiteContext:
    """The gate's requirements, with this one run as the candidate."""
    alone = replace(
        suite,
        candidate=replace(suite.candidate, records=[run]),
        baseline=SideRuns(suite.baseline.name, system="none"),
        earlier=(),
    )
    others = [alone if other is suite else other for other in gate.suites]
    return next(
        context
        for context in contexts_of(replace(gate, suites=others), gate.candidate, CANDIDATE)
        if context.suite is alone
    )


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


def _examine_reruns(sides: GateSides, gate: GateInput, suite: SuiteInput) -> Examination:
    side, key = sides.candidate, (suite.name, suite.holdout)
    if suite.candidate.absent:
        return _refused(suite, suite.candidate.absent)
    counted = suite.candidate.records[0]
    chains = [
        chain
        for chain in selection.chains(sides.trusted(side.records(key), suite.name))
        if chain.first.record.model_hash == counted.run.model_hash
        and not (side.pinned and chain.first.position > side.pinned.position)
    ]
    newest, again = chains[-1].last, side.run_command(key, imported=bool(counted.run.imported))
    if not side.pinned and (unfinished := _unfinished_since(sides.session, newest)):
        message = f"the newest run, {short(unfinished.id)}, is partial: {unfinished.record.status_reason}"
        return _refused(suite, Absent("unusable_run", message, again))
    earlier = selection.healthy_in_order(chains[:-1], side.health_limit(suite.name))
    if not earlier:
        message = f"{gate.candidate_name} has no earlier healthy run of the same inputs to compare the newest with"
        return _refused(suite, Absent("missing_run", message, again))
    *before, latest = map(side.measured, reruns.window([*(chain.last for chain in earlier), newest]))
    return reruns.Reruns(context_for(gate, suite, latest), before).examine()


def drift(
    revision: str = "HEAD",
    *,
    suites: Collection[str] = (),
    stage: str = "merge",
    model_hashes: Collection[str] = (),
    offline: bool = False,
) -> DriftResult:
    """Compare the newest run of a revision's inputs, or the run with this id, with the earlier ones."""
    sides = _open(Session(fetch=not offline), revision, stage, suites, model_hashes)
    gate = GateLoader(sides).load()
    examinations = [_examine_reruns(sides, gate, suite) for suite in gate.suites]
    return decide(gate, examinations, mode="rerun", paired=True, method=reruns.METHOD)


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
    offline: bool = False,
) -> DriftResult:
    """Score a log with the checks that need no answer key. Nothing of it is recorded or cached."""
    from evreg.features.drift.traffic import TrafficScorer

    sides = _open(Session(fetch=not offline), revision, stage, suites, model_hashes)
    gate = GateLoader(sides).load()
    scorer = TrafficScorer(sides.candidate, log, fields or {}, checks, budget)
    chosen = [suite for suite in gate.suites if not suite.holdout]
    scorer.require_one_system([suite.name for suite in chosen])
    examinations = []
    for suite in chosen:
        side, health = suite.candidate, sides.candidate.health_limit(suite.name)
        if side.absent is None and side.suite and (run := shown_run(side.records, [side.suite], health)):
            examinations.append(traffic_findings.examine_traffic(context_for(gate, suite, run), scorer.score(run)))
        elif side.absent:
            examinations.append(_refused(suite, side.absent))
    return decide(
        gate, examinations, mode="traffic", paired=False, method=traffic_findings.METHOD, records=scorer.records
    )
