"""Write docs/reference/commands.md from the commands' own help: python -m tools.command_reference"""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import typer.main

from evreg.cli.main import build_app
from evreg.console.commands import PANELS

PAGE = Path(__file__).parent.parent / "docs/reference/commands.md"
_COMMON_FROM = 3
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


def _name(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return parameter.name.upper()
    return ", ".join(parameter.opts) + ("" if parameter.is_flag else f" {parameter.metavar}")


def _item(parameter: Any) -> str:
    default = parameter.show_default if isinstance(parameter.show_default, str) else parameter.default
    return f"- `{_name(parameter)}`: {parameter.help}" + (f" Default: {default}." if default else "")


def _common(listed: dict[str, Any]) -> list[str]:
    """The options that several commands share. Of a name's meanings, only the commonest is among them."""
    options = (option for command in listed.values() for option in command.params if option.opts[0].startswith("-"))
    by_name: dict[str, str] = {}
    for (name, item), count in Counter((option.opts[0], _item(option)) for option in options).most_common():
        if count >= _COMMON_FROM:
            by_name.setdefault(name, item)
    return sorted(by_name.values())


def _section(name: str, command: Any, common: list[str]) -> Iterator[str]:
    prose, _, example = command.help.partition("Example:")
    yield f"### evreg {name}\n\n{prose.strip()}\n\n```sh\n{example.strip()}\n```\n"
    own = [item for item in map(_item, command.params) if item not in common]
    if shared := [f"`{parameter.opts[0]}`" for parameter in command.params if _item(parameter) in common]:
        own.append(f"- [Common](#common-options): {', '.join(shared)}")
    yield "\n".join([*own, ""])


def page() -> str:
    listed = commands()
    common = _common(listed)
    parts = [_INTRODUCTION, "\n".join(["## Common options\n", *common, ""])]
    for panel, members in groupby(listed.items(), key=lambda item: item[1].rich_help_panel):
        parts += [f"## {panel}\n", *(part for name, command in members for part in _section(name, command, common))]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
