"""Write docs/reference/commands.md from the commands' own help: python -m tools.command_reference"""

from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import Any

import typer.main

from evreg.cli.main import build_app
from evreg.console.commands import PANELS

PAGE = Path(__file__).parent.parent / "docs/reference/commands.md"
_COMMON_FROM = 6
_INTRODUCTION = """# Commands

`evreg COMMAND --help` explains each option and gives an example. `make docs` generates this page from it.

Every command exits 2 on bad input or a crash, and 130 when interrupted. `EVREG_DEBUG=1` shows a crash's traceback.
JSON goes to standard output, unrounded, and progress to standard error.
Many commands share these options, which are not repeated below:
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


def _parameters(command: Any, kind: str) -> list[Any]:
    return [parameter for parameter in command.params if parameter.param_type_name == kind]


def _common(listed: dict[str, Any]) -> dict[str, str]:
    """The options that many commands share, each with its commonest help."""
    options = [option for command in listed.values() for option in _parameters(command, "option")]
    common: dict[str, str] = {}
    for (name, text), count in Counter((option.opts[0], option.help) for option in options).most_common():
        if count >= _COMMON_FROM:
            common.setdefault(name, text)
    return common


def _entry(name: str, command: Any, common: dict[str, str]) -> str:
    arguments = (
        one.name.upper() if one.required else f"[{one.name.upper()}]" for one in _parameters(command, "argument")
    )
    usage = " ".join(["evreg", name, *arguments])
    purpose = " ".join(command.help.partition("Example:")[0].split())
    own = [max(one.opts, key=len) for one in _parameters(command, "option") if one.opts[0] not in common]
    return f"**`{usage}`**: {purpose}" + (f"\nOptions: `{'`, `'.join(own)}`.\n" if own else "\n")


def page() -> str:
    listed = commands()
    common = _common(listed)
    parts = [_INTRODUCTION, "".join(f"- `{name}`: {text}\n" for name, text in sorted(common.items()))]
    for panel, members in groupby(listed.items(), key=lambda item: item[1].rich_help_panel):
        parts += [f"## {panel}\n", *(_entry(name, command, common) for name, command in members)]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
