"""Answering and scoring a suite's samples, each of which is written to a journal as it is finished."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from evreg.checks.base import Output, SlowCheck
from evreg.models.outcomes import Evidence
from evreg.models.suite import Case
from evreg.project.project import Project
from evreg.project.resources import located_at
from evreg.project.suites import LoadedSuite
from evreg.runner.answering import answer
from evreg.runner.journal import Journal
from evreg.runner.read_log import ReadLog
from evreg.runner.scoring import score, unanswered
from evreg.systems.caller import Caller
from evreg.systems.recording.recorder import Recorder, Tape
from evreg.systems.run_context import RunContext


class Task(NamedTuple):
    """One repeat of one case. With `prior`, its output and whatever checks it lists are kept."""

    case: Case
    repeat: int
    prior: Evidence | None = None


@dataclass(eq=False, repr=False)
class Engine:
    """Samples that the journal already holds are skipped, which is how a run resumes."""

    suite: LoadedSuite
    project: Project  # whose system answers, and whose files `context_ref` names
    journal: Journal
    recorder: Recorder
    run_context: RunContext
    caller: Caller | None
    reads: ReadLog | None

    def __post_init__(self) -> None:
        self.with_context = self.project.context_filler()
        self.context_id = lru_cache(maxsize=64)(self.project.context_id)
        self.has_slow_checks = any(loaded.is_slow for loaded in self.suite.all_checks())

    async def start_checks(self) -> None:
        cases = self.suite.suite.cases.values()
        for loaded in self.suite.all_checks():
            loaded.check.learn_cases(case.key for case in cases if loaded.name in case.metrics)
            if isinstance(loaded.check, SlowCheck):
                with self.run_context.tolerating(loaded.name), located_at(loaded.where):
                    await loaded.check.start(self.run_context)

    async def _answer(self, case: Case, stimulus: Mapping[str, Any], repeat: int, tape: Tape) -> Evidence:
        assert self.caller
        call = await answer(self.caller, case, stimulus, repeat)
        if tape.must_start_over:
            tape.start_over()
            call = await answer(self.caller, case, stimulus, repeat)
        output, error, latency_ms, attempts = call
        row: Evidence = {
            "id": case.id,
            "repeat": repeat,
            "case": {},
            "output": output,
            "error": error,
            "latency_ms": latency_ms,
            "attempts": attempts,
            "checks": {},
        }
        if reference := stimulus.get("context_ref"):
            row["context_id"] = self.context_id(reference)
        if tape.calls:
            if original := tape.original:
                row["replays"] = original, repeat
            tape.move_calls_to(row)
        return row

    async def complete(self, task: Task) -> None:
        case, repeat, prior = task
        if self.journal.has(case.id, repeat):
            return
        stimulus = self.with_context(case.stimulus) if "context_ref" in case.stimulus else case.stimulus
        checks = self.suite.checks_of(case)
        with self.recorder.tape(case.id, repeat) as tape:
            row = self.journal.unscored(case.id, repeat) or prior or await self._answer(case, stimulus, repeat, tape)
            row["case"] = {"id": case.id, **case.stimulus, **case.key}
            kept = row["checks"]
            if row["output"] is None:
                # An error page is never graded as an answer.
                row["checks"] = unanswered(checks, row["case"])
            elif not kept or any(loaded.name not in kept for loaded in checks):
                output = Output(row["output"])
                row["output"] = dict(output)  # the evidence keeps the thinking apart from the answer
                output["latency_ms"] = row["latency_ms"]
                if self.has_slow_checks and not prior and any(loaded.is_slow for loaded in checks):
                    self.journal.add_unscored(row)
                row["checks"] = await score(checks, {**row["case"], **stimulus}, output, self.run_context, kept)
            tape.move_calls_to(row)
        self.journal.add(row, may_wait=True)
        if self.reads:
            self.reads.check_now_and_then()
