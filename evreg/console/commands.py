"""How a function becomes a command, and where `evreg --help` lists it."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from copy import copy
from functools import partial
from typing import Annotated, Any, NamedTuple, TypeVar, get_args, get_origin

from typer import Exit
from typer.models import OptionInfo

from evreg.console.options import Everything, Json
from evreg.console.output import View, emit, progress_bar

F = TypeVar("F", bound=Callable[..., Any])

EVERY_DAY, REVIEW, RELEASES, SUITES, SHARING = PANELS = (
    "Every day",
    "Review",
    "Releases",
    "Suites and judges",
    "Sharing and audit",
)


class Command(NamedTuple):
    function: Callable[..., Any]
    panel: str
    view: View | None
    hidden: bool
    options: Callable[..., Any] | None

    def callback(self) -> Callable[..., None]:
        """The function that typer reads the options from, and calls."""
        declared = dict(inspect.signature(self.function, eval_str=True).parameters)
        for name, field in inspect.signature(self.options).parameters.items() if self.options else ():
            declared.setdefault(name, field)
        options = [_for_typer(one) for one in declared.values() if get_origin(one.annotation) is Annotated]
        view_options = {"as_json": Json} if self.view else {}
        if self.view and "everything" in inspect.signature(self.view).parameters:
            view_options = {"everything": Everything} | view_options
        options += [_switch(name, kind) for name, kind in view_options.items() if name not in declared]
        options.sort(key=lambda option: option.name == "as_json")

        def call(**given: Any) -> None:
            arguments = {name: value for name, value in given.items() if name in declared and value is not None}
            with ExitStack() as stack:
                if "progress" in declared:
                    arguments["progress"] = stack.enter_context(progress_bar())
                result = self.function(**arguments)
            if self.view:
                view = partial(self.view, everything=given["everything"]) if "everything" in view_options else self.view
                emit(result, given["as_json"], view)
                raise Exit(getattr(result, "exit_code", 0))

        call.__doc__ = self.function.__doc__
        call.__annotations__ = {option.name: option.annotation for option in options}
        vars(call)["__signature__"] = inspect.Signature(options)
        return call


def command(
    panel: str, view: View | None = None, *, hidden: bool = False, options: Callable[..., Any] | None = None
) -> Callable[[F], F]:
    """Offer a function as a command. It stays a plain function for whoever else calls it.

    Its docstring is the help, and its `Annotated` parameters are the arguments and options. A parameter named
    `progress` gets a progress bar. The `Result` that it returns is printed by `view`, or as JSON with `--json`, and
    the result's `exit_code`, if it has one, is the command's. A view that takes `everything` gets it from `--all`.
    Without a view, the function prints for itself. The parameters of `options`, a class or function, count too.
    """

    def mark(function: F) -> F:
        vars(function)["command"] = Command(function, panel, view, hidden, options)
        return function

    return mark


def _switch(name: str, annotation: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=False, annotation=annotation)


def _for_typer(parameter: inspect.Parameter) -> inspect.Parameter:
    """typer repeats an option only if it is a list, and gives each unnamed flag a `--no-` twin."""
    kind, info = get_args(parameter.annotation)
    default = parameter.default
    if get_origin(kind) is Sequence:
        kind, default = list[get_args(kind)[0]], None if default == () else default  # type: ignore[misc]
    if isinstance(info, OptionInfo) and info.default is ...:
        info = copy(info)
        info.default = f"--{parameter.name.replace('_', '-')}"  # in an annotation, this holds the option's name
    return parameter.replace(kind=parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, info])
