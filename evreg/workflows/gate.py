"""Compare two recorded runs under both sides' policies."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from evreg.errors import UsageError
from evreg.gating.decision import decide
from evreg.models.records import Approval, SeenReason
from evreg.models.sharing import RecordedVerdict
from evreg.models.verdict import GateResult
from evreg.render.comment import UNDECIDED, render_comment
from evreg.render.junit import render_junit, undecided_junit
from evreg.workflows.gate_input import Docket, open_docket
from evreg.workflows.session import Folder, Session


def rule_on(docket: Docket) -> GateResult:
    facts = docket.facts()
    result = decide(facts)
    # Only a stop needs the change's diff and authors, which may be slow to get.
    if result.verdict != "pass" and docket.change_hash:
        if approvals := docket.session.ledger.find(Approval, ("change", docket.change_hash)):
            return decide(replace(facts, approvals=docket.signed(approvals), authors=docket.authors()))
    return result


def seen_reasons(result: GateResult) -> tuple[SeenReason, ...]:
    """Without their messages, which may quote a case."""
    return tuple(SeenReason(**reason.model_dump(include=set(SeenReason.model_fields))) for reason in result.reasons)


def _record(docket: Docket, result: GateResult, key: Path | None) -> None:
    session = docket.session
    record = RecordedVerdict(
        **session.stamp(),
        verdict=result.verdict,
        overridden=result.overridden,
        stage=docket.stage,
        only=tuple(sorted(docket.only)),
        commit=result.candidate_commit,
        baseline=result.baseline_commit,
        runs=tuple(suite.candidate_run for suite in result.suites if suite.candidate_run),
        baseline_runs=tuple(suite.baseline_run for suite in result.suites if suite.baseline_run),
        reasons=seen_reasons(result),
        approvals=tuple(approval.id for approval in result.approvals if approval.counts),
    )
    session.ledger.append(record, key=session.signing_key(key))


def _write(session: Session, result: GateResult | None, markdown: Path | None, junit: Path | None) -> None:
    if markdown:
        session.written.write(session.cwd / markdown, (render_comment(result) if result else UNDECIDED).encode())
    if junit:
        session.written.write(session.cwd / junit, render_junit(result) if result else undecided_junit())


def gate(
    candidate: str = "HEAD",
    baseline: str | None = None,
    *,
    cwd: Folder = None,
    stage: str = "merge",
    suites: Collection[str] = (),
    model_hashes: Collection[str] = (),
    offline: bool = False,
    record: bool = False,
    key: Path | None = None,
    markdown: Path | None = None,
    junit: Path | None = None,
) -> GateResult:
    """Each side is a revision or a run id, and the candidate may be `workspace`. No model is called."""
    session = Session(cwd, fetch=not offline)
    # If this ends in an error, an earlier verdict must not be left in the files.
    _write(session, None, markdown, junit)
    docket = open_docket(session, candidate, baseline, stage, suites, model_hashes)
    if record and docket.candidate.is_workspace:
        raise UsageError("a verdict on uncommitted work cannot be recorded", fix="Commit, or leave out --record.")
    result = rule_on(docket)
    if record:
        _record(docket, result, key)
    _write(session, result, markdown, junit)
    return result
