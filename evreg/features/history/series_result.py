"""A metric along a branch, as `log --metric` returns it."""

from typing import Literal

from evreg.models.base import Result
from evreg.models.changes import Effect
from evreg.models.records import Metric
from evreg.models.summaries import RunSummary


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


class ThresholdChange(Result):
    commit: str
    date: str
    authors: list[str]
    subject: str
    policy: str
    effect: Effect
    message: str
    rationale: str
    rationale_changed: bool


class MetricHistory(Result):
    metric: str
    revision: str
    series: list[Series]
    thresholds: list[ThresholdChange]  # oldest first
    runs: list[RunSummary]  # newest first
    notes: list[str] = []
