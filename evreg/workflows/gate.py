"""Gate a change: decide from the records, and with `run`, first make the records that are lacking."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from evreg.collector import pause_collections, rare_collections
from evreg.console import options as o
from evreg.console.commands import EVERY_DAY, command
from evreg.describe import some
from evreg.errors import InputUnavailable, UsageError
from evreg.gating.decision import Findings, conclude, find
from evreg.gating.inputs import GateInput
from evreg.gating.overview import overviews
from evreg.models.records import CallCounts, SeenReason
from evreg.models.verdict import GateResult, Reason, SuiteResult
from evreg.render.comment import SUMMARY_BYTES, UNDECIDED, render_comment
from evreg.render.junit import render_junit, undecided_junit
from evreg.render.verdict import render_verdict
from evreg.workflows.gate_input import GateLoader
from evreg.workflows.gate_sides import GateSides, open_sides
from evreg.workflows.session import Folder, Session, is_in_ci

if TYPE_CHECKING:
    from evreg.runner.pool import Progress


def decided(sides: GateSides, gate: GateInput, found: Findings, suites: Sequence[SuiteResult] = ()) -> GateResult:
    # Only a stop needs the change's diff and authors, which may be slow to get.
    stopped = any(reason.level != "pass" for reason in found.reasons)
    return conclude(sides.with_approvals(gate) if stopped else gate, found, suites)


def verdict_on(sides: GateSides, gate: GateInput, found: Findings | None = None) -> GateResult:
    """With each suite's runs and changed cases."""
    found = found or find(gate)
    result = decided(sides, gate, found, overviews(gate, found, figures=sides.with_figures))
    return result.but(calls=reused_calls(gate, result))


def reused_calls(gate: GateInput, result: GateResult, new: Collection[str] = ()) -> CallCounts:
    """The calls behind the candidate's runs, but for the `new` ones that this command made."""
    shown = {suite.candidate_run for suite in result.suites}.difference(new)
    runs = (record.run for suite in gate.suites for record in suite.candidate.records if record.id in shown)
    return CallCounts(reused=sum(run.call_total for run in runs))


def gate_in(
    session: Session,
    candidate: str,
    baseline: str | None,
    stage: str = "merge",
    suites: Collection[str] = (),
    model_hashes: Collection[str] = (),
) -> GateResult:
    """The verdict from the records alone. Nothing is written."""
    sides = open_sides(session, candidate, baseline, stage, suites, model_hashes)
    return verdict_on(sides, GateLoader(sides).load())


def seen_reasons(result: GateResult) -> tuple[SeenReason, ...]:
    """Without their messages, which may quote a case."""
    return tuple(SeenReason(**reason.model_dump(include=set(SeenReason.model_fields))) for reason in result.reasons)


def _with_note_on_edits(sides: GateSides, result: GateResult) -> GateResult:
    """It is easy to forget that HEAD is the last commit, and not what is on disk."""
    if sides.candidate.name != "HEAD" or not (dirty := sides.session.snapshot().dirty):
        return result
    instead = f"evreg gate workspace {result.baseline} --run"
    message = f"uncommitted edits to {some(sorted(dirty))} are not part of HEAD; to gate them: {instead}"
    note = Reason(code="uncommitted", level="pass", subject="", message=message)
    return result.but(notes=[note, *result.notes])


def _recorded(sides: GateSides, result: GateResult, key: Path | None) -> GateResult:
    from evreg.models.sharing import RecordedVerdict

    session = sides.session
    record = RecordedVerdict(
        **session.stamp(),
        verdict=result.verdict,
        overridden=result.overridden,
        stage=sides.stage,
        only=tuple(sorted(sides.only)),
        commit=result.candidate_commit,
        baseline=result.baseline_commit,
        signers_from=sides.policies_from,
        runs=tuple(suite.candidate_run for suite in result.suites if suite.candidate_run),
        baseline_runs=tuple(suite.baseline_run for suite in result.suites if suite.baseline_run),
        reasons=seen_reasons(result),
        approvals=tuple(approval.id for approval in result.approvals if approval.counts),
    )
    return result.but(record=session.ledger.append(record, key=session.signing_key(key)).id)


