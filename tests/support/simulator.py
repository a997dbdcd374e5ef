"""Projects, edits and results in memory, for stating the gate's laws. There is no Git here, and no process."""

import random
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property

from evreg.gating.decision import conclude, find
from evreg.gating.edits.classify import classify
from evreg.gating.inputs import GateInput, SideRuns, SuiteInput
from evreg.gating.planning import next_steps
from evreg.models.facts import Measured
from evreg.models.outcomes import Sample, Unscored
from evreg.models.records import ModelIdentity, Run
from tests.support.scenarios import Files

START = datetime(2030, 1, 1, tzinfo=UTC)
MOST_STEPS = 200


@dataclass(frozen=True)
class Commit:
    name: str
    files: Files
    branch: str = "change"


@dataclass
class World:
    """A ledger, and the calls that filled it. The n-th call of a system on a case always has the same luck."""

    seed: int
    ledger: list = field(default_factory=list)
    outputs: dict = field(default_factory=dict)  # (run, case, repeat) -> what was said
    asked: Counter = field(default_factory=Counter)
    down: frozenset = frozenset()  # the cases on which the provider fails, for every system
    now: datetime = START
    served: str = "m1"

    def copy(self):
        return replace(self, ledger=[*self.ledger], outputs={**self.outputs}, asked=self.asked.copy())

    @property
    def calls(self):
        return self.asked.total()

    def _call(self, system, name, case):
        self.asked[system.name, name] += 1
        luck = random.Random(f"{self.seed} {system.name} {name} {self.asked[system.name, name]}")
        return None if name in self.down else system.answer(name, case, luck)

    def append(self, commit, files, said, purpose, checks=None, **fields):
        """`said` holds each case's outputs, each with the call that it was copied from, if any."""
        run_id, results = f"run{len(self.ledger)}", {}
        for name, outputs in said.items():
            graded = [check for check in files.suite.cases[name].metrics if checks is None or check in checks]
            samples = []
            for repeat, (output, origin) in enumerate(outputs):
                self.outputs[run_id, name, repeat] = output, origin or (run_id, repeat)
                scores = {check: files.checks[check].grade(files.cases[name], output) for check in graded}
                samples.append(Sample(scores, "outage" if output is None else None, replays=origin))
            results[name] = tuple(samples)
        self.now += timedelta(seconds=1)
        errors = [sample.errored for samples in results.values() for sample in samples]
        run = Run.model_construct(
            purpose=purpose,
            status="complete",
            created=self.now.isoformat(),
            commit=commit.name,
            branch=commit.branch,
            environment="ci",
            model=ModelIdentity(),
            model_hash="",
            system_hash=commit.files.system.name,
            source_hash=commit.files.system.name,
            served_models=(self.served,),
            ruled_error_rate=sum(errors) / max(1, len(errors)),
            **fields,
        )
        self.ledger.append(Measured(run_id, run, files.suite, results, len(self.ledger)))
        return self.ledger[-1]

    def records(self, commit):
        return [record for record in self.ledger if record.run.system_hash == commit.files.system.name]

    def _stored(self, commit, files, name, repeat):
        for record in self.records(commit):
            same = (
                name in record.results
                and record.suite.cases[name].stimulus_hash == files.suite.cases[name].stimulus_hash
            )
            output, origin = self.outputs.get((record.id, name, repeat), (None, None))
            if same and output is not None and record.run.purpose != "sample":
                return output, origin
        return None

    def run(self, commit, files=None, *, reuse=False, **fields):
        """`evreg run`, or with `reuse`, `run --if-needed`. `files` may be another commit's suite."""
        files, system = files or commit.files, commit.files.system
        said = {
            name: [
                (reuse and self._stored(commit, files, name, repeat)) or (self._call(system, name, case), None)
                for repeat in range(files.repeats)
            ]
            for name, case in files.cases.items()
        }
        return self.append(commit, files, said, "measure" if files is commit.files else "suite_from", **fields)

    def _again(self, commit, files, need):
        """A retry or a re-score: the stored outputs, and for a retry new calls where there are none."""
        parent = next(record for record in self.ledger if record.id == need.run)
        said = {}
        for name, samples in parent.results.items():
            if name in files.cases and parent.suite.cases[name].stimulus_hash == files.suite.cases[name].stimulus_hash:
                stored = (self.outputs[parent.id, name, repeat] for repeat in range(len(samples)))
                asks = need.kind == "retry"
                said[name] = [
                    (output, origin)
                    if output
                    else ((asks and self._call(commit.files.system, name, files.cases[name])) or None, None)
                    for output, origin in stored
                ]
        self.append(commit, files, said, need.kind, parent=parent.id)

    def meet(self, need, pair):
        sides = {"candidate": pair.candidate, "baseline": pair.main}
        commit, files = sides[need.side], sides[need.suite_from].files
        if need.kind == "run":
            self.run(commit, files, reuse=True, for_gate=True)
        elif need.kind == "sample":
            system = commit.files.system
            said = {
                n: [(self._call(system, n, files.cases[n]), None) for _ in range(times)] for n, times in need.repeats
            }
            self.append(commit, files, said, "sample", need.checks, follow_up=need.follow_up)
        else:
            parent = next(record for record in self.ledger if record.id == need.run)
            if need.kind == "retry":
                files = next(
                    side.files for side in (commit, *sides.values()) if side.files.suite.hash == parent.suite.hash
                )
            self._again(commit, files, need)

    def gate_input(self, pair, sampling=False):
        ours, theirs = (
            SideRuns(
                name, commit.name, commit.files.system.name, commit.files.suite, self.records(commit), None, ["main"]
            )
            for name, commit in (("HEAD", pair.candidate), ("main", pair.main))
        )
        earlier = [record for record in self.ledger if record.run.branch == "change" and record not in ours.records]
        suite = SuiteInput(ours.suite.name, False, ours, theirs, pair.fork.suite, earlier=earlier)
        definitions = (files.definitions for files in (pair.candidate.files, pair.main.files, pair.fork))
        return GateInput("HEAD", "main", *definitions, [suite], self.now, sampling=sampling, changes=pair.changes)

    def gate(self, pair):
        """`evreg gate`."""
        gate = self.gate_input(pair)
        return conclude(gate, find(gate))

    def gate_run(self, pair):
        """`evreg gate --run`."""
        tried = set()
        for _ in range(MOST_STEPS):
            gate = self.gate_input(pair, sampling=True)
            result = conclude(gate, found := find(gate))
            if not (steps := next_steps(gate, found, result, tried, lambda need: {})):
                return result
            for step in steps:
                tried.add(step.key)
                self.meet(step.work, pair)
        raise AssertionError("meeting the needs does not end")


