"""What every kind of system offers."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evreg.errors import UsageError
from evreg.models.config import VARIABLE

MAX_OUTPUT_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Checkout:
    """Where a project's code runs: its root folder, and the environment of processes started there."""

    root: Path
    top: Path  # the checkout that holds the root
    env: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))

    def expand(self, text: str) -> str:
        def value(match: re.Match[str]) -> str:
            if not self.env.get(match[1]):
                raise UsageError(f"the variable {match[1]} is not set", fix=f"Set {match[1]}: the config refers to it.")
            return self.env[match[1]]

        return VARIABLE.sub(value, text)


@dataclass(frozen=True, slots=True)
class Reply:
    value: Any
    latency_ms: float | None


class CallFailed(Exception):
    """One attempt failed. A `retryable` fault is worth another try."""

    def __init__(
        self,
        kind: str,
        message: str,
        *,
        retryable: bool = False,
        retry_after: float | None = None,
        latency_ms: float | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.retryable = retryable
        self.retry_after = retry_after
        self.latency_ms = latency_ms


def timed_out(seconds: float, *, retryable: bool = False) -> CallFailed:
    return CallFailed("timeout", f"no answer within {seconds:g} s", retryable=retryable, latency_ms=seconds * 1000)


def too_large() -> CallFailed:
    return CallFailed("malformed", f"the output is larger than {MAX_OUTPUT_BYTES // 2**20} MiB")


class System(ABC):
    """Each kind enforces the time-out itself, and measures latency from the moment that work begins."""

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