def _write(session: Session, result: GateResult | None, markdown: Path | None, junit: Path | None) -> None:
    if markdown:
        session.written.write(session.cwd / markdown, (render_comment(result) if result else UNDECIDED).encode())
    if junit:
        session.written.write(session.cwd / junit, render_junit(result) if result else undecided_junit())


def _unavailable(session: Session, candidate: str, baseline: str, error: InputUnavailable) -> GateResult:
    reason = Reason(code=error.code, level="refused", subject=error.path, message=error.what, command=error.command)
    ours, theirs = (session.history.local(name) or session.history.head() for name in (candidate, baseline))
    return GateResult(
        verdict="refused",
        candidate=candidate,
        baseline=baseline,
        candidate_commit=ours,
        baseline_commit=theirs,
        reasons=[reason],
        next_step=error.command,
        next_commands=[error.command],
    )


@rare_collections()
def gate(
    candidate: o.Candidate = "HEAD",
    baseline: o.Baseline = None,
    *,
    cwd: Folder = None,
    run: Annotated[bool, o.flag("First run, retry, re-score and sample whatever is needed.")] = False,
    dry_run: Annotated[bool, o.flag("With --run: show the calls and their cost, and make none.")] = False,
    budget: o.Budget = None,
    concurrency: o.Concurrency = None,
    no_cache: o.NoCache = False,
    push: Annotated[bool, o.flag("Share each result before it is judged, and the verdict.")] = False,
    stage: o.Stage = "merge",
    suites: o.Suites = (),
    model_hashes: o.ModelHash = (),
    markdown: o.Markdown = None,
    junit: Annotated[Path | None, o.option("FILE", "Also write it as JUnit XML.")] = None,
    record: Annotated[bool, o.flag("Append the verdict to the ledger.")] = False,
    key: o.Key = None,
    offline: o.Offline = False,
    progress: "Progress | None" = None,
    first_release: bool = False,
    figures: bool = True,
) -> GateResult:
    """Each side is a revision or a run id, and the candidate may be `workspace`. Only `run` calls a model.

    With `first_release`, the baseline may be an alias that holds nothing yet. Without `figures`, the suites'
    `metrics` and `slices` are left empty, which is quicker.
    """
    if not run and (dry_run or no_cache or budget is not None or concurrency):
        raise UsageError("--dry-run, --budget, --concurrency and --no-cache need --run", fix="Add --run.")
    if push and offline:
        raise UsageError("--push needs the remote", fix="Leave out --offline or --push.")
    if not run:
        pause_collections()  # deciding leaves next to no garbage, unlike calling models
    session, push = Session(cwd, fetch=not offline), push and not dry_run
    # If this ends in an error, an earlier verdict must not be left in the files.
    _write(session, None, markdown, junit)
    if push:
        from evreg.workflows.push import push_with

        push_with(session)
    try:
        sides = open_sides(session, candidate, baseline, stage, suites, model_hashes, may_be_empty=first_release)
        sides.with_figures = figures
        if record and sides.candidate.is_workspace:
            raise UsageError("a verdict on uncommitted work cannot be recorded", fix="Commit, or leave out --record.")
        if run:
            from evreg.workflows.gate_run import GateRun
            from evreg.workflows.options import RunOptions

            options = RunOptions(budget=budget, concurrency=concurrency, no_cache=no_cache, key=key, progress=progress)
            meeting = GateRun(sides, options, push)
            result = meeting.dry_run() if dry_run else meeting.meet_needs()
        else:
            result = verdict_on(sides, GateLoader(sides).load())
        if run and not is_in_ci():
            result = _with_note_on_edits(sides, result)
        if record and not dry_run:
            result = _recorded(sides, result, key)
    except InputUnavailable as error:
        result = _unavailable(session, candidate, baseline or session.history.default_branch(), error)
    if push and record:
        push_with(session)
    _write(session, result, markdown, junit)
    return result


@command(EVERY_DAY, render_verdict, options=gate)
def gate_command(as_json: o.Json = False, **options: Any) -> GateResult:
    """Say whether a change may ship. Exits 0 for pass, 1 for block, 3 for review and 4 for refused.

    Example: evreg gate --run
    """
    result = gate(**options, figures=as_json)
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(summary).open("ab") as file:
            file.write(render_comment(result, SUMMARY_BYTES - file.tell()).encode())
    return result
