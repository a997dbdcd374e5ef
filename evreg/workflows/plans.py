"""The cheapest way to get a result: a complete run, a retry, a re-score or a noise sample.

Planning calls and writes nothing. `measuring.carry_out` executes a plan, and `estimate.estimate_plans` prices it.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from itertools import chain, starmap
from typing import Any

from evreg.errors import DamagedRecord, EvidenceMissing, UsageError
from evreg.gating import selection
from evreg.gating.pooling import WINDOW
from evreg.gating.requirements import max_error_rate
from evreg.hashing import digest
from evreg.ledger.contents import read_results, read_suite
from evreg.models.metrics import EPSILON
from evreg.models.outcomes import CheckEvidence, Unscored
from evreg.models.records import Purpose, Run, Stored
from evreg.models.suite import Case
from evreg.project.tree import RevisionTree
from evreg.project.work_tree import WorkTree
from evreg.runner.engine import Task
from evreg.runner.journal import Journal, Journals
from evreg.stats.summary import ruled_error_rate
from evreg.systems.secrets import is_masked
from evreg.workflows.options import RunOptions
from evreg.workflows.recording import full_set, join
from evreg.workflows.reuse import EarlierRuns, kept_output, kept_scores, same_stimulus
from evreg.workflows.session import environment_label
from evreg.workflows.target import RunTarget

# A re-scored record describes the same calls as its original.
_INHERITED = ("commit", "tree", "model_hash", "source_hash", "system_hash", "model", "system", "system_kind")

_MASKED = CheckEvidence(score=Unscored.ERROR, message="the stored output is masked, so it cannot be graded again")


@dataclass(eq=False, repr=False)
class RunPlan:
    target: RunTarget
    options: RunOptions
    purpose: Purpose
    cases: Sequence[Case] = ()  # every repeat of these is answered afresh
    tasks: Callable[[], Iterable[Task]] = tuple  # single samples, with their stored outputs if they have any
    task_count: int = 0
    calls_system: bool = True
    # The run that this work builds on. Asking for it may adopt a draft or join shards.
    parent: Callable[[], Stored[Run]] | None = None
    earlier: EarlierRuns | None = None  # where replies and verdicts may come from; None to call afresh
    built_on: Sequence[Stored[Run]] = ()  # the runs whose outputs it keeps
    resumes: bool = False  # whether an interrupted attempt is continued unasked
    variant: str = ""  # tells apart the journals of plans that differ only in their work
    why_partial: str = ""
    fields: dict[str, Any] = field(default_factory=dict)  # record fields that differ from the target's

    @property
    def is_done(self) -> bool:
        """Whether `parent` is the result already."""
        return self.parent is not None and not self.task_count

    def record_fields(self) -> dict[str, Any]:
        return self.target.fields() | {"environment": environment_label(self.options.environment)} | self.fields

    @property
    def journals(self) -> Journals:
        target, tree = self.target, self.target.project.tree
        inputs = isinstance(tree, WorkTree) or (tree.commit if isinstance(tree, RevisionTree) else target.inputs_hash)
        slot = [
            str(target.session.top),
            target.project.root,
            target.key,
            self.purpose,
            self.fields.get("shard"),
            inputs,
        ]
        return Journals(target.session.home / "journals" / digest(slot)[:20])

    def open_journal(self) -> Journal:
        """Only an attempt at the very same work can be resumed."""
        target, options = self.target, self.options
        environment = self.fields.get("environment") or environment_label(options.environment)
        identity = digest([target.inputs_hash, environment, self.variant, options.no_cache])
        resume = options.resume or (self.resumes and self.journals.exist(identity))
        return self.journals.open(identity, target.redactor, resume=resume)


def _earlier(target: RunTarget, options: RunOptions) -> EarlierRuns | None:
    return None if options.no_cache else EarlierRuns(target, options)


def plan_cases(target: RunTarget, options: RunOptions, cases: Sequence[Case] | None = None) -> RunPlan:
    """A new run of these cases, or of all, which reuses every output, reply and verdict that it can."""
    suite, earlier = target.loaded.suite, _earlier(target, options)
    cases = list(suite.cases.values()) if cases is None else cases
    plan = RunPlan(target, options, target.purpose, cases, earlier=earlier, resumes=True)
    wanted = {(case.id, repeat) for case in cases for repeat in range(suite.repeats_of(case))}
    if not (earlier and (found := earlier.stored_samples(wanted))):
        return plan
    stored = {key for _, keys in found for key in keys}
    begun = {case for case, _ in stored}
    more_repeats = [Task(suite.cases[case], repeat) for case, repeat in sorted(wanted - stored) if case in begun]
    return replace(
        plan,
        cases=[case for case in cases if case.id not in begun],
        tasks=lambda: chain(*starmap(earlier.outputs_in, found), more_repeats),
        task_count=len(stored) + len(more_repeats),
        calls_system=stored != wanted,
        built_on=[source for source, _ in found],
    )


def _adopted(target: RunTarget, found: selection.Chain, options: RunOptions) -> Stored[Run]:
    """The chain's last run. A draft whose inputs have since been committed is recorded again, with its samples."""
    if found.last.record.status != "draft" or target.uncommitted():
        return found.last
    session, tree = target.session, target.project.tree
    update = {"commit": tree.commit, "tree": tree.tree_id, "branch": target.branch}

    def adopt(draft: Stored[Run], parent: str) -> Stored[Run]:
        cited = list(draft.record.objects())
        objects = dict(zip(cited, session.ledger.objects(cited), strict=True))
        record = draft.record.model_copy(update=update | {"status": "complete", "status_reason": "", "parent": parent})
        return session.ledger.append(record, objects, session.signing_key(options.key))

    adopted = found.first
    for link in found.links:
        adopted = adopt(link, adopted.id)
    for run in session.ledger.find(Run, ("inputs", adopted.record.source_hash), local=True):
        is_draft_sample = run.record.purpose == "sample" and run.record.status == "draft"
        if is_draft_sample and run.record.inputs_hash == adopted.record.inputs_hash:
            adopt(run, run.id)
    return adopted


