"""What every kind of system offers."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evreg.errors import UsageError
from evreg.models.config import VARIABLE


@dataclass(frozen=True)
class Checkout:
    """Where a project's code runs: its root folder, and the environment of processes started there."""

    root: Path
    top: Path  # the checkout that holds the root
    env: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    work_top: Path | None = None  # for a temporary checkout, the user's work tree

    def expand(self, text: str) -> str:
        def value(match: re.Match[str]) -> str:
            if not self.env.get(match[1]):
                raise UsageError(f"the variable {match[1]} is not set", fix=f"Set {match[1]}: the config refers to it.")
            return self.env[match[1]]

        return VARIABLE.sub(value, text)

    @property
    def work_root(self) -> Path:
        return (self.work_top or self.top) / self.root.relative_to(self.top)

    def command(self, words: Iterable[str]) -> list[str]:
        """A temporary checkout that lacks the virtual environment uses the work tree's Python, as for `interpreter`."""
        argv = list(map(self.expand, words))
        if argv and "/bin/python" in argv[0] and not (self.root / argv[0]).exists():
            if (python := self.work_root / argv[0]).exists():
                argv[0] = str(python)
        return argv


@dataclass(slots=True)
class Reply:
    value: Any
    latency_ms: float | None
    paid_share: float = 1.0  # of its cost; the rest was saved by replaying model calls


@dataclass(eq=False)
class CallFailed(Exception):
    """One attempt failed."""

    kind: str
    message: str
    retryable: bool = False
    retry_after: float | None = None  # the seconds that the server asks us to wait
    latency_ms: float | None = None
    free: bool = False  # it was turned away before any work, so it cost nothing
    reported: Any = None  # what came back all the same, which may state its usage or cost
    paid_share: float = 1.0  # as in `Reply`
    maybe_shared: bool = False  # if the first calls all fail like this, so will the rest

    def __str__(self) -> str:
        return self.message


class ProcessLost(CallFailed):
    """A process that several calls shared died or froze. Each is made again `ALONE`, to find the one at fault."""


# Keys of a request, which the system itself never sees.
ALONE = "evreg_alone"
TAPE_ADDRESS = "evreg_tape"  # where a Python worker reports its model calls
MORE_ENV = "evreg_env"  # variables for this one call of a program


def timed_out(seconds: float, *, retryable: bool = False) -> CallFailed:
    return CallFailed("timeout", f"no answer within {seconds:g} s", retryable=retryable, latency_ms=seconds * 1000)


class System(ABC):
    """Each kind enforces the time-out itself, and measures latency from the moment that work begins."""

    takes_tools = False  # whether it can be given a case's fake tools to call
    is_replaying = False  # whether its latest answer needed no call to a model, so the next need not wait

    async def start(self) -> None:  # noqa: B027 - optional
        """Fail now, with an `EvregError`, if no call could succeed."""

    @abstractmethod
    async def call(self, request: Mapping[str, Any], repeat: int) -> Reply:
        """Raise `CallFailed` for this call alone, or `RunStopped` when later calls would fail too."""

    async def close(self) -> None:  # noqa: B027 - optional
        pass

    def repeats(self, case: str) -> int:
        """How many repeats the system itself holds for a case."""
        return 0
