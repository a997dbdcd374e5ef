"""A running `evreg view`, and a real browser to open it in."""

import gc
import shutil
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock
from urllib.parse import urlsplit

import httpx2
import uvicorn

from tests.support.repos import EVREG

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium")
    assert path, "this needs chromium on PATH"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET)
        yield browser
        browser.close()


@dataclass
class Served:
    printed: str
    client: httpx2.Client
    process: subprocess.Popen | None = None

    @property
    def origin(self):
        return f"http://{urlsplit(self.printed).netloc}"

    def address(self, page=""):
        return f"{self.origin}/{page}{'&' if '?' in page else '?'}{urlsplit(self.printed).query}"

    def get(self, page="", **options):
        return self.client.get(self.address(page), **options)

    def post(self, edit, **fields):
        return self.client.post(self.address(edit), data=fields)


def _client():
    return httpx2.Client(trust_env=False, timeout=60)


@contextmanager
def served(repo, *options):
    """The command and its real server, on a thread of this process: many times quicker than `served_by_process`."""
    started, run = [], uvicorn.Server.run

    def run_on_a_thread(server, sockets):
        thread = threading.Thread(target=run, args=(server, [listener.dup() for listener in sockets]), daemon=True)
        thread.start()
        started.extend([server, thread])

    gc.collect()  # the command freezes whatever is left, which may hold other tests' Git processes
    with mock.patch.object(uvicorn.Server, "run", run_on_a_thread):
        done = repo.evreg("view", "--no-browser", *options)
    assert done.code == 0, done
    server, thread = started
    try:
        with _client() as client:
            yield Served(done.out.removesuffix("\n"), client)
    finally:
        server.should_exit = True
        thread.join()


@contextmanager
def served_by_process(repo, *options):
    command = [EVREG, "view", "--no-browser", *map(str, options)]
    with subprocess.Popen(command, cwd=repo.path, stdout=subprocess.PIPE, text=True) as process, _client() as client:
        try:
            yield Served(process.stdout.readline().removesuffix("\n"), client, process)
        finally:
            process.kill()
