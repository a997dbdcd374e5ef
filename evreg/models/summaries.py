"""Runs as commands return them."""

from typing import Any, Literal, Self

from evreg.hashing import short
from evreg.models.base import Result
from evreg.models.records import Run, RunFacts, Stored

STOP_CODES = {None: 0, "budget": 0, "outage": 2, "interrupted": 130}


class RunSummary(RunFacts, Result):
    id: str
    author: str
    created: str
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

    @property
    def exit_code(self) -> int:
        return STOP_CODES[self.stopped]
