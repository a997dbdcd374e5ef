"""One classified edit to the definitions."""

from typing import Literal

from pydantic import Field

from evreg.models.base import Result

Effect = Literal["tightens", "loosens", "breaks_series", "neutral"]


class Change(Result):
    kind: str
    subject: str
    effect: Effect
    message: str
    # May quote cases and checks, so it is never stored in the ledger.
    details: tuple[str, ...] = ()
    suite: str | None = None
    owners: tuple[str, ...] = ()
    # Worth a reviewer's eye although it stops nothing.
    flagged: bool = False
    binds: bool = Field(default=True, exclude=True)  # False for an edit to a check that only advisory rules name


class DiffReport(Result):
    candidate: str
    baseline: str
    changes: list[Change]
