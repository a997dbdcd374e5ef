"""Grade a revision's stored outputs with another revision's checks and answer keys."""

from collections.abc import Iterator, Sequence

from evreg.errors import EvidenceMissing, UnknownRevision, UsageError
from evreg.gating.references import too_few
from evreg.gating.selection import is_healthy
from evreg.models.records import Run, Stored
from evreg.models.suite import Suite
from evreg.models.summaries import RunList, RunSummary
from evreg.project.project import Project
from evreg.project.suites import LoadedSuite
from evreg.runner.engine import Task
from evreg.workflows.measuring import RunOptions, RunPlan, measure
from evreg.workflows.session import Folder, Session, environment_label
from evreg.workflows.sides import Side, open_side
from evreg.workflows.target import RunTarget

# A re-scored record describes the same calls as its original.
_INHERITED = ("commit", "tree", "model_hash", "source_hash", "model", "system", "system_kind", "environment")


def _tasks(session: Session, original: Stored[Run], suite: Suite, gradable: set[str]) -> Iterator[Task]:
    rows = (row for row in session.evidence.rows(original) if row["id"] in gradable)
    return (Task(suite.cases[row["id"]], row["repeat"], row | {"checks": {}}) for row in rows)


def _gradable(old: Suite, new: Suite) -> set[str]:
    return {
        name
        for name, case in old.cases.items()
        if name in new.cases and new.cases[name].stimulus_hash == case.stimulus_hash
    }


def _work(side: Side, subject: RunTarget, conditions: RunOptions, source: str) -> RunPlan:
    suite = subject.loaded.suite
    original = side.counted(subject.key, [environment_label(conditions.environment)])
    earlier = side.measured(original)
    gradable = _gradable(earlier.suite, suite)
    rerun = f"Run it again instead: evreg run {suite.name} --at {side.name} --suite-from {source}"
    if too_few(len(gradable), len(earlier.suite.cases)):
        raise UsageError(f"{suite.label}: fewer than half of the stored outputs answer one of today's cases", fix=rerun)
    try:
        side.session.evidence.require(original)
    except EvidenceMissing as error:
        error.fix = rerun
        raise
    return RunPlan(
        "rescore",
        tasks=_tasks(side.session, original, suite, gradable),
        task_count=sum(len(earlier.results[name]) for name in gradable),
        calls_system=False,
        fields={name: getattr(original.record, name) for name in _INHERITED} | {"parent": original.id},
    )


def _is_needed(side: Side, subject: RunTarget) -> bool:
    """Whether the gate could not use the side's own run, and no earlier re-scoring covers it."""
    old, new = side.defined(subject.key), subject.loaded.suite
    assert old
    checks = (new.instruments.get(name, before).hash != before.hash for name, before in old.instruments.items())
    keys = (new.cases.get(name, before).key_hash != before.key_hash for name, before in old.cases.items())
    held_back = new.required - old.required and any(item.judge for item in old.instruments.values())
    if not (any(checks) or any(keys) or held_back or too_few(len(_gradable(old, new)), len(old.cases))):
        return False
    records = [run for run in side.trusted_records(subject.key) if run.record.suite_hash == new.hash]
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


def rescore(
    revision: str,
    *,
    suites: Sequence[str] = (),
    suite_from: str | None = None,
    holdout: bool = False,
    if_needed: bool = False,
    conditions: RunOptions | None = None,
    cwd: Folder = None,
    offline: bool = False,
) -> RunList:
    """The system is not called, and the original record is untouched. The suite is the work tree's by default."""
    session, conditions = Session(cwd, fetch=not offline), conditions or RunOptions()
    side, source = open_side(session, revision), session.project(suite_from)
    source.require_initialised()
    if side.project is None or side.is_workspace:
        raise UsageError(f"'{revision}' is not a commit in this repository", fix="Name the baseline, such as main.")
    names = suites or [name for name, _ in side.suite_keys(holdout=True) if name in source.suite_paths]
    loaded = [split for name in dict.fromkeys(names) if (split := source.splits(name).get(holdout))]
    subjects = [
        RunTarget(session, side.project, source, split) for split in loaded if side.defined((split.suite.name, holdout))
    ]
    if not subjects:
        raise UsageError(f"{revision} shares no suite with these definitions", fix="A new suite needs no baseline.")
    changed = [subject for subject in subjects if subject.purpose != "measure"]
    if if_needed:
        pending = [(side, subject) for subject in changed] + list(_anchors(source, loaded, session))
        jobs = ((owner, subject) for owner, subject in pending if _is_needed(owner, subject))
    else:
        chosen = changed if changed and not (suites or conditions.no_cache) else subjects
        jobs = ((side, subject) for subject in chosen)
    runs = []
    for owner, subject in jobs:
        filed, stopped = measure(subject, _work(owner, subject, conditions, suite_from or "HEAD"), conditions)
        runs.append(RunSummary.of(filed))
        if stopped:
            return RunList(runs=runs, stopped=stopped.cause)
    return RunList(runs=runs)
