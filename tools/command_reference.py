"""Write docs/reference/commands.md from the commands' own help: python -m tools.command_reference"""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import typer.main

from evreg.cli.main import build_app
from evreg.console.commands import PANELS

PAGE = Path(__file__).parent.parent / "docs/reference/commands.md"
_INTRODUCTION = """# Commands

This page is generated from `evreg COMMAND --help` by `make docs`. With `--json`, a command prints one unrounded
document on standard output, and progress goes to standard error. Every command exits 2 on bad input or a crash, and
130 when interrupted. `EVREG_DEBUG=1` shows a crash's traceback.
"""


def commands() -> dict[str, Any]:
    group: Any = typer.main.get_command(build_app())
    found = {}
    for name, command in group.commands.items():
        found |= {f"{name} {word}": inner for word, inner in getattr(command, "commands", {}).items()} or {
            name: command
        }
    listed = [(name, command) for name, command in found.items() if not command.hidden]
    return dict(sorted(listed, key=lambda item: (PANELS.index(item[1].rich_help_panel), item[0])))


def _row(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        name = parameter.name.upper()
    else:
        value = "" if parameter.is_flag else parameter.metavar
        name = f"{', '.join(parameter.opts)} {value}".strip()
    default = parameter.show_default if isinstance(parameter.show_default, str) else parameter.default
    cells = f"`{name}`", parameter.help + (f" Default: {default}." if default else "")
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _section(name: str, command: Any) -> Iterator[str]:
    prose, _, example = command.help.partition("Example:")
    yield f"### evreg {name}\n\n{prose.strip()}\n\n```sh\n{example.strip()}\n```\n"
    yield "\n".join(["| Argument or option | Meaning |", "|---|---|", *map(_row, command.params), ""])


def page() -> str:
    parts = [_INTRODUCTION]
    for panel, members in groupby(commands().items(), key=lambda item: item[1].rich_help_panel):
        parts += [f"## {panel}\n", *(part for name, command in members for part in _section(name, command))]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
