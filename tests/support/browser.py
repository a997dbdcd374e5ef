"""A running `evreg view`, and a real browser to open it in."""

import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit

import httpx2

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
    process: subprocess.Popen
    printed: str
    client: httpx2.Client

    @property
    def origin(self):
        return f"http://{urlsplit(self.printed).netloc}"

    def address(self, page=""):
        return f"{self.origin}/{page}{'&' if '?' in page else '?'}{urlsplit(self.printed).query}"

    def get(self, page="", **options):
        return self.client.get(self.address(page), **options)

    def post(self, edit, **fields):
        return self.client.post(self.address(edit), data=fields)


@contextmanager
def served(repo, *options):
    command = [EVREG, "view", "--no-browser", *map(str, options)]
    with (
        subprocess.Popen(command, cwd=repo.path, stdout=subprocess.PIPE, text=True) as process,
        httpx2.Client(trust_env=False, timeout=60) as client,
    ):
        try:
            yield Served(process, process.stdout.readline().removesuffix("\n"), client)
        finally:
            process.kill()
