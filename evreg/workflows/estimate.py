"""What plans would call and cost, without calling anything."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain, islice, product
from pathlib import Path
from statistics import fmean
from typing import Any

from evreg.checks.base import Case as CheckedCase
from evreg.checks.base import Output
from evreg.checks.judge.grader import Grader, shown_of, shown_of_case
from evreg.checks.judge.model import verdict_key
from evreg.checks.judge.prompts import Unrenderable
from evreg.checks.turns import whole_conversation
from evreg.errors import EvregError
from evreg.hashing import digest
from evreg.ledger.contents import Objects
from evreg.models.config import SystemSpec
from evreg.models.estimate import Calls, Estimate
from evreg.models.facts import Measured
from evreg.models.outcomes import Sample, total
from evreg.models.records import Run, Stored
from evreg.models.suite import Case
from evreg.project.resources import located_at
from evreg.runner.checkouts import checkout_of
from evreg.runner.engine import Task
from evreg.systems.base import CallFailed, Checkout
from evreg.systems.chat_prompt import ChatPrompt
from evreg.systems.dialogue import as_prose, turn_count
from evreg.systems.prices import CHARACTERS_PER_TOKEN, cost_of
from evreg.systems.recording.store import ReplyStore
from evreg.systems.replay import ReplaySystem
from evreg.workflows.judging.session import JudgeTask
from evreg.workflows.outputs import why_scores_only
from evreg.workflows.plans import RunPlan
from evreg.workflows.recording import new_run
from evreg.workflows.target import RunTarget

REPLY_TOKENS = 300
_RECENT_RUNS = 50
_RECENT_ROWS = 200


def _reply_tokens(spec: SystemSpec) -> int:
    limits = (spec.model.params.get(name) for name in ("max_tokens", "max_completion_tokens", "max_output_tokens"))
    return min([REPLY_TOKENS, *(limit for limit in limits if isinstance(limit, int))])


@dataclass
class _Tally:
    """The calls to one system or judge."""

    spec: SystemSpec
    calls: int = 0
    characters: int = 0
    answers: int = 0  # that the calls give or grade

    def add(self, calls: int, characters: int) -> None:
        """The calls for one answer."""
        self.answers += 1
        self.calls += calls
        self.characters += calls * characters

    def priced(self, **about: Any) -> Calls:
        spec = self.spec
        usage = {"input_tokens": self.characters // CHARACTERS_PER_TOKEN, "output_tokens": _reply_tokens(spec)}
        usage["output_tokens"] *= self.calls
        # One average call is priced, since some models charge more for a long one.
        average = {name: count / max(1, self.calls) for name, count in usage.items()}
        each = cost_of(spec, average, "", os.path.expandvars(spec.endpoint)) if self.calls else 0.0
        basis = "no price is known" if each is None else "length of the prompts" if self.calls else "stored outputs"
        cost = None if each is None else each * self.calls
        about |= usage
        return Calls(
            **about, model=spec.model.id, calls=self.calls, cost=cost, basis="replayed" if spec.replay else basis
        )


def _is_stored(replies: ReplyStore, grader: Grader, data: Mapping[str, Any], name: str, seen: set[object]) -> bool:
    """Whether the judge's verdict on `data` is stored, or will be by the time that it is wanted."""
    here = Checkout(Path(), Path())
    with suppress(Unrenderable, EvregError):
        key = verdict_key(grader.judge.fingerprint(here.expand, here.env), grader.question(data, name).request)
        return not _is_new(key.name, seen) or any(replies.find(key, ""))
    return False


def _is_new(work: object, seen: set[object]) -> bool:
    is_new = work not in seen
    seen.add(work)
    return is_new


