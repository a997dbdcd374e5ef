"""Run suites and record the results."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from evreg.collector import rare_collections
from evreg.console import options as o
from evreg.console.commands import EVERY_DAY, command
from evreg.errors import EvregError, UsageError
from evreg.models.base import as_list, as_text
from evreg.models.estimate import Estimate
from evreg.models.suite import Case, describe_where, suite_label
from evreg.models.summaries import RunList, RunSummary
from evreg.project.project import Project
from evreg.project.resources import located_at
from evreg.render.estimate import render_estimate
from evreg.render.runs import render_recorded
from evreg.workflows.measuring import RunReport, carry_out_in_turn
from evreg.workflows.options import RunOptions
from evreg.workflows.plans import RunPlan, plan_cases, plan_nothing, plan_retry, plan_run
from evreg.workflows.recording import full_set, join
from evreg.workflows.reuse import EarlierRuns
from evreg.workflows.session import Folder, Session
from evreg.workflows.target import RunTarget

_RAN_ELSEWHERE = (
    "It ran in a checkout of HEAD, without your ignored files, because the work tree lacks some inputs. "
    "Get those with `dvc pull`, `git lfs pull` or `git submodule update --init`."
)


@dataclass(eq=False, repr=False)
class RunRequest(RunOptions):
    at: Annotated[str | None, o.option("REV", "Run this commit, in a temporary checkout.")] = None
    suite_from: o.SuiteFrom = None
    if_needed: Annotated[bool, o.flag("Reuse a healthy run of the same inputs.")] = False
    retry_errors: Annotated[bool, o.flag("Redo only the errors of the run that counts.")] = False
    where: Mapping[str, Any] = field(default_factory=dict)
    limit: Annotated[int | None, o.option("N", "Only so many cases of each suite; a partial run.", min=1)] = None
    holdout: o.Holdout = False
    shard: tuple[int, int] | None = None
    metrics: Annotated[Path | None, o.option("FILE", "Write each suite's metrics as JSON, for `dvc metrics`.")] = None
    offline: o.Offline = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.where = {name: tuple(map(as_text, as_list(values))) for name, values in self.where.items()}
        if sum(map(bool, (self.where or self.limit, self.shard, self.retry_errors))) > 1:
            raise UsageError("filters, --shard and --retry-errors cannot be combined", fix="Use one at a time.")
        if self.suite_from and not self.at:
            raise UsageError("--suite-from needs --at", fix="For example: evreg run --at main --suite-from HEAD")
        if self.shard and not 1 <= self.shard[0] <= self.shard[1]:
            raise UsageError("a shard's number runs from 1 to the number of shards", fix="For example: --shard 1/4")

    def session(self, cwd: Folder = None) -> Session:
        reads_ledger = self.if_needed or self.retry_errors or self.at
        return Session(cwd, fetch=False if self.offline else True if reads_ledger else None)

    def chosen(self, target: RunTarget) -> list[Case]:
        cases = list(target.loaded.suite.cases.values())
        if self.where:
            cases = [case for case in cases if case.matches(dict(self.where))]
        if self.shard:
            return sorted(cases, key=lambda case: case.id)[self.shard[0] - 1 :: self.shard[1]]
        return cases[: self.limit]


def why_partial(target: RunTarget, chosen: Sequence[Case]) -> str:
    size = len(target.loaded.suite.cases)
    return f"filters left {len(chosen)} of {size} cases" if len(chosen) < size else ""


def targets_of(session: Session, suites: Sequence[str], request: RunRequest) -> list[RunTarget]:
    """Loads every definition first, so that a mistake costs no calls."""
    project = session.project(request.at)
    source = session.project(request.suite_from) if request.suite_from else project
    for side in (project, source):
        side.require_initialised()
        _ = side.policies
    splits = [source.splits(name).get(request.holdout) for name in dict.fromkeys(suites or source.suite_paths)]
    targets = [RunTarget(session, project, source, loaded).runnable() for loaded in splits if loaded]
    if not targets:
        what = "held-out cases" if request.holdout else "cases outside the held-out split" if splits else "suites"
        raise UsageError(f"there are no {what} to run", fix="A suite is defined in suites/NAME/suite.yaml.")
    for target in targets:
        _ = target.inputs_hash
    # An old commit is measured as it is, so that a stale main can be mended. Within a stage, DVC sees to the order.
    if not request.at and "DVC_STAGE" not in os.environ:
        project.require_fresh_stages(target.key[0] for target in targets)
    matching = [target for target in targets if request.shard or request.chosen(target)]
    if not matching:
        raise UsageError(f"no case has {describe_where(dict(request.where))}", fix="Check the field's name and value.")
    return matching


def default_branch(session: Session) -> list[Project]:
    """What the gate will most likely compare with. Without it, reuse only finds less."""
    try:
        return [session.project(session.history.default_branch())]
    except EvregError:
        return []


def _new_run(target: RunTarget, request: RunRequest) -> RunPlan:
    cases = request.chosen(target)
    plan = plan_cases(target, request, cases) if request.if_needed else RunPlan(target, request, target.purpose, cases)
    if not request.shard:
        return replace(plan, why_partial=why_partial(target, cases))
    if problem := target.uncommitted() or (target.purpose != "measure" and "the suite is another revision's"):
        raise UsageError(f"only a commit's own inputs can be sharded: {problem}", fix="Commit, or leave out --shard.")
    why = "it is shard {} of {}".format(*request.shard)
    return replace(plan, purpose="shard", why_partial=why, fields={"shard": request.shard})


def _plan(target: RunTarget, request: RunRequest) -> RunPlan:
    if request.retry_errors:
        return plan_retry(target, request)
    if request.if_needed:
        is_filtered = request.where or request.limit or request.shard
        return plan_nothing(target, request) or _new_run(target, request) if is_filtered else plan_run(target, request)
    plan = _new_run(target, request)
    # Resuming must not repeat the suites that the interrupted command had finished.
    return (plan_nothing(target, request) if request.resume and not plan.journals.exist() else None) or plan


def _plans(session: Session, suites: Sequence[str], request: RunRequest) -> Iterator[RunPlan]:
    """Each suite is planned when its turn comes."""
    targets = targets_of(session, suites, request)
    if request.if_needed:
        request = replace(request, baselines=default_branch(session))
    else:
        for loaded in (check for target in targets for check in target.loaded.all_checks()):
            with located_at(loaded.where):
                loaded.check.require_installed()
    return (_plan(target, request) for target in targets)


def _summaries(request: RunRequest, plan: RunPlan, report: RunReport) -> Iterator[RunSummary]:
    target, session = plan.target, plan.target.session
    elsewhere = report.is_new and not request.at and target.project is not session.workspace
    yield report.summary(*([_RAN_ELSEWHERE] if elsewhere else []))
    if report.run.record.purpose == "shard" and (shards := full_set(EarlierRuns(target, request).of_same_inputs())):
        yield RunSummary.of(join(session, shards, session.signing_key(request.key)))


def _write_metrics(session: Session, path: Path, runs: Sequence[RunSummary]) -> None:
    """With no ids or times, so that the file changes only when a result does."""
    values = {
        suite_label(run.suite, run.holdout): {name: m.value for name, m in run.metrics.items() if m.value is not None}
        for run in runs
    }
    session.written.write(session.cwd / path, json.dumps(values, indent=2, sort_keys=True).encode() + b"\n")


@rare_collections()
def run(suites: str | Sequence[str] = (), *, cwd: Folder = None, **options: Any) -> RunList:
    """Run the named suites, or all. The options are the fields of `RunRequest`, which mirror the command line's."""
    request = RunRequest(**options)
    session = request.session(cwd)
    result = carry_out_in_turn(_plans(session, as_list(suites), request), partial(_summaries, request))
    if request.metrics and not result.stopped:
        _write_metrics(session, request.metrics, result.runs)
    return result


def _shard(text: str) -> tuple[int, int]:
    if match := re.fullmatch(r"(\d+)/(\d+)", text):
        return int(match[1]), int(match[2])
    raise UsageError(f"--shard {text} is not a part of a whole", fix="Write it like --shard 1/4")


def _view(result: RunList | Estimate) -> Iterable[str]:
    return render_recorded(result) if isinstance(result, RunList) else render_estimate(result)


@command(EVERY_DAY, _view, options=RunRequest)
def run_command(
    suites: Annotated[Sequence[str], o.argument("Suites to run.", unset="all")] = (),
    dry_run: Annotated[bool, o.flag("Count calls and estimate cost; call nothing.")] = False,
    where: o.Where = None,
    shard: Annotated[str | None, o.option("I/N", "Run part I of N, counting from 1.")] = None,
    **options: Any,
) -> RunList | Estimate:
    """Run suites and record the results.

    Example: evreg run support --if-needed
    """
    options |= {"where": o.filters(where), "shard": None if shard is None else _shard(shard)}
    if not dry_run:
        return run(suites, **options)
    from evreg.workflows.estimate import estimate_plans

    request = RunRequest(**options)
    return estimate_plans(_plans(request.session(), suites, request))
