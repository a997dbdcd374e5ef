"""Finding the records of one side's system, under any version of a suite."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from evreg.errors import EvregError
from evreg.gating.pooling import WINDOW
from evreg.gating.selection import is_healthy
from evreg.hashing import digest
from evreg.ledger.contents import read_results, read_suite
from evreg.models.facts import Measured
from evreg.models.project import SystemInputs
from evreg.models.records import Run, Stored
from evreg.models.suite import Suite, suite_label
from evreg.project import inputs
from evreg.project.suites import LoadedSuite
from evreg.workflows.session import Session
from evreg.workflows.sides import Side, SuiteKey

Runs = list[Stored[Run]]
_OLDER_RUNS_SEARCHED = 200
_HISTORY = 8


class SuitePair(NamedTuple):
    """One suite on both sides. Its keys differ if it was renamed."""

    ours: SuiteKey
    theirs: SuiteKey
    hashes: frozenset[str] = frozenset()

    def has(self, run: Run) -> bool:
        """Whether a run is of this suite, under either name or under one that it had in between."""
        return (run.suite, run.holdout) in (self.ours, self.theirs) or run.suite_hash in self.hashes


def system_under(side: Side, key: SuiteKey, other: LoadedSuite | None) -> SystemInputs | None:
    """The system that answers the side's own suite or, if it has none, would answer another side's."""
    if side.project and (own := side.project.suite(*key)):
        return side.project.system(own)
    with suppress(EvregError):
        if side.project and other:
            return side.project.system_for(other, other.system)
    return None


def identity(system: SystemInputs) -> str:
    """Equal for systems that answer alike, whatever the environment of whoever asks."""
    contexts = {path: system.files[path] for path in system.context_files}
    return digest([inputs.system_hash("", system, {}), contexts])


def newest_runs(session: Session, label: str, most: int) -> Runs:
    """Of a suite, on any branch and with any inputs."""
    return session.ledger.load(Run, session.ledger.history(session.root, label)[-most:])


def older_runs(
    session: Session, suite: Suite, keep: Callable[[Stored[Run]], bool] = lambda run: True
) -> list[Measured]:
    """The last few runs that called the system afresh. They say which cases vary."""
    found = [run for run in newest_runs(session, suite.label, 4 * _HISTORY) if not run.record.reused_from and keep(run)]
    runs = []
    for run in found[-_HISTORY:]:
        then = suite if run.record.suite_hash == suite.hash else read_suite(session.ledger, run)
        runs.append(Measured(run.id, run.record, then, read_results(session.ledger, run, then), run.position))
    return runs


def _has_same_files(session: Session, system: SystemInputs, run: Run) -> bool:
    """Whether the run's source hash follows from this system and from the suite as it was then."""
    hashes = (inputs.source_hash, inputs.old_source_hash)
    return any(of(session.root, run.label, run.suite_hash, system) == run.source_hash for of in hashes)


def of_system(side: Side, system: SystemInputs, own: Runs, pair: SuitePair, local: bool) -> Runs:
    """`own` are the side's records of its own inputs. `local` adds drafts."""
    session, known = side.session, {run.id: run for run in own}
    hashes = {inputs.system_hash(session.root, system, os.environ), *(run.record.system_hash for run in own)}
    found = session.ledger.find(Run, *(("system", name) for name in hashes if name), local=local)
    if not (own or found):
        # Records from before system hashes, whose suite hash an upgrade of a built-in check has left behind.
        labels = {suite_label(*key) for key in (pair.ours, pair.theirs)}
        older = (run for label in labels for run in newest_runs(session, label, _OLDER_RUNS_SEARCHED))
        found = [run for run in older if not run.record.system_hash and _has_same_files(session, system, run.record)]
    # A case's context is no part of the system hash. A re-score has the source hash of its original.
    same = [run for run in found if not system.context_files or _has_same_files(session, system, run.record)]
    sources = {run.record.source_hash for run in (*own, *same)}
    if unindexed := {("inputs", run.record.source_hash) for run in (*own, *same) if not run.record.system_hash}:
        found += session.ledger.find(Run, *unindexed, local=local)
    for run in found:
        record = run.record
        if (
            pair.has(record)
            and record.root == session.root
            and record.status != "partial"
            and (record.status == "complete" or side.is_workspace or record.commit == side.commit)
            and record.source_hash in sources
        ):
            known.setdefault(run.id, run)
    return sorted(known.values(), key=lambda run: (run.position, run.record.created))


def recent(runs: Sequence[Stored[Run]], since: datetime, health: float) -> Runs:
    """Without the runs that had dropped out of the pool by that time. The first healthy run always stays."""
    whole = [run for run in runs if run.record.purpose == "measure" and is_healthy(run.record, health)]
    times = {run.id: datetime.fromisoformat(run.record.created) for run in runs}
    fresh = [times[run.id] for run in whole if not run.record.reused_from and times[run.id] <= since]
    if not fresh:
        return list(runs)
    kept = {run.id for run in {run.record.suite_hash: run for run in reversed(whole)}.values()}
    for run in runs:
        if times[run.id] >= max(fresh) - WINDOW or run.record.parent in kept:
            kept.add(run.id)
    return [run for run in runs if run.id in kept]
