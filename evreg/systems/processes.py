"""Child processes that cannot outlive their time or flood memory."""

import asyncio
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evreg.systems.base import MAX_OUTPUT_BYTES, timed_out, too_large

_ERROR_TAIL = 4096


@dataclass(frozen=True)
class Finished:
    code: int
    stdout: str
    stderr: str

    @property
    def last_words(self) -> str:
        lines = (self.stderr.strip() or self.stdout.strip()).split("\n")
        return f"exit code {self.code}: {lines[-1]}".removesuffix(": ")


async def spawn(argv: Sequence[str], cwd: Path, env: Mapping[str, str], **streams: Any) -> asyncio.subprocess.Process:
    return await asyncio.create_subprocess_exec(*argv, cwd=cwd, env=env, start_new_session=True, **streams)


async def end(process: asyncio.subprocess.Process) -> None:
    """Kill a process that `spawn` started, with its children."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    # wait() would hang on unread output, or on a detached child that holds a pipe.
    while process.returncode is None:
        await asyncio.sleep(0.001)
    process._transport.close()  # type: ignore[attr-defined]


async def _feed(stream: asyncio.StreamWriter, data: bytes) -> None:
    with suppress(BrokenPipeError, ConnectionResetError):
        stream.write(data)
        await stream.drain()
    stream.close()


async def _whole(stream: asyncio.StreamReader) -> bytes:
    data = bytearray()
    while chunk := await stream.read(2**16):
        data += chunk
        if len(data) > MAX_OUTPUT_BYTES:
            raise too_large()
    return bytes(data)


async def _tail(stream: asyncio.StreamReader) -> bytes:
    data = b""
    while chunk := await stream.read(2**16):
        data = (data + chunk)[-_ERROR_TAIL:]
    return data


async def run_process(argv: Sequence[str], cwd: Path, env: Mapping[str, str], stdin: bytes, seconds: float) -> Finished:
    pipe = asyncio.subprocess.PIPE
    process = await spawn(argv, cwd, env, stdin=pipe, stdout=pipe, stderr=pipe)
    assert process.stdin and process.stdout and process.stderr
    try:
        async with asyncio.timeout(seconds):
            _, stdout, stderr = await asyncio.gather(
                _feed(process.stdin, stdin), _whole(process.stdout), _tail(process.stderr)
            )
            code = await process.wait()
    except TimeoutError:
        raise timed_out(seconds) from None
    finally:
        await end(process)
    return Finished(code, stdout.decode(errors="replace"), stderr.decode(errors="replace"))
