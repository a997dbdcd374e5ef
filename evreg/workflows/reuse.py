"""What earlier runs have already paid for: whole runs, and the outputs of single cases."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import islice

from evreg.errors import EvregError
from evreg.ledger.contents import read_suite
from evreg.models.outcomes import CheckEvidence, Evidence, Unscored
from evreg.models.records import Run, Stored
from evreg.models.suite import Case, Suite
from evreg.runner.engine import Task
from evreg.runner.journal import SampleKey
from evreg.systems.secrets import is_masked
from evreg.workflows.options import RunOptions
from evreg.workflows.session import environment_label
from evreg.workflows.sides import trusted
from evreg.workflows.target import RunTarget

LIFETIME = timedelta(days=30)
# Only so many runs are read, so that the work does not grow with the ledger.
MAX_SOURCES = 6
# Noise samples are left out, because a change's results chose their cases.
_REUSABLE_PURPOSES = ("measure", "retry", "rescore", "suite_from")


def same_stimulus(old: Suite, new: Suite) -> set[str]:
    """The cases whose stored outputs answer the new suite's case too."""
    shared = old.cases.keys() & new.cases.keys()
    return {name for name in shared if old.cases[name].stimulus_hash == new.cases[name].stimulus_hash}


def kept_output(row: Evidence, source: Stored[Run], checks: dict[str, CheckEvidence]) -> Evidence:
    """A stored row as the start of a new one, which names the sample that first gave this output."""
    return {
        **row,
        "checks": checks,
        "replays": row.get("replays") or (source.id, row["repeat"]),
        "answered": row.get("answered", source.record.created),
    }


def kept_scores(row: Evidence, old: Suite, new: Suite) -> dict[str, CheckEvidence]:
    """The row's scores that grading again would only repeat, under today's names for their checks.

    A judge is asked again: its own verdict is reused only if the very same request is made.
    """
    before, case = old.cases[row["id"]], new.cases[row["id"]]
    if before.key_hash != case.key_hash or _required(old, before) != _required(new, case):
        return {}
    kept = {}
    for name in case.metrics:
        instrument = new.instruments[name]
        # The checks that are written inside a case share one instrument, so only their names tell them apart.
        names = [name] if instrument.type == "per_case" else before.metrics
        same = (other for other in names if other in before.metrics and old.instruments[other].hash == instrument.hash)
        found = next((row["checks"][other] for other in same), None)
        if found and not instrument.judge and not isinstance(found["score"], str):
            kept[name] = found
    return kept


def _required(suite: Suite, case: Case) -> set[str]:
    return {suite.instruments[name].hash for name in case.metrics if suite.instruments[name].required}


def without_errors(row: Evidence) -> dict[str, CheckEvidence]:
    return {name: check for name, check in row["checks"].items() if check["score"] != Unscored.ERROR}