@dataclass(frozen=True)
class Pair:
    """A change before the gate. `forked` is main as the branch left it, if main has moved since."""

    candidate: Commit
    main: Commit
    forked: Files | None = None

    @classmethod
    def of(cls, candidate, main, forked=None, name="head"):
        return cls(Commit(name, candidate), Commit("main", main, "main"), forked)

    @property
    def fork(self):
        return self.forked or self.main.files

    @cached_property
    def changes(self):
        return classify(self.fork.definitions, self.candidate.files.definitions)


def worsened(record, chance):
    """The record with one result lowered, or made an error, uncertain or missing."""
    failing = [name for name, samples in record.results.items() if 0.0 in samples[0].scores.values()]
    name = chance.choice(failing if failing and chance.random() < 0.7 else sorted(record.results))
    first, *rest = record.results[name]
    check, how = (
        min(first.scores, key=lambda name: (first.scores[name] != 0.0, chance.random())),
        chance.choice(["lower", "error", "failed call", "uncertain", "missing"]),
    )
    if how == "missing":
        return replace(record, results={case: found for case, found in record.results.items() if case != name})
    if how == "failed call":
        first = Sample(dict.fromkeys(first.scores, Unscored.ERROR), "outage")
    elif isinstance(first.scores[check], float):
        first = replace(first, scores=first.scores | {check: 0.0 if how == "lower" else Unscored(how)})
    return replace(record, results={**record.results, name: (first, *rest)})