class _CallCounter:
    """`seen` are the answers and verdicts that are counted already, and that this plan would reuse."""

    def __init__(self, target: RunTarget, replies: ReplyStore, seen: set[object]) -> None:
        self.target, self.replies, self.seen = target, replies, seen
        project, spec = target.project, target.system.spec
        self.system = _Tally(spec)
        self.judges: dict[str, _Tally] = {}
        self.with_context = project.context_filler()
        where = project.config_position("systems", target.system.name)
        with checkout_of(project, target.session.top) as checkout, located_at(where):
            self.prompt = ChatPrompt(spec.chat, checkout.root) if spec.chat else None
            self.replayed = ReplaySystem(spec, checkout) if spec.replay else None

    def _prompt_length(self, stimulus: Mapping[str, Any]) -> int:
        with suppress(CallFailed):
            if self.prompt and "turns" not in stimulus:
                return sum(len(as_prose(message.get("content"))) for message in self.prompt.messages(stimulus))
        return sum(len(as_prose(value)) for value in stimulus.values())

    def repeats_of(self, case: Case) -> int:
        return max(self.target.loaded.suite.repeats_of(case), self.replayed.repeats(case.id) if self.replayed else 0)

    def _needs_verdict(self, task: Task, stimulus: Mapping[str, Any], name: str, grader: Grader) -> bool:
        if not task.prior:
            return _is_new((self._answer_to(task), task.case.key_hash, grader.judged.hash), self.seen)
        if name in task.prior["checks"] or not task.prior["output"]:
            return False
        case, output = CheckedCase({"id": task.case.id, **stimulus, **task.case.key}), Output(task.prior["output"])
        shown = shown_of(whole_conversation(case, output), output)
        return not _is_stored(self.replies, grader, shown, task.case.id, self.seen)

    def _answer_to(self, task: Task) -> object:
        return self.target.system_hash, task.case.id, task.case.stimulus_hash, task.repeat

    def add(self, task: Task) -> None:
        case, stimulus = task.case, self.with_context(task.case.stimulus)
        turns = turn_count(stimulus) if "turns" in stimulus else 1
        if not (task.prior or self.replayed) and _is_new(self._answer_to(task), self.seen):
            self.system.add(turns, self._prompt_length({"id": case.id, **stimulus}))
        for check in self.target.loaded.checks_of(case):
            grader = getattr(check.check, "grader", None)
            if isinstance(grader, Grader) and self._needs_verdict(task, stimulus, check.name, grader):
                size = _reply_tokens(self.system.spec) * CHARACTERS_PER_TOKEN
                with suppress(Unrenderable):
                    question = grader.question(shown_of_case({**stimulus, **case.key}))
                    size += len(question.system) + len(question.prompt)
                tally = self.judges.setdefault(check.name, _Tally(grader.judge.spec))
                tally.add(turns if check.check.turn == "all" else 1, size)


def _recent_runs(target: RunTarget) -> list[Stored[Run]]:
    """Of the same suite and system, newest first."""
    wanted = target.project.root, target.loaded.suite.label, target.system.name
    runs = target.session.ledger.newest_runs(_RECENT_RUNS)
    return [run for run in runs if (run.record.root, run.record.label, run.record.system) == wanted]


def _as_last_graded(judge: Calls, answers: int, target: RunTarget, recent: Sequence[Stored[Run]]) -> Calls:
    """Only an earlier run can tell how long the answers, and the judge's replies, really are."""
    session, instrument = target.session, target.loaded.suite.instruments[judge.name]
    alike = (run for run in recent if run.record.judge_cost and run.record.instruments.get(judge.name) == instrument)
    if (last := next(alike, None)) and not why_scores_only(session, last, reveal=True):
        graded = (row["checks"].get(judge.name, {}) for row in islice(session.evidence.rows(last), _RECENT_ROWS))
        if paid := [cost for check in graded if (cost := check.get("details", {}).get("cost"))]:
            return judge.model_copy(update={"cost": fmean(paid) * answers, "basis": "its last run"})
    return judge