def _is_healthy(earlier: EarlierRuns, run: Stored[Run]) -> bool:
    target, advisory = earlier.target, earlier.options.advisory
    limit, suite, session = max_error_rate(target.policies), target.loaded.suite, target.session
    if (is_healthy := selection.is_healthy(run.record, limit)) or not advisory:
        return is_healthy
    results = {
        case: tuple(replace(one, scores={n: s for n, s in one.scores.items() if n not in advisory}) for one in samples)
        for case, samples in read_results(session.ledger, run, suite).items()
    }
    return ruled_error_rate(suite, results, session.now.date()) <= limit + EPSILON


def _is_fresh(run: Run, earlier: EarlierRuns) -> bool:
    """A release gate calls afresh, but not twice in a day."""
    age = earlier.target.session.now - datetime.fromisoformat(run.created)
    return not run.reused_from and (age <= WINDOW or not earlier.options.for_gate)


def _best_chain(earlier: EarlierRuns, records: Sequence[Stored[Run]]) -> selection.Chain | None:
    """The first healthy run, else a healthy draft, else the latest of either."""
    target, options = earlier.target, earlier.options
    limit, best = max_error_rate(target.policies), list[selection.Chain]()
    for status in ("complete", "draft"):
        chains = [
            found
            for found in selection.chains([run for run in records if run.record.status == status], (target.purpose,))
            if (found.environment == earlier.environment or not earlier.needs_same_environment)
            and (not options.no_cache or _is_fresh(found.first.record, earlier))
        ]
        best += filter(None, [selection.counted(chains, limit, [earlier.environment])])
    return min(best, key=lambda found: not _is_healthy(earlier, found.last), default=None)


def _existing(target: RunTarget, options: RunOptions) -> tuple[RunPlan | None, selection.Chain | None]:
    """A plan that calls nothing, if the target has a healthy run or all of its shards; and its best run so far."""
    earlier = EarlierRuns(target, options)
    records = earlier.of_same_inputs()
    best = _best_chain(earlier, records)
    plan = RunPlan(target, options, target.purpose, calls_system=False)
    if shards := full_set(records):
        session, for_gate = target.session, options.for_gate
        return replace(plan, parent=lambda: join(session, shards, session.signing_key(options.key), for_gate)), best
    if best and _is_healthy(earlier, best.last):
        return replace(plan, parent=partial(_adopted, target, best, options)), best
    return None, best


def plan_nothing(target: RunTarget, options: RunOptions) -> RunPlan | None:
    """The plan of `plan_run`, if it needs no call."""
    return _existing(target, options)[0]


def plan_run(target: RunTarget, options: RunOptions) -> RunPlan:
    """Make sure that the target has a complete run.

    A healthy run of the same inputs is taken as it is, an unhealthy one has its errors retried, and otherwise
    a new one is made from what earlier runs and an interrupted attempt have already paid for.
    """
    plan, unhealthy = _existing(target, options)
    if unhealthy and not plan:
        with suppress(EvidenceMissing, DamagedRecord):
            plan = _plan_retry(target, options, unhealthy)
    return plan or plan_cases(target, options)


