"""Prompt templates. Values are only ever inserted, never read as templates themselves."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import StrictUndefined, TemplateError, TemplateSyntaxError, Undefined, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from evreg.errors import DefinitionError
from evreg.models.chat import is_path
from evreg.systems.base import CallFailed
from evreg.systems.dialogue import as_prose, lettered

_LIST_FILTERS = ("first", "last", "map", "selectattr", "rejectattr")


def _inserted(value: Any) -> str:
    return str(value) if isinstance(value, Undefined) else as_prose(value)


def environment(undefined: type[Undefined] = StrictUndefined) -> ImmutableSandboxedEnvironment:
    sandbox = ImmutableSandboxedEnvironment(
        undefined=undefined, finalize=_inserted, trim_blocks=True, lstrip_blocks=True
    )
    # The default would reorder keys and turn other scripts than Latin into escapes.
    sandbox.policies["json.dumps_kwargs"] = {"ensure_ascii": False}
    sandbox.filters["lettered"] = lettered
    return sandbox


def parse(source: str, name: str) -> nodes.Template:
    try:
        sandbox = environment()
        sandbox.compile(source)  # finds unknown filters, which parsing alone does not
        syntax = sandbox.parse(source)
    except TemplateSyntaxError as error:
        raise DefinitionError(
            f"invalid template: {error.message}", where=f"{name}:{error.lineno}", fix="Correct the Jinja2 syntax."
        ) from error
    loading: tuple[type[nodes.Node], ...] = (nodes.Include, nodes.Extends, nodes.Import, nodes.FromImport)
    if other := next(syntax.find_all(loading), None):
        raise DefinitionError(
            "a prompt cannot load other templates", where=f"{name}:{other.lineno}", fix="Keep it in one file."
        )
    return syntax


class Prompt:
    """A `chat` system's template, written in the config or in a file that it names."""

    def __init__(self, written: str, root: Path) -> None:
        try:
            source = (root / written).read_text(encoding="utf-8-sig") if is_path(written) else written
        except UnicodeDecodeError as error:
            raise DefinitionError("this is not UTF-8 text", where=written, fix="Save it as UTF-8.") from error
        syntax = parse(source, written if is_path(written) else "chat")
        self.variables = meta.find_undeclared_variables(syntax)
        lists = [
            *(loop.iter for loop in syntax.find_all(nodes.For)),
            *(item.node for item in syntax.find_all(nodes.Getitem) if not isinstance(item.arg, nodes.Slice)),
            *(applied.node for applied in syntax.find_all(nodes.Filter) if applied.name in _LIST_FILTERS),
        ]
        self.lays_out_messages = nodes.Name("input", "load") in lists  # as in `{% for message in input %}`
        self._template = environment().from_string(syntax)

    def render(self, values: Mapping[str, Any]) -> str:
        try:
            return self._template.render({"context": "", **values})
        except (TemplateError, TypeError, ValueError) as error:
            raise CallFailed("template", f"the prompt cannot be rendered for this case: {error}", free=True) from error
