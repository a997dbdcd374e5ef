"""Real Git repositories to run evreg in."""

import io
import json
import re
import shutil
import subprocess
import sys
import textwrap
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest import mock

import typer.main
import yaml

from evreg.cli.main import build_app, main

EVREG = str(Path(sys.executable).with_name("evreg"))
SUITE = "suites/qa/suite.yaml"
CASES = "suites/qa/cases.jsonl"
POLICY = "policies/release.yaml"
CONFIG = ".evreg/config.yaml"
OUTPUTS = "outputs.jsonl"


@cache
def _parser(word):
    """A process builds one parser. The tests would build thousands."""
    return typer.main.get_command(build_app(word))


@dataclass(frozen=True)
class Signer:
    email: str
    key: Path

    @property
    def entry(self):
        return f"{self.email} {self.key.with_suffix('.pub').read_text()}"


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)

    @property
    def codes(self):
        """The codes of a gate's reasons."""
        return {reason["code"] for reason in self.json["reasons"]}

    @property
    def outcome(self):
        return self.code, self.codes

    def __repr__(self):
        return f"exit {self.code}\n{self.out[:3000]}\n{self.err}"


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def cases(count, **fields):
    """Cases c000, c001, ... that each expect 'yes'."""
    return [{"id": f"c{i:03}", "input": f"question {i}", "expected": "yes", **fields} for i in range(count)]


def outputs(count, wrong=(), errors=(), **fields):
    """Replay rows for `cases`."""
    rows = [{"id": f"c{i:03}", "text": "no" if i in wrong else "yes", **fields} for i in range(count)]
    return [{"id": row["id"], "error": "outage"} if i in errors else row for i, row in enumerate(rows)]


class Repo:
    def __init__(self, path):
        self.path = Path(path)

    @classmethod
    def create(cls, path, *options):
        Path(path).mkdir(parents=True)
        repo = cls(path)
        repo.git("init", "-q", *options)
        return repo

    def copy(self, path):
        shutil.copytree(self.path, path, symlinks=True)
        return Repo(path)

    def clone(self, name, *options):
        """Beside this repository, and by the protocol, so that it gets only what a host would send."""
        self.git("clone", "-q", *options, self.path.as_uri(), self.path.with_name(name))
        return Repo(self.path.with_name(name))

    def git(self, *args):
        done = subprocess.run(["git", *map(str, args)], cwd=self.path, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def write(self, files):
        """Text and bytes are written as they are, other values as JSONL, JSON or YAML by name. None deletes."""
        for name, content in files.items():
            path = self.path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink()
            elif isinstance(content, bytes):
                path.write_bytes(content)
            elif isinstance(content, str):
                path.write_text(textwrap.dedent(content))
            elif name.endswith(".jsonl"):
                path.write_text("".join(json.dumps(row) + "\n" for row in content))
            elif name.endswith(".json"):
                path.write_text(json.dumps(content))
            else:
                path.write_text(yaml.dump(content, Dumper=yaml.CSafeDumper))
        return self

    def read(self, name):
        path = self.path / name
        return read_jsonl(path) if name.endswith(".jsonl") else yaml.load(path.read_text(), yaml.CSafeLoader)

    def update(self, name, **settings):
        """Set top-level keys of a YAML file."""
        return self.write({name: self.read(name) | settings})

    def commit(self, files=None, message="change"):
        self.write(files or {})
        self.git("add", "-A")
        summary = self.git("-c", "core.abbrev=no", "commit", "--allow-empty", "-m", message)
        return re.search(r"([0-9a-f]{40,})\]", summary)[1]

    def branch(self, name="change"):
        self.git("checkout", "-q", "-b", name)
        return self

    def project(self, rows=None, replies=None, *, system=None, suite=None, policy=None):
        """Write a project with one suite, `qa`, whose system replays outputs.jsonl unless it is given another kind."""
        rows = cases(20) if rows is None else rows
        system = system or {}
        replayed = not system.keys() & {"python", "command", "http", "chat"}
        files = {
            CONFIG: {"evidence": "git", "systems": {"bot": ({"replay": OUTPUTS} if replayed else {}) | system}},
            SUITE: {"system": "bot", "cases": "cases.jsonl", "checks": [{"name": "correct", "type": "equals"}]}
            | (suite or {}),
            CASES: rows,
        }
        if replayed:
            files[OUTPUTS] = outputs(len(rows)) if replies is None else replies
        return self.write(files | ({} if policy is None else {POLICY: policy}))

    def evreg(self, *args, cwd="."):
        """The command line, in this process: many times quicker than `process`."""
        out, err = io.StringIO(), io.StringIO()
        code = 0
        with (
            chdir(self.path / cwd),
            redirect_stdout(out),
            redirect_stderr(err),
            mock.patch.object(sys, "argv", ["evreg", *map(str, args)]),
            mock.patch("evreg.cli.main.build_app", _parser),
        ):
            try:
                main()
            except SystemExit as stop:
                code = stop.code or 0
        assert "Traceback" not in err.getvalue(), err.getvalue()
        return Done(code, out.getvalue(), err.getvalue())

    def process(self, *args, **options):
        """The installed command."""
        done = subprocess.run([EVREG, *map(str, args)], cwd=self.path, capture_output=True, text=True, **options)
        return Done(done.returncode, done.stdout, done.stderr)

    def run(self, *args):
        """Run, and return the last run's JSON."""
        done = self.evreg("run", "--json", *args)
        assert done.code == 0, done
        return done.json["runs"][-1]

    def record(self, files=None):
        self.commit(files)
        return self.run()

    def publish(self):
        """Push the current branch and the ledger."""
        self.git("push", "-q", "origin", "HEAD")
        done = self.evreg("push")
        assert done.code == 0, done

    def gate(self, *args):
        return self.evreg("gate", "--json", *(args or ("HEAD", "main")))