def _plan_retry(target: RunTarget, options: RunOptions, found: selection.Chain) -> RunPlan:
    run, cases = found.last, target.loaded.suite.cases

    def tasks() -> Iterator[Task]:
        for row in target.session.evidence.rows(run) if run.record.metrics["error_rate"].errors else ():
            scored = {name: check for name, check in row["checks"].items() if check["score"] != Unscored.ERROR}
            ask_again = row["error"] or (scored != row["checks"] and is_masked(row["output"]))
            prior = None if ask_again else kept_output(row, run, scored, keeps_verdicts=True)
            yield Task(cases[row["id"]], row["repeat"], prior)

    fresh = [task.prior is None for task in tasks()]
    return RunPlan(
        target,
        options,
        "retry",
        tasks=tasks,
        task_count=len(fresh),
        calls_system=any(fresh),
        parent=partial(_adopted, target, found, options),
        built_on=[run],
        variant=digest(run.record.evidence),  # its id changes if it is a draft that is adopted
        earlier=_earlier(target, options),
        resumes=True,
        fields={"environment": run.record.environment},
    )


def plan_retry(target: RunTarget, options: RunOptions, run: Stored[Run] | None = None) -> RunPlan:
    """Fill in the errors of a run, by default the one that counts. Scored results are never redone."""
    earlier = EarlierRuns(target, options)
    earlier.needs_same_environment = False
    found = selection.Chain((run,)) if run else _best_chain(earlier, earlier.of_same_inputs())
    if found is None:
        what = f"{target.loaded.suite.label} has no run of these inputs to retry"
        raise UsageError(what, fix="Run it first: evreg run")
    return _plan_retry(target, options, found)


def plan_rescore(target: RunTarget, options: RunOptions, original: Stored[Run]) -> RunPlan:
    """Grade a run's stored outputs with the target's suite. The system is never called."""
    session, suite = target.session, target.loaded.suite
    old = read_suite(session.ledger, original)
    gradable, results = same_stimulus(old, suite), read_results(session.ledger, original, old)
    session.evidence.require(original)

    def tasks() -> Iterator[Task]:
        for row in session.evidence.rows(original):
            if row["id"] in gradable:
                case, scores = suite.cases[row["id"]], kept_scores(row, original.record, old, target.loaded)
                if is_masked(row["output"]):
                    scores = dict.fromkeys(case.metrics, _MASKED) | scores
                elif options.no_cache:
                    scores = {}
                yield Task(case, row["repeat"], kept_output(row, original, scores))

    return RunPlan(
        target,
        options,
        "rescore",
        tasks=tasks,
        task_count=sum(len(results.get(name, ())) for name in gradable),
        calls_system=False,
        parent=lambda: original,
        built_on=[original],
        variant=original.id,
        earlier=_earlier(target, options),
        resumes=True,
        fields={name: getattr(original.record, name) for name in (*_INHERITED, "environment")},
    )


def plan_sample(
    target: RunTarget,
    options: RunOptions,
    repeats: Mapping[str, int] | None = None,
    checks: Collection[str] | None = None,
    *,
    follow_up: bool = False,
) -> RunPlan:
    """Fresh answers and fresh verdicts, to measure noise.

    `repeats` says how many answers to get for each case, by default as a run does. `checks` narrows the checks
    that grade them. Required checks always stay, because they decide whether a judge is asked.
    """
    suite = target.loaded.suite
    counts = {name: suite.repeats_of(case) for name, case in suite.cases.items()} if repeats is None else repeats
    wanted = {*(suite.instruments if checks is None else checks), *suite.required}
    cases = (suite.cases[name] for name in counts)
    narrowed = (replace(case, metrics=tuple(name for name in case.metrics if name in wanted)) for case in cases)
    tasks = [Task(case, repeat) for case in narrowed for repeat in range(counts[case.id])]
    if not tasks:
        raise UsageError(f"there is nothing to sample in {suite.label}")
    # A kill may leave the journal of a sample that is recorded. Resuming that would count its answers twice.
    recorded = sum(run.record.purpose == "sample" and run.record.status != "partial" for run in target.records())
    return RunPlan(
        target,
        options,
        "sample",
        tasks=lambda: tasks,
        task_count=len(tasks),
        resumes=True,
        variant=digest([dict(counts), sorted(wanted), follow_up, recorded]),
        fields={"follow_up": follow_up},
    )
