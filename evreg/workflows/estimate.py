"""What a run would call and cost, without calling anything."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from evreg.checks.judge.grader import Grader, shown_of_case
from evreg.checks.judge.prompts import Unrenderable
from evreg.models.config import SystemSpec
from evreg.models.estimate import Calls, Estimate
from evreg.models.records import Run
from evreg.project.contexts import context_filler
from evreg.project.resources import located_at
from evreg.runner.checkouts import checkout_of
from evreg.systems.base import CallFailed, Checkout
from evreg.systems.chat_prompt import ChatPrompt
from evreg.systems.dialogue import turn_count
from evreg.systems.prices import cost_of
from evreg.systems.replay import ReplaySystem
from evreg.systems.templates import as_prose
from evreg.workflows.recording import total
from evreg.workflows.run import RunRequest, subjects_for
from evreg.workflows.session import Folder, Session
from evreg.workflows.target import RunTarget

CHARACTERS_PER_TOKEN = 4
REPLY_TOKENS = 300
_RECENT_RUNS = 50


def _reply_tokens(spec: SystemSpec) -> int:
    limits = (spec.model.params.get(name) for name in ("max_tokens", "max_completion_tokens"))
    return min([REPLY_TOKENS, *(limit for limit in limits if isinstance(limit, int))])


@dataclass
class _Tally:
    spec: SystemSpec
    calls: int = 0
    characters: int = 0

    def add(self, calls: int, characters: int) -> None:
        self.calls += calls
        self.characters += calls * characters

    def priced(self, **about: Any) -> Calls:
        spec = self.spec
        usage = {"input_tokens": self.characters // CHARACTERS_PER_TOKEN, "output_tokens": _reply_tokens(spec)}
        usage["output_tokens"] *= self.calls
        # One average call is priced, since some models charge more for a long one.
        average = {name: count / max(1, self.calls) for name, count in usage.items()}
        each = 0.0 if spec.replay else cost_of(spec, average, "", os.path.expandvars(spec.endpoint))
        basis = "replayed" if spec.replay else "no price is known" if each is None else "length of the prompts"
        cost = None if each is None else each * self.calls
        about |= usage
        return Calls(**about, model=spec.model.id, calls=self.calls, cost=cost, basis=basis)


@dataclass
class _Plan:
    subject: RunTarget
    place: Checkout
    samples: int = 0
    judges: dict[str, _Tally] = field(default_factory=dict)

    def __post_init__(self) -> None:
        spec = self.subject.system.spec
        self.system = _Tally(spec)
        self.prompt = ChatPrompt(spec.chat, self.place.root) if spec.chat else None
        self.replayed = ReplaySystem(spec, self.place) if spec.replay else None

    def _asked(self, stimulus: Mapping[str, Any]) -> int:
        with suppress(CallFailed):
            if self.prompt and "turns" not in stimulus:
                return sum(len(as_prose(message.get("content"))) for message in self.prompt.messages(stimulus))
        return sum(len(as_prose(value)) for value in stimulus.values())

    def add(self, name: str, stimulus: Mapping[str, Any]) -> None:
        loaded = self.subject.loaded
        case = loaded.suite.cases[name]
        repeats = max(loaded.suite.repeats_of(case), self.replayed.repeats(name) if self.replayed else 0)
        turns = turn_count(stimulus) if "turns" in stimulus else 1
        self.samples += repeats
        self.system.add(0 if self.replayed else repeats * turns, self._asked({"id": name, **stimulus}))
        for check in loaded.checks_of(case):
            if isinstance(grader := getattr(check.check, "grader", None), Grader):
                size = _reply_tokens(self.system.spec) * CHARACTERS_PER_TOKEN
                with suppress(Unrenderable):
                    question = grader.question(shown_of_case({**stimulus, **case.key}))
                    size += len(question.system) + len(question.prompt)
                tally = self.judges.setdefault(check.name, _Tally(grader.judge.spec))
                tally.add(repeats * (turns if check.check.turn == "all" else 1), size)


def _last_cost_per_task(subject: RunTarget) -> float | None:
    ledger, spec = subject.session.ledger, subject.system.spec
    wanted = subject.project.root, subject.loaded.suite.label, subject.system.name, spec.model.id
    for filed in ledger.load(Run, list(islice(ledger.newest_first("run"), _RECENT_RUNS))):
        run = filed.record
        if (run.root, run.label, run.system, run.model.id) == wanted and run.cost is not None:
            return run.metrics["cost_per_task"].value
    return None


def _items(subject: RunTarget, options: RunRequest) -> Iterator[Calls]:
    project, suite = subject.project, subject.loaded.suite.label
    with_context = context_filler(project)
    where = project.config_position("systems", subject.system.name)
    with checkout_of(project, subject.session.top) as place, located_at(where):
        plan = _Plan(subject, place)
    for case in options.chosen(subject):
        with located_at(case.where):
            plan.add(case.id, with_context(case.stimulus))
    system = plan.system.priced(suite=suite, role="system", name=subject.system.name)
    if system.calls and (each := _last_cost_per_task(subject)) is not None:
        system = system.model_copy(update={"cost": each * plan.samples, "basis": "its last run"})
    yield system
    yield from (tally.priced(suite=suite, role="judge", name=check) for check, tally in sorted(plan.judges.items()))


def estimate(suites: Sequence[str], options: RunRequest, cwd: Folder = None) -> Estimate:
    """For a run from scratch: nothing is taken off for reused runs, cached verdicts or failed required checks."""
    subjects = subjects_for(Session(cwd, fetch=options.fetches), suites, options)
    items = [item for subject in subjects for item in _items(subject, options)]
    systems, judges = ([item for item in items if item.role == role] for role in ("system", "judge"))
    return Estimate(
        calls=sum(item.calls for item in items),
        system_calls=sum(item.calls for item in systems),
        judge_calls=sum(item.calls for item in judges),
        cost=total(item.cost for item in items),
        system_cost=total(item.cost for item in systems),
        judge_cost=total(item.cost for item in judges) if judges else 0.0,
        items=items,
    )