def _as_last_time(system: Calls, answers: int, recent: Sequence[Run]) -> Calls:
    """An app may make several model calls for one answer, which only its earlier runs can tell."""
    update: dict[str, Any] = {}
    if calls := next((run.calls_per_answer for run in recent if run.calls_per_answer), None):
        update["calls"] = max(system.calls, round(calls * answers))
    costs = (run.metrics["cost_per_task"].value for run in recent if run.cost is not None)
    if (cost := next(costs, None)) is not None:
        update |= {"cost": cost * answers, "basis": "its last run"}
    return system.model_copy(update=update)


def _items(plan: RunPlan, label: str, seen: set[object]) -> Iterator[Calls]:
    target = plan.target
    stored = plan.earlier.replies(plan.built_on) if plan.earlier and plan.built_on else ReplyStore()
    with closing(stored) as replies, closing(plan.open_journal()) as journal:
        replies.add(call for _, call in journal.replies())
        counter = _CallCounter(target, replies, seen if plan.earlier else set())
        fresh = (Task(case, repeat) for case in plan.cases for repeat in range(counter.repeats_of(case)))
        for case, repeat, prior in chain(plan.tasks(), fresh):
            if not journal.has(case.id, repeat):
                with located_at(case.where):
                    counter.add(Task(case, repeat, journal.unscored(case.id, repeat) or prior))
    seen |= counter.seen
    system = counter.system.priced(suite=label, role="system", name=target.system.name)
    recent = _recent_runs(target) if system.calls or counter.judges else []
    of_model = [run.record for run in recent if run.record.model.id == system.model]
    yield _as_last_time(system, counter.system.answers, of_model) if system.calls else system
    for check, tally in sorted(counter.judges.items()):
        yield _as_last_graded(tally.priced(suite=label, role="judge", name=check), tally.answers, target, recent)


def _judge_item(task: JudgeTask[Any]) -> Calls:
    grader, tally = task.judging.grader, _Tally(task.judging.grader.judge.spec)
    with task.recording() as (_, recorder):
        for (name, data), order in product(task.items, task.judging.orders):
            if not _is_stored(recorder.store, grader, order(data), name, set()):
                with suppress(Unrenderable):
                    question = grader.question(order(data))
                    tally.add(1, len(question.system) + len(question.prompt))
    return tally.priced(suite=grader.name, role="judge", name=grader.judge.name)


def as_if_done(plan: RunPlan) -> Measured:
    """A perfect result of the plan, from which the gate can tell what it would need next."""
    target, suite = plan.target, plan.target.loaded.suite
    results = {
        name: (Sample(dict.fromkeys(case.metrics, 1.0)),) * suite.repeats_of(case) for name, case in suite.cases.items()
    }
    status = "draft" if target.uncommitted() else "complete"
    fields = plan.record_fields() | {"purpose": target.purpose, "status": status, "for_gate": True}
    run = new_run(target.session, suite, results, Objects(), {}, **fields)
    return Measured(digest(run.model_dump(mode="json")), run, suite, results, position=sys.maxsize)


def estimate_plans(
    plans: Iterable[RunPlan],
    label: Callable[[RunPlan], str] = lambda plan: plan.target.loaded.suite.label,
    judging: Iterable[JudgeTask[Any]] = (),
) -> Estimate:
    """An upper bound: which replies a changed system can reuse is known only once it runs."""
    seen: set[object] = set()
    items = [item for plan in plans if not plan.is_done for item in _items(plan, label(plan), seen)]
    items += map(_judge_item, judging)
    systems, judges = ([item for item in items if item.role == role] for role in ("system", "judge"))

    def cost(chosen: list[Calls]) -> float | None:
        return total([0.0, *(item.cost for item in chosen)])

    return Estimate(
        calls=sum(item.calls for item in items),
        system_calls=sum(item.calls for item in systems),
        judge_calls=sum(item.calls for item in judges),
        cost=cost(items),
        system_cost=cost(systems),
        judge_cost=cost(judges),
        items=items,
    )
