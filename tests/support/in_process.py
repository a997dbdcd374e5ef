"""A Python system or judge whose function runs in the test's own process, for the fixture `functions_in_process`.

It has no time-out, fake tools, import guard or record of model calls. Those need the real worker.
"""

import sys
import time
from contextlib import chdir
from pkgutil import resolve_name
from unittest import mock

from evreg.systems.base import TAPE_ADDRESS, CallFailed, Reply, System
from evreg.systems.worker import describe


def _imported(target, root):
    """Neither a module nor its bytecode is kept, since the next run may be of another revision."""
    known = set(sys.modules)
    with chdir(root), mock.patch.multiple(sys, path=[str(root), *sys.path], dont_write_bytecode=True):
        try:
            return resolve_name(target)
        finally:
            for name in set(sys.modules) - known:
                if (root / name.partition(".")[0]).is_dir() or (root / f"{name}.py").exists():
                    del sys.modules[name]
            for folder in [folder for folder in sys.path_importer_cache if folder.startswith(str(root))]:
                del sys.path_importer_cache[folder]


class FunctionInProcess(System):
    def __init__(self, spec, checkout):
        self.root, self.function = checkout.root, _imported(spec.python, checkout.root)

    async def call(self, request, repeat):
        case, started = {key: value for key, value in request.items() if key != TAPE_ADDRESS}, time.perf_counter()
        with chdir(self.root):
            try:
                return Reply(self.function(case), (time.perf_counter() - started) * 1000)
            except Exception as error:
                raise CallFailed("exception", describe(error), retryable=isinstance(error, ConnectionError)) from error
