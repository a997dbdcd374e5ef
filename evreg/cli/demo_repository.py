"""A scratch repository in which the demo types real commands."""

import os
import shlex
from collections.abc import Iterator
from contextlib import chdir, contextmanager, redirect_stdout
from io import StringIO
from pathlib import Path

from evreg.cli.main import build_app
from evreg.console.output import say
from evreg.errors import EvregError
from evreg.render.text import styled
from evreg.vcs.git import Git

_IDENTITY = {"user.name": "evreg demo", "user.email": "developer@example.com"}
# Whatever the user's own Git would add to a commit has no place here.
_PLAIN = {"commit.gpgsign": "false", "core.hooksPath": "no-hooks", "core.autocrlf": "false", "core.excludesFile": ""}


class DemoRepository:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.git = Git(folder)
        self.steps = 0
        self.git.raw("init", "--initial-branch=main")
        for name, value in (_IDENTITY | _PLAIN).items():
            self.git.raw("config", name, value)

    def step(self, title: str) -> None:
        self.steps += 1
        say(styled(f"\n{self.steps}. {title}", "bold"))

    def commit(self, message: str) -> None:
        self.git.raw("add", "--all")
        self.git.raw("commit", "-m", message)

    def propose(self, branch: str, path: str, old: str, new: str) -> None:
        """Commit one edit on a new branch from main."""
        self.git.raw("switch", "--create", branch, "main")
        file = self.folder / path
        file.write_text(file.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
        self.commit(f"Edit {path}")
        say(f"{path}\n{styled(f'- {old}', 'block')}\n{styled(f'+ {new}', 'pass')}")

    def merge(self, branch: str) -> None:
        self.git.raw("switch", "main")
        self.git.raw("merge", "--ff-only", branch)

    def evreg(self, command: str, *, expect: int = 0, first: int | None = None, last: int = 0) -> None:
        """With `first`, only that many lines of the output are shown, and its `last` ones."""
        arguments = shlex.split(command)
        say(styled(f"\n$ evreg {command}", "dim"))
        if first is None:
            code = self._invoke(arguments)
        else:
            with redirect_stdout(StringIO()) as output:
                code = self._invoke(arguments)
            lines = output.getvalue().splitlines()
            if shown := [*lines[:first], *lines[len(lines) - last :]]:
                say("\n".join(shown))
        if code != expect:
            raise EvregError(f"`evreg {command}` exited {code}, not {expect}", where=str(self.folder))

    def _invoke(self, arguments: list[str]) -> int:
        with chdir(self.folder), _without_host_settings():
            return int(build_app(arguments[0])(arguments, prog_name="evreg", standalone_mode=False) or 0)


@contextmanager
def _without_host_settings() -> Iterator[None]:
    """The demo must not sign with the user's key, or write to a CI job's summary."""
    hidden = {
        name: os.environ.pop(name) for name in list(os.environ) if name.startswith(("EVREG_", "GITHUB_", "GITLAB_"))
    }
    try:
        yield
    finally:
        os.environ.update(hidden)
