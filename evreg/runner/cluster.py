"""Calling the system on a Dask cluster.

Only the calls are remote. Pacing, retries, scoring and the journal stay in the one process that
records the run, so limits hold across the cluster and each case is recorded once.
"""

import io
import secrets
import tarfile
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from evreg import __version__
from evreg.errors import RemoteError, RunStopped, UsageError
from evreg.models.config import VARIABLE
from evreg.models.project import SystemInputs
from evreg.project.project import Project
from evreg.project.python_sources import top_level_packages
from evreg.runner import cluster_worker
from evreg.runner.cluster_worker import Shipment
from evreg.systems.base import CallFailed, Checkout, Reply, System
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
        for path in paths:
            if project.tree.is_file(path):
                archive.add(checkout.top / path, path)
    return buffer.getvalue()


def pack(project: Project, system: SystemInputs, checkout: Checkout, work_top: str) -> Shipment:
    """Variables that are part of the run's identity go along. Keys do not: workers use their own."""
    spec = system.spec
    if spec.start or spec.replay:
        what = "`start`" if spec.start else "`replay`"
        raise UsageError(f"a system with {what} cannot run on a cluster", fix="Leave out --scheduler, or use --shard.")
    names = {*spec.env, *VARIABLE.findall(" ".join((spec.endpoint, *(spec.command or ()), *(spec.interpreter or ()))))}
    return Shipment(
        job=secrets.token_hex(8),
        evreg_version=__version__,
        archive=_archive(project, system, checkout),
        root=project.root,
        packages=top_level_packages(project.tree, project.root),
        origin=work_top,
        spec=spec.model_dump(exclude_unset=True),
        env={name: checkout.env.get(name) for name in names},
    )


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
        self.shipped = self.client.submit(cluster_worker.receive, self.shipment, key=f"evreg-code-{self.shipment.job}")
        self.takes_tools = await self._remote(cluster_worker.prepare)

    async def _remote(self, function: Any, *arguments: Any) -> Any:
        from concurrent.futures import CancelledError

        from distributed import KilledWorker

        try:
            outcome = await self.client.submit(function, self.shipped, *arguments, pure=False)
        except KilledWorker as error:
            raise CallFailed("crash", "every worker that took this call died") from error
        except (CancelledError, OSError) as error:
            raise RunStopped("the connection to the cluster was lost") from error
        return outcome.unwrap()

    async def call(self, request: Mapping[str, Any], repeat: int) -> Reply:
        reply: Reply = await self._remote(cluster_worker.call, cluster_worker.Sealed(dict(request)), repeat)
        return reply

    async def close(self) -> None:
        if self.client:
            with suppress(OSError):
                await self.client.run(cluster_worker.release, self.shipment.job, on_error="ignore")
            await self.client.close()
