"""Grade a revision's stored outputs with another revision's checks and answer keys."""

from collections.abc import Iterator, Sequence
from typing import Annotated

from evreg.console import options as o
from evreg.console.commands import REVIEW, command
from evreg.errors import EvidenceMissing, UnknownRevision, UsageError
from evreg.gating.pairing import too_few
from evreg.gating.selection import is_healthy
from evreg.models.summaries import RunList
from evreg.project.project import Project
from evreg.project.suites import LoadedSuite
from evreg.render.runs import render_recorded
from evreg.runner.pool import Progress
from evreg.workflows.measuring import carry_out_in_turn
from evreg.workflows.options import RunOptions
from evreg.workflows.plans import RunPlan, plan_rescore
from evreg.workflows.reuse import same_stimulus
from evreg.workflows.session import Session, environment_label
from evreg.workflows.sides import Side, open_side
from evreg.workflows.target import RunTarget


def _plan(side: Side, target: RunTarget, options: RunOptions, source: str) -> RunPlan:
    suite = target.loaded.suite
    original = side.counted(target.key, [environment_label(options.environment)])
    old = side.measured(original).suite
    rerun = f"Run it again instead: evreg run {suite.name} --at {side.name} --suite-from {source}"
    if too_few(len(same_stimulus(old, suite)), len(old.cases)):
        raise UsageError(f"{suite.label}: fewer than half of the stored outputs answer one of today's cases", fix=rerun)
    try:
        return plan_rescore(target, options, original)
    except EvidenceMissing as error:
        error.fix = rerun
        raise


def _is_needed(side: Side, target: RunTarget) -> bool:
    """Whether the gate could not use the side's own run, and no earlier re-scoring covers it."""
    old, new = side.defined(target.key), target.loaded.suite
    assert old
    checks = (new.instruments.get(name, before).hash != before.hash for name, before in old.instruments.items())
    keys = (new.cases.get(name, before).key_hash != before.key_hash for name, before in old.cases.items())
    held_back = new.required - old.required and any(item.judge for item in old.instruments.values())
    if not (any(checks) or any(keys) or held_back or too_few(len(same_stimulus(old, new)), len(old.cases))):
        return False
    records = [run for run in side.trusted_records(target.key) if run.record.suite_hash == new.hash]
    return not any(is_healthy(run.record, side.health_limit(new.name)) for run in records)


def _anchors(source: Project, loaded: Sequence[LoadedSuite], session: Session) -> Iterator[tuple[Side, RunTarget]]:
    """The gate compares with these revisions too. It is left to the gate to report one that is missing."""
    for name in sorted({policy.anchor for policy in source.policies.values() if policy.anchor}):
        try:
            side = open_side(session, name)
        except UnknownRevision:
            continue
        for split in loaded:
            key = split.suite.name, split.suite.holdout
            anchored = any(policy.anchor == name and policy.covers(key[0]) for policy in source.policies.values())
            if anchored and side.project and side.defined(key) and side.trusted_records(key):
                yield side, RunTarget(session, side.project, source, split)


@command(REVIEW, render_recorded)
def rescore(
    revision: Annotated[str, o.argument("The revision or run whose stored outputs to grade.")],
    suites: o.Suites = (),
    suite_from: o.SuiteFrom = None,
    holdout: o.Holdout = False,
    if_needed: Annotated[bool, o.flag("Only what the gate needs, policies' anchors included.")] = False,
    resume: o.Resume = False,
    budget: o.Budget = None,
    concurrency: o.Concurrency = None,
    no_cache: o.NoCache = False,
    key: o.Key = None,
    offline: o.Offline = False,
    progress: Progress | None = None,
) -> RunList:
    """Grade a revision's stored outputs with the work tree's checks, without calling the system.

    Example: evreg rescore main
    """
    session = Session(fetch=not offline)
    options = RunOptions(
        concurrency=concurrency, budget=budget, no_cache=no_cache, resume=resume, key=key, progress=progress
    )
    side, source = open_side(session, revision), session.project(suite_from)
    source.require_initialised()
    if side.project is None or side.is_workspace:
        raise UsageError(f"'{revision}' is not a commit in this repository", fix="Name the baseline, such as main.")
    names = suites or [name for name, _ in side.suite_keys(holdout=True) if name in source.suite_paths]
    loaded = [split for name in dict.fromkeys(names) if (split := source.splits(name).get(holdout))]
    targets = [
        RunTarget(session, side.project, source, split) for split in loaded if side.defined((split.suite.name, holdout))
    ]
    if not targets:
        raise UsageError(f"{revision} shares no suite with these definitions", fix="A new suite needs no baseline.")
    changed = [target for target in targets if target.purpose != "measure"]
    if if_needed:
        pending = [(side, target) for target in changed] + list(_anchors(source, loaded, session))
        jobs = ((owner, target) for owner, target in pending if _is_needed(owner, target))
    else:
        chosen = changed if changed and not (suites or options.no_cache) else targets
        jobs = ((side, target) for target in chosen)
    return carry_out_in_turn(_plan(owner, target, options, suite_from or "HEAD") for owner, target in jobs)
