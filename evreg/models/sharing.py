"""Records that sharing adds to the ledger, and what its commands return."""

from collections.abc import Iterator
from typing import Literal

from evreg.models.base import Result
from evreg.models.records import IndexKey, Record, SeenReason


class RecordedVerdict(Record):
    """What `gate --record` keeps: codes and ids, but no case text."""

    kind: Literal["verdict"] = "verdict"
    verdict: str
    overridden: bool = False
    stage: str = "merge"
    only: tuple[str, ...] = ()  # the suites asked for, if not all
    commit: str
    baseline: str
    signers_from: str | None = None  # as in an approval
    runs: tuple[str, ...]
    baseline_runs: tuple[str, ...]
    reasons: tuple[SeenReason, ...]
    approvals: tuple[str, ...] = ()

    def index_keys(self) -> Iterator[IndexKey]:
        for run in self.runs:
            yield "about", run


class Purge(Record):
    kind: Literal["purge"] = "purge"
    reason: str
    records: tuple[str, ...]
    removed: tuple[str, ...]  # evidence hashes; those that other records cite are spared
    shared: bool = True  # false for drafts and partial runs, which nobody else knows of

    @property
    def shareable(self) -> bool:
        return self.shared

    def index_keys(self) -> Iterator[IndexKey]:
        for record in self.records:
            yield "about", record


class Exchange(Result):
    """What a push sent, or a pull brought."""

    remote: str
    records: list[str]
    kinds: dict[str, int]
    evidence: str = ""  # where it went or came from
    checkpoint: str | None


class Purged(Result):
    records: list[str]
    removed: list[str]
    spared: list[str]
    copies: list[str]  # earlier runs from which the purged ones reused outputs, and which keep them
    dry_run: bool
