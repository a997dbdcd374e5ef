"""A real app whose calls are counted, and whose luck the test decides."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import pytest

from evreg.workflows import measuring, session
from tests.support.repos import Repo, cases

APP = """
import os
from pathlib import Path

def answer(case):
    number, world = int(case["id"][1:]), Path(os.environ["TEST_WORLD"])
    with open(world / "calls", "a") as log:
        log.write(".")
    if (world / "down").exists():
        raise ConnectionError("503")
    wrong = ({wrong}) or (world / str(number)).exists()
    return {{"text": "no" if wrong else "yes", "usage": {{"input_tokens": {tokens}, "output_tokens": 1}}}}
"""
SYSTEM = {"python": "app:answer", "retries": 0, "price": {"input": 1000, "output": 0}}
DETERMINISTIC = {"deterministic": True}
SAFETY = [{**cases(1)[0], "group": "safety"}, *cases(20)[1:]]


def app(wrong="False", tokens="10", comment=""):
    return {"app.py": APP.format(wrong=wrong, tokens=tokens) + f"# {comment}\n"}


@dataclass
class World:
    """What the repository does not decide: outages, bad luck and the date."""

    folder: Path
    monkeypatch: pytest.MonkeyPatch

    def set(self, *names):
        for path in self.folder.iterdir():
            path.unlink()
        for name in names:
            (self.folder / str(name)).touch()

    def gate(self, repo, *args):
        """The result, and the number of calls that the app saw."""
        (self.folder / "calls").write_text("")
        done = repo.evreg("gate", "--json", "--run", *args)
        return done.json, len((self.folder / "calls").read_text())

    def verdict(self, repo, *args):
        result, calls = self.gate(repo, *args)
        return result["verdict"], calls

    def wait(self, days):
        real = session.datetime

        class Later(real):
            @classmethod
            def now(cls, tz=None):
                return real.now(tz) + timedelta(days=days)

        for module in (session, measuring):
            self.monkeypatch.setattr(module, "datetime", Later)


@pytest.fixture
def world(tmp_path, monkeypatch):
    (tmp_path / "world").mkdir()
    monkeypatch.setenv("TEST_WORLD", str(tmp_path / "world"))
    return World(tmp_path / "world", monkeypatch)


def start(repo: Repo, rows=None, system=None, **more):
    repo.project(rows, system=SYSTEM | (system or {}), **more).commit(app() | {".gitignore": "__pycache__\n"})
    return repo


def codes(result, key="reasons"):
    return {reason["code"] for reason in result[key]}
