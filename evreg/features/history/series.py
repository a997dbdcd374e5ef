"""Metrics along a branch's first-parent history."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from evreg.describe import count
from evreg.errors import RemoteError, UsageError, suggest
from evreg.features.history.placement import Placed, Placement, first_parents
from evreg.features.history.thresholds import ThresholdChange, threshold_changes
from evreg.gating.pairing import Pairing
from evreg.ledger.contents import read_measured
from evreg.models.base import Result
from evreg.models.facts import Measured
from evreg.models.metrics import AMOUNTS, BUILT_IN, LATENCY, OVER_ALL_CHECKS, OVER_REPEATS
from evreg.models.records import Metric, Run, Stored
from evreg.models.summaries import RunSummary
from evreg.workflows.overrides import Overrides
from evreg.workflows.session import Session

MOST_COMMITS = 100
_MOST_LOADED = 12


class Step(Result):
    """How a point relates to the one before it. A break has no figures, since none would mean anything."""

    kind: Literal["same_suite", "suite_change", "series_break"]
    cause: str = ""
    # Across a suite change, these are over the shared cases alone.
    before: float | None = None
    after: float | None = None
    delta: float | None = None
    n: int | None = None


class Point(Result):
    commit: str
    date: str
    subject: str
    run: str
    model: str
    suite_version: str
    metric: Metric
    overridden: bool = False
    step: Step | None = None


class Series(Result):
    suite: str
    points: list[Point]  # oldest first


class MetricHistory(Result):
    metric: str
    revision: str
    series: list[Series]
    thresholds: list[ThresholdChange]  # oldest first
    runs: list[RunSummary]  # newest first
    notes: list[str] = []


def _break(metric: str, pairing: Pairing) -> str | None:
    new, old = pairing.candidate.run, pairing.baseline.run
    behind = new.instruments if metric in OVER_ALL_CHECKS else [metric]
    causes = [f"{check}: its {pairing.breaks[check]} changed" for check in behind if check in pairing.breaks]
    if metric in OVER_ALL_CHECKS:
        causes += (f"the check {name} was added" for name in new.instruments if name not in old.instruments)
        causes += (f"the check {name} was removed" for name in old.instruments if name not in new.instruments)
    if metric in OVER_REPEATS and new.repeats != old.repeats:
        causes.append(f"repeats is now {new.repeats}, was {old.repeats}")
    if metric in LATENCY and new.environment != old.environment:
        causes.append(f"measured in {new.environment}, was {old.environment}")
    return "; ".join(causes) or None


def _case_edits(pairing: Pairing) -> str:
    new, old = pairing.candidate.suite.cases, pairing.baseline.suite.cases
    edits = {
        "added": len(new.keys() - old.keys()),
        "removed": len(old.keys() - new.keys()),
        "edited": len(new.keys() & old.keys()) - len(pairing.cases),
    }
    return ", ".join(f"{count(n, 'case')} {verb}" for verb, n in edits.items() if n) or "no case was edited"


def _step(metric: str, old: Stored[Run], new: Stored[Run], load: Callable[[str], Measured]) -> Step:
    """Most steps are between runs of one suite, whose records say enough. Only the others `load` their cases."""
    before, after = old.record.metrics[metric], new.record.metrics[metric]
    assert before.value is not None and after.value is not None
    same = Step(kind="same_suite", before=before.value, after=after.value, delta=after.value - before.value, n=after.n)
    same_cases = new.record.suite_hash == old.record.suite_hash and (metric not in AMOUNTS or before.n == after.n)
    same_place = metric not in LATENCY or new.record.environment == old.record.environment
    if same_cases and same_place and new.record.served_judges == old.record.served_judges:
        return same
    baseline = load(old.id)
    pairing = Pairing(load(new.id), baseline)
    if cause := _break(metric, pairing):
        return Step(kind="series_break", cause=cause)
    if same_cases:
        return same
    paired = pairing.paired(metric, pairing.cases)
    if not paired.pairs or 2 * (len(paired.pairs) + paired.left_out) < before.n:
        return Step(kind="series_break", cause=f"fewer than half of the cases are shared ({_case_edits(pairing)})")
    was, now, cause = paired.baseline, paired.candidate, _case_edits(pairing)
    return Step(kind="suite_change", cause=cause, before=was, after=now, delta=now - was, n=len(paired.pairs))


@dataclass
class RunsAlongBranch:
    """The runs along a branch, from which any metric's history follows."""

    session: Session
    revision: str
    tip: str
    suite: str | None
    placed: Placed
    notes: list[str]

    def __post_init__(self) -> None:
        # The last few are kept, since every metric's history needs the same ones.
        ledger, by_id = self.session.ledger, {stored.id: stored for stored in self.runs}
        self._measured = lru_cache(_MOST_LOADED)(lambda run: read_measured(ledger, by_id[run]))

    @property
    def runs(self) -> list[Stored[Run]]:
        return [stored for placed in self.placed.values() for _, stored in placed]

    def _points(self, metric: str, label: str, overrides: Overrides) -> Iterator[Point]:
        known = [
            (commit, stored)
            for commit, stored in self.placed[label]
            if metric in stored.record.metrics and stored.record.metrics[metric].value is not None
        ]
        for index, (commit, stored) in enumerate(known):
            yield Point(
                commit=commit.id,
                date=commit.date,
                subject=commit.subject,
                run=stored.id,
                model=stored.record.model.id,
                suite_version=stored.record.suite_version,
                metric=stored.record.metrics[metric],
                overridden=bool(overrides.of(stored.record, commit.id)),
                step=_step(metric, known[index - 1][1], stored, self._measured) if index else None,
            )

    def history(self, metric: str) -> MetricHistory:
        overrides = Overrides(self.session)
        points = {label: list(self._points(metric, label, overrides)) for label in sorted(self.placed)}
        series = [Series(suite=label, points=found) for label, found in points.items() if found]
        thresholds = threshold_changes(self.session, self.tip, metric, self.suite)
        names = {name for stored in self.runs for name in stored.record.metrics}
        if names and not (thresholds or metric in {*names, *BUILT_IN}):
            raise UsageError(f"no run along {self.revision} has a metric '{metric}'", fix=suggest(metric, names))
        shown = {point.run: point.commit for item in series for point in item.points}
        runs = {stored.id: stored for stored in self.runs if stored.id in shown}
        newest_first = sorted(runs.values(), key=lambda stored: -stored.position)
        return MetricHistory(
            metric=metric,
            revision=self.revision,
            series=series,
            thresholds=thresholds,
            runs=[overrides.summary(stored, shown[stored.id]) for stored in newest_first],
            notes=self.notes,
        )


def walk(session: Session, revision: str, suite: str | None, limit: int | None) -> RunsAlongBranch:
    """Over the newest `limit` commits."""
    tip = session.history.resolve(revision)
    found = Placement(session, suite, [])
    try:
        session.history.trees(tip)  # fetches what a shallow clone lacks
    except RemoteError:
        found.notes.append("this clone is shallow, so the history is cut short; get it all: git fetch --unshallow")
    commits = first_parents(session, tip, most=limit and limit + 1)
    if limit and len(commits) > limit:
        commits = commits[-limit:]
        found.notes.append(f"only the newest {count(limit, 'commit')} were searched; --all searches them all")
    found.visit(commits)
    if suite and not found.placed and not session.ledger.history(session.root, suite):
        if suite not in (names := session.project_at(tip).suite_paths):
            raise UsageError(f"there is no suite '{suite}'", fix=suggest(suite, names))
    return RunsAlongBranch(session, revision, tip, suite, found.placed, found.notes)
