"""What earlier runs have already paid for: whole runs, outputs, the replies to model calls, and judges' verdicts."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from evreg.errors import EvregError
from evreg.ledger.contents import read_suite
from evreg.ledger.privacy import WITHHELD
from evreg.models.metrics import LATENCY
from evreg.models.outcomes import CheckEvidence, Evidence, RecordedCall, Unscored
from evreg.models.records import Run, Stored
from evreg.models.suite import Case, Suite
from evreg.project.instruments import PER_CASE
from evreg.project.project import Project
from evreg.project.suites import LoadedSuite
from evreg.runner.engine import Task
from evreg.runner.journal import SampleKey
from evreg.runner.spending import WHOLE_SYSTEM, calls_of
from evreg.systems.recording.recorder import ServedModels, sample_name
from evreg.systems.recording.store import ReplyStore, has_expired
from evreg.systems.secrets import is_masked
from evreg.workflows.options import RunOptions
from evreg.workflows.session import environment_label
from evreg.workflows.sides import trusted
from evreg.workflows.target import RunTarget

# Only so many runs are read, so that the work does not grow with the ledger.
_SOURCES_OF_A_KIND = 3
_RECENT_RUNS = 100
# Noise samples are left out, because a change's results chose their cases. So are experiments: their best is lucky.
_REUSABLE_PURPOSES = ("measure", "retry", "rescore", "suite_from")


def same_stimulus(old: Suite, new: Suite) -> set[str]:
    """The cases whose stored outputs answer the new suite's case too."""
    shared = old.cases.keys() & new.cases.keys()
    return {name for name in shared if old.cases[name].stimulus_hash == new.cases[name].stimulus_hash}


def _reused(calls: Iterable[RecordedCall], source: Stored[Run]) -> list[RecordedCall]:
    return [{**call, "reused": True, "source": source.id} for call in calls]


def kept_output(
    row: Evidence, source: Stored[Run], checks: dict[str, CheckEvidence], *, keeps_verdicts: bool = False
) -> Evidence:
    """A stored row as the start of a new one, which names the sample that first gave this output."""
    answered = (call for call in row.get("calls", ()) if "served" in call or "reply" in call or call.get("cost") != 0)
    return {
        **{name: value for name, value in row.items() if name != WITHHELD},  # type: ignore[typeddict-item]
        "checks": checks,
        "calls": _reused((call for call in answered if call["role"] == "system" or keeps_verdicts), source),
        "replays": row.get("replays") or (source.id, row["repeat"]),
        "answered": row.get("answered", source.record.created),
    }


def kept_scores(row: Evidence, source: Run, old: Suite, new: LoadedSuite) -> dict[str, CheckEvidence]:
    """The row's scores that it would cost something to get again, under today's names for their checks.

    A judge is asked again, since its stored verdict is found by the whole request. A masked output cannot be graded
    again, because the mask may hide the very thing that a check looks for.
    """
    before, case, is_final = old.cases[row["id"]], new.suite.cases[row["id"]], is_masked(row["output"])
    if before.key_hash != case.key_hash or _required(old, before) != _required(new.suite, case):
        return {}
    kept = {}
    for check in new.checks_of(case):
        instrument = new.suite.instruments[check.name]
        # The checks that are written inside a case share one instrument, so only their names tell them apart.
        names = {check.name}.intersection(before.metrics) if instrument.type == PER_CASE else before.metrics
        found = next((row["checks"][name] for name in names if old.instruments[name].hash == instrument.hash), None)
        is_dear = check.is_slow and not (instrument.judge and source.stored_replies)
        if (
            found
            and found["score"] != Unscored.ERROR
            and (is_final or (is_dear and not isinstance(found["score"], str)))
        ):
            kept[check.name] = found
    return kept


def _required(suite: Suite, case: Case) -> set[str]:
    return {suite.instruments[name].hash for name in case.metrics if suite.instruments[name].required}


