"""A system that is a program: JSON in, text or JSON out."""

import os
import time
from collections.abc import Mapping
from typing import Any

from evreg.errors import UsageError
from evreg.hashing import canonical
from evreg.models.config import SystemSpec
from evreg.systems.base import MORE_ENV, CallFailed, Checkout, Reply, System
from evreg.systems.outputs import text_or_output
from evreg.systems.processes import run_process


class CommandSystem(System):
    def __init__(self, spec: SystemSpec, checkout: Checkout) -> None:
        self.argv = checkout.command(spec.command or ())
        self.timeout = spec.timeout
        self.checkout = checkout

    async def call(self, request: Mapping[str, Any], repeat: int) -> Reply:
        case = dict(request)
        env = {**self.checkout.env, **case.pop(MORE_ENV, {})}
        stdin = canonical(case) + b"\n"
        started = time.perf_counter()
        try:
            done = await run_process(self.argv, self.checkout.root, env, stdin, self.timeout)
        except (FileNotFoundError, PermissionError) as error:
            raise UsageError(
                f"cannot start '{self.argv[0]}': {error.strerror}", fix="Install it, or correct `command`."
            ) from error
        latency_ms = (time.perf_counter() - started) * 1000
        if done.code:
            turned_away = done.code == os.EX_TEMPFAIL
            raise CallFailed("exit", done.last_words, retryable=turned_away, free=turned_away)
        return Reply(text_or_output(done.stdout.removesuffix("\n").removesuffix("\r")), latency_ms)
