"""How a function becomes a command, and where `evreg --help` lists it."""

from collections.abc import Callable
from typing import TypeVar

F = TypeVar("F", bound=Callable[..., None])

EVERY_DAY, REVIEW, RELEASES, SUITES, SHARING = PANELS = (
    "Every day",
    "Review",
    "Releases",
    "Suites and judges",
    "Sharing and audit",
)


def command(panel: str, *, hidden: bool = False) -> Callable[[F], F]:
    def mark(function: F) -> F:
        vars(function).update(panel=panel, hidden=hidden)
        return function

    return mark
