"""The entry point, and the one place where errors are presented."""

import io
import os
import re
import sys
import traceback
from importlib import import_module
from typing import Annotated

import typer

from evreg import __version__
from evreg.console.commands import PANELS, Command
from evreg.console.output import complain
from evreg.errors import EvregError, Interrupted

BAD_INPUT = 2
INTERRUPTED = 130

# Each module and its commands. `add-case` is its function `add_case_command` or `add_case`, and `exp run` is `exp_run`.
COMMANDS = {
    "cli.demo": ["demo"],
    "features.audit.cards.card": ["card"],
    "features.audit.cards.trace": ["trace"],
    "features.audit.export": ["export"],
    "features.audit.verify": ["verify"],
    "features.cases.commands": ["add-case"],
    "features.cases.textconv": ["textconv"],
    "features.drift.drift": ["drift"],
    "features.experiments.apply": ["exp apply"],
    "features.experiments.commands": ["exp remove", "exp run", "exp show"],
    "features.experiments.view": ["exp list"],
    "features.history.log": ["log"],
    "features.history.show": ["show"],
    "features.imports.record": ["import"],
    "features.judging.commands": ["calibrate", "prefer"],
    "features.judging.label": ["label"],
    "features.judging.queue": ["queue"],
    "features.lint.coverage": ["coverage"],
    "features.lint.lint": ["lint"],
    "features.power.power": ["power"],
    "features.releases.moving": ["promote", "rollback"],
    "features.releases.status": ["status"],
    "features.scaffold.init": ["init"],
    "features.scaffold.rubric": ["rubric"],
    "features.scaffold.schemas": ["schemas"],
    "web.commands": ["report", "view"],
    "workflows.approve": ["approve"],
    "workflows.confirm": ["confirm"],
    "workflows.diff": ["diff"],
    "workflows.gate": ["gate"],
    "workflows.purge": ["purge"],
    "workflows.push": ["pull", "push"],
    "workflows.rescore": ["rescore"],
    "workflows.run": ["run"],
}
_GROUP_HELP = {"exp": "Try variants of the work tree, rank them, and keep the best."}


def _command(module: str, name: str) -> Command:
    defined, function = vars(import_module(f"evreg.{module}")), re.sub("[- ]", "_", name)
    found: Command = (defined.get(f"{function}_command") or defined[function]).command
    return found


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
    homes = {name: module for module, names in COMMANDS.items() for name in names}
    chosen = [name for name in homes if name.split()[0] == only]
    commands = {name: _command(homes[name], name) for name in chosen or homes}
    app = typer.Typer(
        name="evreg",
        add_completion=False,
        no_args_is_help=True,
        # Panels group the list of commands, but would show each flag as if it took a value.
        rich_markup_mode=None if chosen else "rich",
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    groups = {"": app}
    for name, command in sorted(commands.items(), key=lambda item: (PANELS.index(item[1].panel), item[0])):
        group, _, word = name.rpartition(" ")
        if group not in groups:
            groups[group] = typer.Typer(no_args_is_help=True, help=_GROUP_HELP[group])
            app.add_typer(groups[group], name=group, rich_help_panel=command.panel)
        groups[group].command(word, rich_help_panel=command.panel, hidden=command.hidden)(command.callback())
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
