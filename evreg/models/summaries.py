"""Runs as commands return them."""

from typing import Any, Literal, Self

from evreg.hashing import short
from evreg.models.base import Result
from evreg.models.records import CallCounts, Imported, Metric, ModelIdentity, Purpose, Run, Status, Stored
from evreg.models.suite import Instrument


class RunSummary(Result):
    id: str
    suite: str
    commit: str
    suite_hash: str
    model_hash: str
    status: Status
    metrics: dict[str, Metric]
    status_reason: str
    suite_version: str
    holdout: bool
    inputs_hash: str
    purpose: Purpose
    parent: str | None
    imported: Imported | None
    model: ModelIdentity
    served_models: tuple[str, ...]
    instruments: dict[str, Instrument]
    environment: str
    author: str
    created: str
    duration_s: float
    cost: float | None
    judge_cost: float | None
    calls: CallCounts | None
    spent: float | None
    reused_from: tuple[str, ...]
    reused: bool = False
    overrides: list[str] = []
    notes: list[str] = []

    @classmethod
    def of(cls, run: Stored[Run], **extra: Any) -> Self:
        fields = {name: getattr(run.record, name) for name in cls.model_fields if name in Run.model_fields}
        return cls(id=run.id, **fields, **extra)

    def _plain_fields(self) -> dict[str, Any]:
        values = {name: metric.value for name, metric in self.metrics.items()}
        return {"suite": self.suite, "run": short(self.id), "status": self.status} | values


class RunList(Result):
    runs: list[RunSummary]
    # Why the command ended before its work was done, if it did.
    stopped: Literal["interrupted", "budget", "outage"] | None = None