@dataclass
class EarlierRuns:
    """The stored runs that a new run of `target` may be built on."""

    target: RunTarget
    options: RunOptions

    @cached_property
    def environment(self) -> str:
        return environment_label(self.options.environment)

    @cached_property
    def needs_same_environment(self) -> bool:
        """Latency is compared only within one environment, so a run from another would just stop the gate."""
        return self.options.environment is not None or self.target.has_latency_rule

    def trusts(self, run: Stored[Run]) -> bool:
        if self.options.trusts:
            return self.options.trusts(run)
        runners = [policy.trusted_runners for policy in self.target.policies]
        return bool(trusted(self.target.session, [run], runners, self.target.project.signers))

    def of_same_inputs(self) -> list[Stored[Run]]:
        """The trusted records of exactly these inputs, oldest first. Drafts and shards are among them."""
        return [
            run
            for run in self.target.records()
            if (run.record.status != "partial" or run.record.purpose == "shard") and self.trusts(run)
        ]

    @cached_property
    def _baselines(self) -> list[RunTarget]:
        """The same suite at the revisions that this run will be compared with."""
        target = self.target
        projects = [*([target.project] if target.purpose != "measure" else ()), *self.options.baselines]
        found = []
        for project in projects:
            with suppress(EvregError):  # a change may mend definitions that do not load
                if loaded := project.suite(*target.key):
                    project.system(loaded)
                    found.append(RunTarget(target.session, project, project, loaded))
        return found

    def _may_build_on(self, run: Stored[Run]) -> bool:
        record = run.record
        # A laptop may build on CI's results, but not the other way round.
        anywhere = self.environment == "local" and not self.needs_same_environment
        return (
            (run in self.options.also_from or (record.status != "partial" and record.purpose in _REUSABLE_PURPOSES))
            and not record.imported
            and (anywhere or record.environment == self.environment)
            and not self.has_expired(record.created)
            and (run in self.options.also_from or self.trusts(run))
        )

    def has_expired(self, time: str) -> bool:
        return self.target.session.now - datetime.fromisoformat(time) > LIFETIME

    def _sources(self, *groups: Iterable[Stored[Run]]) -> list[Stored[Run]]:
        """The first few usable runs of each group, in order."""
        usable = (islice(filter(self._may_build_on, group), MAX_SOURCES) for group in groups)
        return list({run.id: run for group in usable for run in group}.values())

    @cached_property
    def _of_same_system(self) -> list[Stored[Run]]:
        """The baseline's runs come first, so that a case pairs with itself at the gate.

        Older runs come before newer ones, so that running again and then editing the suite re-rolls nothing.
        """
        target = self.target
        if self.options.no_cache or target.system.spec.replay:
            return []
        of_baselines = [
            run
            for baseline in self._baselines
            if baseline.system_hash == target.system_hash
            for run in baseline.records()
            # A record without counts of calls is from before system hashes were stored.
            if run.record.system_hash or run.record.calls is None
        ]
        indexed = target.session.ledger.find(Run, ("system", target.system_hash), local=True)
        indexed.sort(key=lambda run: run.record.status == "draft")
        label = target.loaded.suite.label
        return self._sources(
            of_baselines,
            (run for run in indexed if run.record.label == label),
            (run for run in reversed(indexed) if run.record.label == label),
            (run for run in indexed if run.record.label != label),
            (run for run in self.options.also_from if run.record.system_hash == target.system_hash),
        )

    def outputs_in(self, source: Stored[Run], wanted: Collection[SampleKey]) -> Iterator[Task]:
        session, suite = self.target.session, self.target.loaded.suite
        old = read_suite(session.ledger, source)
        same = same_stimulus(old, suite)
        if same.isdisjoint(case for case, _ in wanted):
            return
        for row in session.evidence.rows(source):
            if row["id"] not in same or row["error"] or (row["id"], row["repeat"]) not in wanted:
                continue
            case, kept = suite.cases[row["id"]], kept_output(row, source, kept_scores(row, old, suite))
            gradable = len(kept["checks"]) == len(case.metrics) or not is_masked(row["output"])
            if gradable and not self.has_expired(kept["answered"]):
                yield Task(case, row["repeat"], kept)

    def outputs(self, cases: Sequence[Case]) -> "StoredOutputs":
        """The samples of these cases that need no call to the system."""
        suite = self.target.loaded.suite
        lacking = {(case.id, repeat) for case in cases for repeat in range(suite.repeats_of(case))}
        found = {}
        for source in self._of_same_system:
            with suppress(EvregError):  # evidence that is purged, damaged or out of reach means calling again
                if keys := {(task.case.id, task.repeat) for task in self.outputs_in(source, lacking)}:
                    found[source.id] = source, keys
                    lacking -= keys
            if not lacking:
                break
        return StoredOutputs(self, list(found.values()), lacking)


@dataclass(frozen=True)
class StoredOutputs:
    """Holds only which run has which sample. The outputs are read again when they are used."""

    earlier: EarlierRuns
    found: Sequence[tuple[Stored[Run], set[SampleKey]]]
    lacking: set[SampleKey]

    def __len__(self) -> int:
        return sum(len(keys) for _, keys in self.found)

    def __iter__(self) -> Iterator[Task]:
        for source, keys in self.found:
            yield from self.earlier.outputs_in(source, keys)
