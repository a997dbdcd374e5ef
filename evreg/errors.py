"""Every expected failure: what happened, where, and what to do about it."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Literal

MOST_ERRORS = 20


class EvregError(Exception):
    def __init__(self, what: str, *, where: str = "", fix: str = "") -> None:
        super().__init__(what)
        self.what = what
        self.where = where
        self.fix = fix

    def __str__(self) -> str:
        located = f"{self.where}: {self.what}" if self.where else self.what
        return f"{located}\n{self.fix}" if self.fix else located


class UsageError(EvregError):
    """The request cannot be carried out as it was made."""


class DefinitionError(EvregError):
    """A file that the user wrote is invalid. `others` are more mistakes in it, so that one edit can mend them all."""

    others: Sequence["DefinitionError"] = ()

    def __str__(self) -> str:
        more = [f"And {len(self.others) - MOST_ERRORS:,} more."] if len(self.others) > MOST_ERRORS else []
        return "\n".join([super().__str__(), *map(str, self.others[:MOST_ERRORS]), *more])

    def each(self) -> list["DefinitionError"]:
        return [DefinitionError(self.what, where=self.where, fix=self.fix), *self.others]


class GitError(EvregError):
    """Git failed."""


class UnknownRevision(UsageError):
    """A name resolves to no commit."""


class EmptyAlias(UnknownRevision):
    """Nothing has been promoted to an alias."""


class RemoteError(EvregError):
    """A remote is unreachable or refused us."""


class InputUnavailable(EvregError):
    """A file that a revision needs cannot be fetched, or is out of date. `command` mends that. The gate refuses."""

    code = "input_unavailable"

    def __init__(self, what: str, *, path: str, command: str, advice: str = "") -> None:
        super().__init__(what, fix=f"{advice} Run: {command}".strip())
        self.path = path
        self.command = command


class StaleStage(InputUnavailable):
    """The DVC stage that makes `path` has changed since it last ran."""

    code = "stale_stage"


class DamagedRecord(EvregError):
    """Stored bytes do not match their hash, or cannot be read."""


class EvidenceMissing(EvregError):
    """Outputs were purged, or never shared."""


class RunStopped(EvregError):
    """A run cannot go on for now, but what it has finished is sound."""

    cause: Literal["interrupted", "budget", "outage"] = "outage"


class Interrupted(RunStopped):
    cause = "interrupted"


class BudgetSpent(RunStopped):
    cause = "budget"


def suggest(name: str, known: Iterable[str]) -> str:
    """Name the nearest known word, or list them all."""
    names = sorted(known)
    if nearest := get_close_matches(name.lower(), names, n=1, cutoff=0.5 if len(name) < 4 else 0.6):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(names)}." if names else "None is defined."
