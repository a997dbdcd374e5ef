"""Settle a breach that could be noise, by taking fresh samples of both sides."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from evreg.errors import UsageError
from evreg.gating.decision import hear
from evreg.gating.noise import MAX_SAMPLES
from evreg.gating.selection import is_healthy
from evreg.models.base import Result
from evreg.models.facts import Measured
from evreg.models.summaries import RunSummary
from evreg.models.verdict import GateResult
from evreg.workflows.gate import rule_on
from evreg.workflows.gate_input import Docket, open_docket
from evreg.workflows.measuring import carry_out
from evreg.workflows.options import RunOptions
from evreg.workflows.plans import plan_sample
from evreg.workflows.session import Folder, Session
from evreg.workflows.sides import Side, open_side
from evreg.workflows.target import RunTarget


class Confirmation(Result):
    runs: list[RunSummary]
    gate: GateResult


def _lacking(docket: Docket) -> Iterator[tuple[Side, Measured, str]]:
    """Each side that is short of the next sample, the run that it must resemble, and the environment."""
    for hearing in hear(docket.facts()):
        trial = hearing.trial
        references = {contest.footing.reference.name: contest for contest in hearing.awaiting_samples()}
        ours, environment = len(trial.suite_facts.samples), trial.candidate.run.environment
        for name, contest in references.items():
            theirs = len(contest.footing.reference.samples)
            if theirs <= ours and theirs < MAX_SAMPLES:
                side = open_side(docket.session, name) if contest.footing.reference.anchored_by else docket.baseline
                yield side, contest.pairing.baseline, environment
        if ours < MAX_SAMPLES and any(
            ours <= len(contest.footing.reference.samples) for contest in references.values()
        ):
            yield docket.candidate, trial.candidate, environment


def _subject(docket: Docket, side: Side, like: Measured) -> RunTarget:
    session, key = docket.session, (like.run.suite, like.run.holdout)
    own = side.defined(key)
    source = side.project if own and own.hash == like.run.suite_hash else docket.candidate.project
    loaded = source.suite(*key) if source else None
    if side.project is None or source is None or loaded is None or loaded.suite.hash != like.run.suite_hash:
        raise UsageError(
            f"{like.run.label} at {side.name} cannot be run again from its definitions",
            fix="Imported results need a person's approval. A re-scored baseline needs `evreg rescore` again first.",
        )
    subject = RunTarget(session, side.project, source, loaded).in_place()
    if subject.fields()["model_hash"] != like.run.model_hash:
        raise UsageError(
            f"{like.run.label} at {side.name} was run under other values of {', '.join(subject.system.spec.env)}",
            fix="Set them as they were, and confirm again.",
        )
    return subject


def confirm(
    candidate: str = "HEAD",
    baseline: str | None = None,
    *,
    stage: str = "merge",
    model_hashes: Collection[str] = (),
    conditions: RunOptions | None = None,
    cwd: Folder = None,
    offline: bool = False,
) -> Confirmation:
    """Samples already in the ledger are used first, so a second call for the same pair costs nothing."""
    docket = open_docket(Session(cwd, fetch=not offline), candidate, baseline, stage, model_hashes=model_hashes)
    conditions = conditions or RunOptions()
    runs = []
    while lacking := list(_lacking(docket)):
        for subject, environment in [
            (_subject(docket, side, like), environment) for side, like, environment in lacking
        ]:
            report = carry_out(plan_sample(subject, replace(conditions, environment=environment)))
            if report.stopped:
                raise report.stopped
            filed = report.run
            runs.append(RunSummary.of(filed))
            run = filed.record
            if run.status == "partial" or (run.status == "draft" and not docket.candidate.is_workspace):
                raise UsageError(
                    f"a fresh sample of {run.label} cannot count: {run.status_reason}", fix="Confirm again."
                )
            if not is_healthy(run, docket.health_limit(run.suite)):
                what = f"{run.ruled_error_rate:.0%} of a fresh sample of {run.label} errored, so it cannot count"
                raise UsageError(what, fix=f"See why with `evreg show {filed.id[:12]}`, then confirm again.")
            if not docket.trusted([filed], run.suite):
                raise UsageError(
                    "a fresh sample counts only if a trusted runner signs it", fix="Pass that runner's --key."
                )
    return Confirmation(runs=runs, gate=rule_on(docket))
