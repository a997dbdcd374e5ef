"""What `add-case` returns."""

from typing import Any

from evreg.models.base import Result


class AddedCase(Result):
    id: str
    suite: str
    file: str
    written: bool
    case: dict[str, Any] | None  # None for a held-out case, unless it was asked for
    replaced: dict[str, int]  # kind of personal data -> distinct values
