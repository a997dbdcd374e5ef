"""Child processes and temporary folders that cannot outlive evreg. No child overruns its time or floods memory."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from evreg.systems import watchdog
from evreg.systems.base import timed_out
from evreg.systems.outputs import read_limited

_ERROR_TAIL = 4096


class Finished(NamedTuple):
    code: int
    stdout: str
    stderr: str

    @property
    def last_words(self) -> str:
        lines = (self.stderr.strip() or self.stdout.strip()).split("\n")
        return f"exit code {self.code}: {lines[-1]}".removesuffix(": ")


@cache
def _watchdog() -> "subprocess.Popen[bytes]":
    argv, nowhere = [sys.executable, "-I", "-S", watchdog.__file__], subprocess.DEVNULL
    return subprocess.Popen(
        argv, bufsize=0, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, cwd="/", start_new_session=True
    )


def _tell_watchdog(note: str) -> None:
    pipe = _watchdog().stdin
    assert pipe
    with suppress(BrokenPipeError):
        pipe.write(os.fsencode(note) + b"\0")


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with TemporaryDirectory(prefix="evreg-", ignore_cleanup_errors=True) as name:
        _tell_watchdog(f"+{name}")
        yield Path(name).resolve()
    _tell_watchdog(f"-{name}")


def run_to_end(argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> int:
    """The exit code. What it leaves in the background, such as a database, stays until evreg ends."""
    _watchdog()
    process = subprocess.Popen(argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=2, start_new_session=True)
    _tell_watchdog(f"+{process.pid}")
    try:
        code = process.wait()
    except BaseException:
        os.killpg(process.pid, signal.SIGKILL)  # Ctrl-C does not reach another session
        raise
    try:
        os.killpg(process.pid, 0)
    except OSError:
        _tell_watchdog(f"-{process.pid}")  # the group is empty, so its number may go to another
    return code


async def spawn(argv: Sequence[str], cwd: Path, env: Mapping[str, str], **streams: Any) -> asyncio.subprocess.Process:
    _watchdog()
    process = await asyncio.create_subprocess_exec(*argv, cwd=cwd, env=env, start_new_session=True, **streams)
    _tell_watchdog(f"+{process.pid}")
    return process


async def end(process: asyncio.subprocess.Process, *, gently: bool = False) -> None:
    """Kill a process that `spawn` started, with its children. `gently` first gives it a moment to shut down."""
    with suppress(ProcessLookupError, PermissionError):
        if gently:
            os.killpg(process.pid, signal.SIGTERM)
            deadline = time.monotonic() + watchdog.GRACE_SECONDS
            while process.returncode is None and time.monotonic() < deadline:
                await asyncio.sleep(0.005)
        os.killpg(process.pid, signal.SIGKILL)
    _tell_watchdog(f"-{process.pid}")
    # wait() would hang on unread output, or on a detached child that holds a pipe.
    while process.returncode is None:
        await asyncio.sleep(0.001)
    process._transport.close()  # type: ignore[attr-defined]


async def chunks(stream: asyncio.StreamReader) -> AsyncIterator[bytes]:
    while chunk := await stream.read(2**16):
        yield chunk


async def _tail(stream: asyncio.StreamReader) -> bytes:
    data = b""
    async for chunk in chunks(stream):
        data = (data + chunk)[-_ERROR_TAIL:]
    return data


async def run_process(argv: Sequence[str], cwd: Path, env: Mapping[str, str], stdin: bytes, seconds: float) -> Finished:
    pipe = asyncio.subprocess.PIPE
    process = await spawn(argv, cwd, env, stdin=pipe, stdout=pipe, stderr=pipe)
    assert process.stdin and process.stdout and process.stderr
    try:
        async with asyncio.timeout(seconds):
            process.stdin.write(stdin)
            process.stdin.close()  # once all is written
            stdout, stderr = await asyncio.gather(read_limited(chunks(process.stdout)), _tail(process.stderr))
            code = await process.wait()
    except TimeoutError:
        raise timed_out(seconds) from None
    finally:
        await end(process)
    return Finished(code, stdout.decode(errors="replace"), stderr.decode(errors="replace"))