@dataclass(eq=False, repr=False)
class EarlierRuns:
    """The stored runs that a new run of `target` may be built on."""

    target: RunTarget
    options: RunOptions

    @cached_property
    def environment(self) -> str:
        return environment_label(self.options.environment)

    @cached_property
    def measures_latency(self) -> bool:
        """Whether a check, or any side's rule at any stage, may be broken by a slower app."""
        target = self.target
        in_checks = any(instrument.type == "latency" for instrument in target.loaded.suite.instruments.values())
        sides = [(target.project, target.key[0]), (target.suite_project, target.key[0])]
        sides += ((baseline.project, baseline.key[0]) for baseline in self._baselines)
        policies = (policy for project, suite in sides for policy in project.policies.values() if policy.covers(suite))
        return in_checks or any(rule.metric in LATENCY for policy in policies for rule in policy.rules)

    @cached_property
    def needs_same_environment(self) -> bool:
        """Latency is compared only within one environment, so a run from another would just stop the gate."""
        compared = (rule.metric for policy in self.target.policies for rule in policy.comparisons)
        return self.options.environment is not None or any(metric in LATENCY for metric in compared)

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

    def _same_suite_in(self, projects: Iterable[Project]) -> Iterator[RunTarget]:
        """Where a project lacks the suite, it may have it under a name that this revision lacks."""
        target, (name, holdout) = self.target, self.target.key
        for project in projects:
            with suppress(EvregError):  # a change may mend definitions that do not load
                gone = project.suite_paths.keys() - target.suite_project.suite_paths.keys()
                for other in [name] if name in project.suite_paths else sorted(gone):
                    if loaded := project.suite(other, holdout):
                        _ = project.system(loaded), project.policies
                        yield RunTarget(target.session, project, project, loaded)

    @cached_property
    def _baselines(self) -> list[RunTarget]:
        """The same suite at the revisions that this run will be compared with."""
        own = [self.target.project] if self.target.purpose != "measure" else []
        return list(self._same_suite_in([*own, *self.options.baselines]))

    def _runs_of_parents(self) -> Iterator[Stored[Run]]:
        """After a merge, these are the runs of main before it and of the branch that was merged."""
        session, commit = self.target.session, self.target.project.tree.commit
        parents = (session.history.git.maybe("rev-list", "--no-walk", f"{commit}^@") or "").split()
        for target in self._same_suite_in(map(session.project_at, parents)):
            yield from target.records()

    @cached_property
    def _recent(self) -> list[Stored[Run]]:
        """The project's latest runs, newest first."""
        with suppress(EvregError):
            found = self.target.session.ledger.newest_runs(_RECENT_RUNS)
            return [run for run in found if run.record.root == self.target.project.root]
        return []

    @cached_property
    def last_served(self) -> dict[str, Sequence[str]]:
        """Any recent run may show that a name now stands for another model."""
        return {
            asked: models
            for run in sorted((run.record for run in self._recent), key=lambda run: run.created)
            for asked, models in run.fresh_models.items()
            if asked != WHOLE_SYSTEM or run.system_hash == self.target.system_hash
        }

    def _may_build_on(self, run: Stored[Run]) -> bool:
        record = run.record
        # A laptop may build on CI's results, but not the other way round.
        anywhere = self.environment == "local" and not self.needs_same_environment
        if record.imported or has_expired(record.created) or not (anywhere or record.environment == self.environment):
            return False
        is_whole = record.status != "partial" and record.purpose in _REUSABLE_PURPOSES
        return run in self.options.also_from or (is_whole and self.trusts(run))

    def _sources(self, *groups: Iterable[Stored[Run]]) -> list[Stored[Run]]:
        """The first few usable runs of each group, in order."""
        usable = (islice(filter(self._may_build_on, group), _SOURCES_OF_A_KIND) for group in groups)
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
        indexed = target.session.ledger.find(Run, ("system", target.system_hash), local=True, newest=_RECENT_RUNS)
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
            case = suite.cases[row["id"]]
            kept = kept_output(row, source, kept_scores(row, source.record, old, self.target.loaded))
            gradable = len(kept["checks"]) == len(case.metrics) or not is_masked(row["output"])
            if gradable and self._is_current(kept, case):
                yield Task(case, row["repeat"], kept)

    def _is_current(self, row: Evidence, case: Case) -> bool:
        served, calls, context = ServedModels(self.last_served), calls_of(row), case.stimulus.get("context_ref")
        return not (
            any(map(has_expired, [row["answered"], *(call["made"] for call in calls if "made" in call)]))
            or any(served.is_outdated(call["asked"], call.get("served")) for call in calls)
            or (context and row.get("context_id") != self.target.project.context_id(context))
        )

    def _reply_sources(self, built_on: Iterable[Stored[Run]]) -> list[Stored[Run]]:
        """Never another open branch's runs: its code has not been reviewed, and could have forged its replies."""
        target = self.target

        def with_replies(runs: Iterable[Stored[Run]]) -> Iterator[Stored[Run]]:
            return (run for run in runs if run.record.stored_replies)

        same_branch = target.branch, target.loaded.suite.label
        ours = (run for run in self._recent if target.branch and (run.record.branch, run.record.label) == same_branch)
        has_any = any(with_replies(self._recent))
        groups = (
            built_on,
            *(baseline.records() for baseline in self._baselines),
            self._of_same_system,
            reversed(self._sources(with_replies(ours))),
            self._runs_of_parents() if has_any else (),
        )
        return self._sources(*map(with_replies, groups), *([run] for run in with_replies(self.options.also_from)))

    def _add_replies(self, store: ReplyStore, source: Stored[Run], roles: Collection[str]) -> None:
        with suppress(EvregError):
            for row in self.target.session.evidence.rows(source):
                calls = (call for call in row.get("calls", ()) if call["role"] in roles and not row["error"])
                original = row.get("replays") or (source.id,)
                store.add(_reused(calls, source), sample_name(row["id"], row["repeat"]), original[0])

    def replies(self, built_on: Iterable[Stored[Run]] = ()) -> ReplyStore:
        """The replies and verdicts that this run may reuse. Those of the runs that it is `built_on` come first."""
        store = ReplyStore()
        for source in (sources := self._reply_sources(built_on)):
            self._add_replies(store, source, ("system", "judge"))
        # The command's other runs give only verdicts, so that a change can never supply its baseline's replies.
        others = (run for run in reversed(self.options.recorded) if run.record.stored_replies and run not in sources)
        for source in self._sources(others):
            self._add_replies(store, source, ("judge",))
        return store

    def stored_samples(self, wanted: set[SampleKey]) -> list[tuple[Stored[Run], set[SampleKey]]]:
        """Which run has which of these samples. The outputs are not kept, but read again when they are used."""
        found = []
        for source in self._of_same_system:
            with suppress(EvregError):  # evidence that is purged, damaged or out of reach means calling again
                if wanted and (keys := {(task.case.id, task.repeat) for task in self.outputs_in(source, wanted)}):
                    found.append((source, keys))
                    wanted = wanted - keys
        return found
