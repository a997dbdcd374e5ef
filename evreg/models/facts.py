"""A side's run as a value, or why it has none."""

from dataclasses import dataclass
from typing import NamedTuple

from evreg.models.outcomes import Results
from evreg.models.records import Run, Stored
from evreg.models.suite import Suite


@dataclass(frozen=True, eq=False, repr=False)
class Measured:
    """A run with its cases and results."""

    id: str
    run: Run
    suite: Suite
    results: Results
    position: int = 0  # in the ledger

    @property
    def stored(self) -> Stored[Run]:
        return Stored(self.id, self.position, self.run)


class Absent(NamedTuple):
    """Why a side has no run that counts."""

    code: str
    message: str
    command: str | None = None
