"""What runs on a Dask worker: the shipped commit's system, in a folder of its own."""

import asyncio
import io
import shutil
import tarfile
import tempfile
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from evreg import __version__
from evreg.errors import EvregError, UsageError
from evreg.models.config import SystemSpec
from evreg.runner.checkouts import guarded_checkout, prepare_checkout, refuse_other_code
from evreg.systems.base import CallFailed, Checkout, Reply, System
from evreg.systems.caller import create_system
from evreg.systems.secrets import Redactor


@dataclass(frozen=True)
class Shipment:
    job: str
    evreg_version: str
    archive: bytes
    root: str
    packages: list[str]
    origin: str  # the submitting work tree, which a worker on the same file system must not import from
    spec: dict[str, Any]
    env: dict[str, str | None]


class Sealed:
    """Keeps Dask from reading a case's text as the key of a task."""

    def __init__(self, value: dict[str, Any]) -> None:
        self.value = value


@dataclass(frozen=True)
class Returned:
    """A value, or an error in parts, since pickling would drop an exception's attributes."""

    value: Any = None
    error: tuple[type[Exception], tuple[Any, ...], dict[str, Any]] | None = None

    def unwrap(self) -> Any:
        if self.error is None:
            return self.value
        kind, arguments, attributes = self.error
        error = kind.__new__(kind, *arguments)
        error.__dict__.update(attributes)
        raise error


@dataclass(frozen=True)
class _Opened:
    system: System
    checkout: Checkout
    redactor: Redactor


_jobs: dict[str, tuple[Path, asyncio.Task[_Opened]]] = {}


def receive(shipment: Shipment) -> Shipment:
    return shipment


def _unpack(shipment: Shipment, spec: SystemSpec, scratch: Path) -> Checkout:
    with tarfile.open(fileobj=io.BytesIO(shipment.archive)) as archive:
        archive.extractall(scratch / "checkout", filter="data")
    origin = Path(shipment.origin)
    checkout = guarded_checkout(shipment.root, shipment.packages, scratch / "checkout", origin, scratch / "alarm")
    env = {name: value for name, value in {**checkout.env, **shipment.env}.items() if value is not None}
    checkout = replace(checkout, env=env)
    if not spec.http:
        prepare_checkout(spec, checkout, origin)
    return checkout


async def _open(shipment: Shipment, scratch: Path) -> _Opened:
    if shipment.evreg_version != __version__:
        what = f"a worker has evreg {__version__}, not {shipment.evreg_version}"
        raise UsageError(what, fix="Install the same version on every worker.")
    spec = SystemSpec.model_validate(shipment.spec)
    checkout = await asyncio.to_thread(_unpack, shipment, spec, scratch)
    system = create_system(spec, checkout)
    try:
        await system.start()
    finally:
        refuse_other_code(checkout)
    return _Opened(system, checkout, Redactor([spec], checkout.env))


async def _opened(shipment: Shipment) -> _Opened:
    if shipment.job not in _jobs:
        scratch = Path(tempfile.mkdtemp(prefix="evreg-")).resolve()
        _jobs[shipment.job] = scratch, asyncio.create_task(_open(shipment, scratch))
    return await asyncio.shield(_jobs[shipment.job][1])


async def _returned(work: Awaitable[Any]) -> Returned:
    try:
        return Returned(await work)
    except (CallFailed, EvregError) as error:
        return Returned(error=(type(error), error.args, vars(error)))


async def prepare(shipment: Shipment) -> Returned:
    """Start the system, and say whether it takes fake tools."""

    async def takes_tools() -> bool:
        return (await _opened(shipment)).system.takes_tools

    return await _returned(takes_tools())


async def call(shipment: Shipment, request: Sealed, repeat: int) -> Returned:
    async def reply() -> Reply:
        opened = await _opened(shipment)
        # The recording process cannot mask a key that only this worker has.
        try:
            answer = await opened.system.call(request.value, repeat)
        except CallFailed as failure:
            failure.args = ()
            failure.message, failure.reported = opened.redactor.value([failure.message, failure.reported])
            raise
        finally:
            refuse_other_code(opened.checkout)
        return replace(answer, value=opened.redactor.value(answer.value))

    return await _returned(reply())


async def release(job: str) -> None:
    if job in _jobs:
        scratch, opening = _jobs.pop(job)
        with suppress(EvregError):
            await (await opening).system.close()
        shutil.rmtree(scratch, ignore_errors=True)
