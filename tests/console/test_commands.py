"""A function as a command."""

import json
from collections.abc import Sequence
from typing import Annotated

import typer
from typer.testing import CliRunner

from evreg.cli.main import build_app
from evreg.console import options as o
from evreg.console.commands import EVERY_DAY, command
from evreg.models.base import Result
from evreg.render.text import styled, table


class Said(Result):
    words: list[str]
    exit_code: int


def view(said, everything):
    yield styled(said.words[0], "block")
    yield from table([["word", "size"], *([word, len(word)] for word in said.words)]) if everything else ()


@command(EVERY_DAY, view)
def repeat(
    word: Annotated[Sequence[str], o.option("TEXT", "A word.")] = (),
    then_fail: Annotated[bool, o.flag("Exit 3.")] = False,
    default: str = "nothing",
) -> Said:
    return Said(words=[*word] or [default], exit_code=3 * then_fail)


def typed(*arguments, **options):
    app = typer.Typer()
    app.command()(repeat.command.callback())
    return CliRunner().invoke(app, arguments, **options)


def test_annotated_parameters_are_options_and_the_result_gives_the_output_and_exit_code():
    done = typed("--word", "a", "--word", "b", "--then-fail", "--json")
    assert (done.exit_code, json.loads(done.stdout)["words"]) == (3, ["a", "b"])
    assert typed().stdout == "nothing\n"
    assert typed("--default", "x").exit_code == typed("--no-then-fail").exit_code == 2


def test_a_views_lines_are_escaped_and_keep_their_own_colours(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    lines = typed("--word", "\x1b[32m\n", "--word", "界", "--all", color=True).stdout.splitlines()
    assert lines[0] == "\x1b[31m\\x1b[32m\\n\x1b[0m"
    assert lines[2:] == ["  \\x1b[32m\\n  6", "  界          1"]


def test_a_group_of_commands_has_a_help_of_its_own():
    assert "Try variants of the work tree" in CliRunner().invoke(build_app("exp"), ["exp", "--help"]).output
