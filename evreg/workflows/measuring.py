"""Executing one subject and recording what came of it."""

import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from evreg.describe import some
from evreg.errors import RunStopped, UsageError
from evreg.hashing import digest
from evreg.models.records import Purpose, Run, Stored
from evreg.models.suite import Case
from evreg.project.tree import WorkTree
from evreg.runner.checkouts import checkout_of, prepare_checkout, require_submodules
from evreg.runner.engine import Job, Task, execute
from evreg.runner.journal import Journal, Journals
from evreg.runner.pool import Pool, Progress
from evreg.systems.base import Checkout, System
from evreg.vcs import signing
from evreg.workflows.recording import record_run, total
from evreg.workflows.session import environment_label
from evreg.workflows.target import RunTarget


@dataclass
class RunOptions:
    """How a command's runs are carried out."""

    environment: str | None = None
    concurrency: int | None = None
    budget: float | None = None
    no_cache: bool = False
    resume: bool = False
    scheduler: str | None = None
    key: Path | None = None
    progress: Progress | None = None

    @cached_property
    def pool(self) -> Pool:
        return Pool(self.budget, self.concurrency, self.progress)


@dataclass(frozen=True)
class RunPlan:
    purpose: Purpose
    cases: Sequence[Case] = ()
    tasks: Iterable[Task] = ()
    task_count: int = 0
    calls_system: bool = True
    cut: str = ""  # why it covers only some of the suite
    fields: dict[str, Any] = field(default_factory=dict)  # record fields that differ from the subject's


def journals_of(subject: RunTarget, purpose: Purpose, shard: object = None) -> Journals:
    live = isinstance(subject.project.tree, WorkTree)
    slot = [
        str(subject.session.top),
        subject.project.root,
        subject.key,
        purpose,
        shard,
        live or subject.project.tree.commit,
    ]
    return Journals(subject.session.home / "journals" / digest(slot)[:20])


def _on_cluster(subject: RunTarget, place: Checkout, address: str) -> System:
    from evreg.runner.cluster import ClusterSystem, pack

    return ClusterSystem(address, pack(subject.project, subject.system, place, str(subject.session.top)))


def _execute(subject: RunTarget, work: RunPlan, conditions: RunOptions, journal: Journal) -> RunStopped | None:
    session = subject.session
    with ExitStack() as stack:
        check_checkout = system_checkout = stack.enter_context(checkout_of(subject.suite_project, session.top))
        if work.calls_system and subject.project is not subject.suite_project:
            system_checkout = stack.enter_context(checkout_of(subject.project, session.top))
        if work.calls_system:
            if lacking := subject.unpulled():
                what = f"the system's inputs include {some(lacking)}, which DVC has not put in the work tree"
                raise UsageError(what, fix="Run `dvc pull`, or commit, or leave it out of `deps`.")
            require_submodules(subject.project.tree, subject.system, system_checkout)
            if not isinstance(subject.project.tree, WorkTree):
                prepare_checkout(subject.system.spec, system_checkout, session.top)
        job = Job(
            suite=subject.loaded,
            journal=journal,
            check_checkout=check_checkout,
            project=subject.project,
            system=subject.system if work.calls_system else None,
            system_checkout=system_checkout,
            remote=_on_cluster(subject, system_checkout, conditions.scheduler) if conditions.scheduler else None,
            cases=work.cases,
            tasks=work.tasks,
            task_count=work.task_count,
            cache=None if conditions.no_cache else session.home / "cache",
        )
        stopped = execute(job, conditions.pool)
        if stopped or not job.cache or all(len(models) == 1 for models in journal.served_judges.values()):
            return stopped
        # The judge's name now stands for another model, and earlier verdicts may have come from the cache.
        tasks = [Task(subject.loaded.suite.cases[case], repeat) for case, repeat in journal.unscore()]
        return execute(replace(job, system=None, cases=(), tasks=tasks, task_count=len(tasks)), conditions.pool)


def measure(subject: RunTarget, work: RunPlan, conditions: RunOptions) -> tuple[Stored[Run], RunStopped | None]:
    """Returns the record, and why it is unfinished if it is. A stop before any result is raised instead."""
    session = subject.session
    if key := session.signing_key(conditions.key):
        signing.sign(b"", key)  # a bad key must not cost a whole run
    fields = subject.fields() | {"environment": environment_label(conditions.environment)} | work.fields
    uncommitted, times = subject.uncommitted(), subject.modification_times()
    journals = journals_of(subject, work.purpose, fields.get("shard"))
    identity = digest([subject.inputs_hash, fields["environment"], fields.get("parent")])
    started, clock = datetime.now(UTC), time.monotonic()
    with closing(journals.open(identity, subject.redactor, resume=conditions.resume)) as journal:
        stopped = _execute(subject, work, conditions, journal)
        results = journal.results()
        if stopped and not results:
            raise stopped
        changed = subject.changed_since(times)
        broken = changed or (stopped.what if stopped else "")
        filed = record_run(
            session,
            subject.loaded.suite,
            results,
            subject.texts,
            key,
            **fields,
            # An unfinished shard must never be joined.
            purpose="measure" if broken and work.purpose == "shard" else work.purpose,
            status="partial" if broken or work.cut else "draft" if uncommitted else "complete",
            status_reason=broken or work.cut or uncommitted,
            created=started.isoformat(),
            duration_s=round(time.monotonic() - clock, 3),
            served_models=sorted(journal.served_models),
            served_judges={check: sorted(models) for check, models in journal.served_judges.items()},
            judge_cost=total(journal.judge_costs),
            evidence=session.evidence.write(journal.lines()),
        )
    if changed or not (stopped or (work.cut and work.purpose != "shard")):
        journals.clear()
    return filed, stopped
