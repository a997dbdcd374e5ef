"""Calling the system on a Dask cluster.

Only the calls are remote. Pacing, retries, scoring and the journal stay in the one process that
records the run, so limits hold across the cluster and each case is recorded once.
"""

import asyncio
import io
import secrets
import tarfile
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from evreg import __version__
from evreg.errors import EvregError, RemoteError, RunStopped, UsageError
from evreg.models.config import VARIABLE, SystemSpec
from evreg.models.project import SystemInputs
from evreg.project.project import Project
from evreg.project.python_sources import top_level_packages
from evreg.runner.checkouts import guarded_checkout, prepare_checkout, refuse_other_code
from evreg.systems.base import CallFailed, Checkout, Reply, System
from evreg.systems.caller import create_system
from evreg.systems.processes import scratch_folder
from evreg.systems.secrets import Redactor
from evreg.vcs.git import without_credentials

MAX_SHIPMENT_BYTES = 512 * 2**20
CONNECT_SECONDS = 15
FIRST_WORKER_SECONDS = 300


def _archive(project: Project, system: SystemInputs, checkout: Checkout) -> bytes:
    if inside := project.tree.submodules & system.files.keys():
        raise UsageError(
            f"the submodule {min(inside)} cannot be sent to workers", fix="Leave it out of `deps`, or use --shard."
        )
    paths = [path for path in sorted({*project.tree.files, *system.files}) if (checkout.top / path).is_file()]
    if sum((checkout.top / path).stat().st_size for path in paths) > MAX_SHIPMENT_BYTES:
        raise UsageError(
            f"the commit's files exceed {MAX_SHIPMENT_BYTES // 2**20} MiB, which is too much to send to workers",
            fix="Use --shard, with a checkout on each machine.",
        )
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1, dereference=True) as archive:
        for path in filter(project.tree.is_file, paths):
            archive.add(checkout.top / path, path)
    return buffer.getvalue()


class Shipment:
    """A commit's system, as it is sent to workers. Variables of the run's identity go along, and keys do not."""

    def __init__(self, project: Project, system: SystemInputs, checkout: Checkout, work_top: Path) -> None:
        spec = system.spec
        if spec.start or spec.replay:
            what = f"a system with `{'start' if spec.start else 'replay'}` cannot run on a cluster"
            raise UsageError(what, fix="Leave out --scheduler, or use --shard.")
        self.job, self.version = secrets.token_hex(8), __version__
        self.archive, self.spec = _archive(project, system, checkout), spec.model_dump(exclude_unset=True)
        self.root, self.packages = project.root, top_level_packages(project.tree, project.root)
        self.origin = work_top  # which a worker on the same file system must not import from
        named = VARIABLE.findall(" ".join((spec.endpoint, *(spec.command or ()), *(spec.interpreter or ()))))
        self.env = {name: checkout.env.get(name) for name in (*spec.env, *named)}


class _OnWorker:
    """A shipped system, in a folder of its own."""

    def __init__(self, shipment: Shipment) -> None:
        self.files = ExitStack()
        self.scratch = self.files.enter_context(scratch_folder())
        self.started = asyncio.create_task(self._start(shipment))

    def _unpack(self, shipment: Shipment, spec: SystemSpec) -> Checkout:
        top = self.scratch / "checkout"
        with tarfile.open(fileobj=io.BytesIO(shipment.archive)) as archive:
            archive.extractall(top, filter="data")
        checkout = guarded_checkout(shipment.root, shipment.packages, top, shipment.origin, self.scratch / "alarm")
        env = {name: value for name, value in {**checkout.env, **shipment.env}.items() if value is not None}
        checkout = replace(checkout, env=env)
        if not spec.http:
            prepare_checkout(spec, checkout, shipment.origin)
        return checkout

    async def _start(self, shipment: Shipment) -> None:
        if shipment.version != __version__:
            what = f"a worker has evreg {__version__}, not {shipment.version}"
            raise UsageError(what, fix="Install the same version on every worker.")
        spec = SystemSpec.model_validate(shipment.spec)
        self.checkout = await asyncio.to_thread(self._unpack, shipment, spec)
        self.system, self.redactor = create_system(spec, self.checkout), Redactor([spec], self.checkout.env)
        try:
            await self.system.start()
        finally:
            refuse_other_code(self.checkout)

    async def takes_tools(self) -> bool:
        return self.system.takes_tools

    async def call(self, request: Mapping[str, Any], repeat: int) -> Reply:
        # The recording process cannot mask a key that only this worker has.
        try:
            answer = await self.system.call(request, repeat)
        except CallFailed as failure:
            failure.args = ()
            failure.message, failure.reported = self.redactor.value([failure.message, failure.reported])
            raise
        finally:
            refuse_other_code(self.checkout)
        return replace(answer, value=self.redactor.value(answer.value))


_jobs: dict[str, _OnWorker] = {}


async def _on_worker(shipment: Shipment, work: Callable[[_OnWorker], Awaitable[Any]]) -> tuple[Any, Any]:
    """A value, or else an error in parts, since not every exception can be unpickled."""
    if shipment.job not in _jobs:
        _jobs[shipment.job] = _OnWorker(shipment)
    try:
        await asyncio.shield((opened := _jobs[shipment.job]).started)
        return await work(opened), None
    except (CallFailed, EvregError) as error:
        return None, (type(error), error.args, vars(error))


async def _release(job: str) -> None:
    if opened := _jobs.pop(job, None):
        with suppress(EvregError):
            await opened.started
            await opened.system.close()
        opened.files.close()


class ClusterSystem(System):
    def __init__(self, address: str, shipment: Shipment) -> None:
        self.address, self.shipment = address, shipment
        self.client: Any = None

    async def start(self) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            fix = "Install it: pip install 'evreg[dask]'"
            raise UsageError("--scheduler needs the `dask` extra", fix=fix) from error
        try:
            self.client = await Client(self.address, asynchronous=True, timeout=CONNECT_SECONDS, set_as_default=False)
            await self.client.wait_for_workers(1, timeout=FIRST_WORKER_SECONDS)
        except (OSError, ValueError) as error:
            raise RemoteError(
                f"no Dask cluster with a worker answers at {without_credentials(self.address)}",
                fix="Check the address, such as tcp://HOST:8786, and that its workers are up.",
            ) from error
        # As a task, the scheduler can make the shipment again when the worker that held it dies.
        self.shipped = self.client.submit(copy, self.shipment, key=f"evreg-code-{self.shipment.job}")
        self.takes_tools = await self._remote(_OnWorker.takes_tools)

    async def _remote(self, work: Callable[[_OnWorker], Awaitable[Any]]) -> Any:
        from distributed import KilledWorker

        try:
            value, parts = await self.client.submit(_on_worker, self.shipped, work, pure=False)
        except KilledWorker as error:
            raise CallFailed("crash", "every worker that took this call died") from error
        except (CancelledError, OSError) as error:
            raise RunStopped("the connection to the cluster was lost") from error
        if parts is None:
            return value
        kind, arguments, attributes = parts
        failure = kind.__new__(kind, *arguments)
        vars(failure).update(attributes)
        raise failure

    async def call(self, request: Mapping[str, Any], repeat: int) -> Reply:
        # Inside the partial, Dask cannot take a case's text for the key of a task.
        reply: Reply = await self._remote(partial(_OnWorker.call, request=dict(request), repeat=repeat))
        return reply

    async def close(self) -> None:
        if self.client:
            with suppress(OSError):
                await self.client.run(_release, self.shipment.job, on_error="ignore")
            await self.client.close()
