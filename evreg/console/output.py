"""Printing: results on standard output, everything else on standard error."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TYPE_CHECKING

import typer

from evreg.models.base import Result
from evreg.render.escape import printable, printable_lines
from evreg.render.text import coloured
from evreg.systems.secrets import Redactor
from evreg.vcs.git import without_credentials

if TYPE_CHECKING:
    from rich.progress import Progress

# A view yields lines, which are escaped here. One that returns a whole text has escaped it itself.
View = Callable[..., Iterable[str]]

_LOG_SECONDS = 10


def say(text: str, *, err: bool = False) -> None:
    try:
        typer.echo(coloured(text), err=err, color=False if os.environ.get("NO_COLOR") else None)
    except BrokenPipeError:
        # `| head` must not change the exit code.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2 if err else 1)


def complain(text: str) -> None:
    say("\n".join(printable_lines(without_credentials(Redactor((), os.environ).text(text)), "")), err=True)


def emit(result: Result, as_json: bool, view: View) -> None:
    shown = json.dumps(result.model_dump(), indent=1, default=str) if as_json else view(result)
    say(shown if isinstance(shown, str) else "\n".join(map(printable, shown)))


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """A bar on a terminal, and an occasional line in a log. Neither shows until there is progress to report."""
    if not sys.stderr.isatty():
        due = time.monotonic() + _LOG_SECONDS

        def log(label: str, done: int, total: int) -> None:
            nonlocal due
            if time.monotonic() >= due:
                due += _LOG_SECONDS
                complain(f"{label}: {done:,} of {total:,}")

        yield log
        return

    with ExitStack() as stack:
        started_bar = cache(lambda: stack.enter_context(_new_bar()))

        def show(label: str, done: int, total: int) -> None:
            bar = started_bar()
            bar.update(bar.task_ids[0], description=label, completed=done, total=total)

        yield show


def _new_bar() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    bar.add_task("starting", total=None)
    return bar
