"""The entry point, and the one place where errors are presented."""

import io
import os
import sys
import traceback
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from evreg import __version__
from evreg.console.output import PANELS, complain
from evreg.errors import EvregError, Interrupted

BAD_INPUT = 2
INTERRUPTED = 130

# Each of these folders has a `commands` folder, with one module for each command.
COMMAND_HOMES = (
    "cli",
    "features/audit",
    "features/cases",
    "features/drift",
    "features/history",
    "features/imports",
    "features/judging",
    "features/lint",
    "features/power",
    "features/scaffold",
    "web",
)


def command_modules() -> dict[str, str]:
    """Command name -> module. `import_.py` is `import`, and `add_case.py` is `add-case`."""
    package = Path(__file__).parents[1]
    return {
        file.stem.rstrip("_").replace("_", "-"): f"evreg.{home.replace('/', '.')}.commands.{file.stem}"
        for home in COMMAND_HOMES
        for file in sorted((package / home / "commands").glob("[a-z]*.py"))
    }


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"evreg {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """A Git-native evaluation registry for LLM systems. Start with: evreg demo"""


def build_app(only: str | None = None) -> typer.Typer:
    """With `only`, just that command is imported, which keeps start-up short."""
    paths = command_modules()
    app = typer.Typer(
        name="evreg",
        add_completion=False,
        no_args_is_help=True,
        # Panels group the list of commands, but would show each flag as if it took a value.
        rich_markup_mode=None if only in paths else "rich",
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    modules = {name: import_module(paths[name]) for name in ([only] if only in paths else paths)}
    for name, module in sorted(modules.items(), key=lambda item: (PANELS.index(item[1].PANEL), item[0])):
        app.command(name, rich_help_panel=module.PANEL, hidden=getattr(module, "HIDDEN", False))(module.command)
    return app


def main() -> None:
    os.environ.setdefault("DVC_NO_ANALYTICS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console's encoding must not cost the verdict
    try:
        build_app(next(iter(sys.argv[1:]), None))(prog_name="evreg")
    except EvregError as error:
        complain(f"error: {error}")
        sys.exit(INTERRUPTED if isinstance(error, Interrupted) else BAD_INPUT)
    except OSError as error:
        complain(f"error: {error.filename or 'a file'}: {error.strerror or error}")
        sys.exit(BAD_INPUT)
    except Exception as error:
        # A crash must never read as a verdict.
        if os.environ.get("EVREG_DEBUG"):
            traceback.print_exc()
        complain(
            f"error: evreg crashed: {type(error).__name__}: {error}\nSet "
            "EVREG_DEBUG=1 for the traceback, and report it."
        )
        sys.exit(BAD_INPUT)
