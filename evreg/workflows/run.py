"""Run suites and record the results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from evreg.errors import RunStopped, UsageError
from evreg.models.base import as_list, as_text
from evreg.models.suite import Case, describe_where
from evreg.models.summaries import RunList, RunSummary
from evreg.project.resources import located_at
from evreg.workflows.measuring import RunOptions, RunPlan, journals_of, measure
from evreg.workflows.reuse import records_of, retry_work, reusable
from evreg.workflows.session import Folder, Session
from evreg.workflows.shards import join_shards
from evreg.workflows.target import RunTarget


@dataclass
class RunRequest(RunOptions):
    at: str | None = None
    suite_from: str | None = None
    where: Mapping[str, Any] = field(default_factory=dict)
    limit: int | None = None
    holdout: bool = False
    shard: tuple[int, int] | None = None
    if_needed: bool = False
    retry_errors: bool = False
    offline: bool = False

    def __post_init__(self) -> None:
        self.where = {name: tuple(map(as_text, as_list(values))) for name, values in self.where.items()}
        if sum(map(bool, (self.where or self.limit, self.shard, self.retry_errors))) > 1:
            raise UsageError("filters, --shard and --retry-errors cannot be combined", fix="Use one at a time.")
        if self.suite_from and not self.at:
            raise UsageError("--suite-from needs --at", fix="For example: evreg run --at main --suite-from HEAD")
        if self.shard and not 1 <= self.shard[0] <= self.shard[1]:
            raise UsageError("a shard's number runs from 1 to the number of shards", fix="For example: --shard 1/4")

    @property
    def fetches(self) -> bool | None:
        """None where the ledger need not be fresh, though data may be fetched."""
        if self.offline:
            return False
        return True if self.if_needed or self.retry_errors or self.at else None

    def chosen(self, subject: RunTarget) -> list[Case]:
        cases = [case for case in subject.loaded.suite.cases.values() if case.matches(dict(self.where))]
        if self.shard:
            return sorted(cases, key=lambda case: case.id)[self.shard[0] - 1 :: self.shard[1]]
        return cases[: self.limit]


def subjects_for(session: Session, suites: Sequence[str], options: RunRequest) -> list[RunTarget]:
    """Loads every definition first, so that a mistake costs no calls."""
    project = session.project(options.at)
    source = session.project(options.suite_from) if options.suite_from else project
    for side in (project, source):
        side.require_initialised()
        _ = side.policies
    splits = [source.splits(name).get(options.holdout) for name in dict.fromkeys(suites or source.suite_paths)]
    subjects = [RunTarget(session, project, source, loaded).runnable() for loaded in splits if loaded]
    if not subjects:
        what = "held-out cases" if options.holdout else "cases outside the held-out split" if splits else "suites"
        raise UsageError(f"there are no {what} to run", fix="A suite is defined in suites/NAME/suite.yaml.")
    for subject in subjects:
        _ = subject.inputs_hash
    matching = [subject for subject in subjects if options.shard or options.chosen(subject)]
    if not matching:
        raise UsageError(f"no case has {describe_where(dict(options.where))}", fix="Check the field's name and value.")
    return matching


def _fresh_work(subject: RunTarget, options: RunRequest) -> RunPlan:
    cases, size = options.chosen(subject), len(subject.loaded.suite.cases)
    if not options.shard:
        return RunPlan(
            subject.purpose, cases, cut=f"filters left {len(cases)} of {size} cases" if len(cases) < size else ""
        )
    if problem := subject.uncommitted() or (subject.purpose != "measure" and "the suite is another revision's"):
        raise UsageError(f"only a commit's own inputs can be sharded: {problem}", fix="Commit, or leave out --shard.")
    return RunPlan("shard", cases, cut="it is shard {} of {}".format(*options.shard), fields={"shard": options.shard})


def _run_one(subject: RunTarget, options: RunRequest) -> tuple[list[RunSummary], RunStopped | None]:
    if options.retry_errors:
        counted, work = retry_work(subject, options)
        if work is None:
            return [RunSummary.of(counted, reused=True)], None
    else:
        work = _fresh_work(subject, options)
        # Resuming must not repeat the suites that the interrupted command had finished.
        finished = options.resume and not journals_of(subject, work.purpose, options.shard).exist()
        if (options.if_needed or finished) and (found := reusable(subject, options)):
            return [RunSummary.of(found, reused=True)], None
    filed, stopped = measure(subject, work, options)
    notes = [stopped.fix] if stopped and stopped.fix else []
    if not options.at and subject.project is not subject.session.workspace:
        notes.append("It ran in a checkout of HEAD, without your ignored files, for lack of data: see `dvc pull`.")
    summaries = [RunSummary.of(filed, notes=notes)]
    if filed.record.purpose == "shard":
        if joined := join_shards(
            subject.session, records_of(subject), partial(subject.session.signing_key, options.key)
        ):
            summaries.append(RunSummary.of(joined))
    return summaries, stopped


def run_with(suites: Sequence[str], options: RunRequest, cwd: Folder = None) -> RunList:
    runs: list[RunSummary] = []
    subjects = subjects_for(Session(cwd, fetch=options.fetches), suites, options)
    for loaded in (check for subject in subjects for check in subject.loaded.all_checks() if not options.if_needed):
        with located_at(loaded.where):
            loaded.check.require_installed()
    for subject in subjects:
        try:
            summaries, stopped = _run_one(subject, options)
        except RunStopped as stop:
            if not runs:
                raise
            summaries, stopped = [], stop
        runs += summaries
        if stopped:
            return RunList(runs=runs, stopped=stopped.cause)
    return RunList(runs=runs)


def run(suites: str | Sequence[str] = (), *, cwd: Folder = None, **options: Any) -> RunList:
    """Run the named suites, or all. The options are the fields of `RunOptions`, which mirror the command line's."""
    return run_with(as_list(suites), RunRequest(**options), cwd)
