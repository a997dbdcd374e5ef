"""Judge prompts, in which whatever comes from a case or an output is fenced off as data.

The fence is put around each printed expression, not around the values, so that a template may slice, loop over
and filter them without cutting it open. Its tag is a hash of the data, which the data therefore cannot contain.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from jinja2 import ChainableUndefined, TemplateError, meta, nodes

from evreg.errors import DefinitionError, suggest
from evreg.hashing import digest
from evreg.systems import templates
from evreg.systems.dialogue import as_prose

_FENCE = "_fence"
_PROBE = "9081726354"
_RENDER_ERRORS = (TemplateError, TypeError, ValueError, ArithmeticError)


class Unrenderable(Exception):
    """The template does not fit one case's values."""


def _mentions(node: nodes.Node, names: Collection[str]) -> bool:
    if isinstance(node, nodes.Getattr) and isinstance(node.node, nodes.Name) and node.node.name == "loop":
        return node.attr in ("previtem", "nextitem")
    if isinstance(node, nodes.Name | nodes.NSRef):
        return node.name in names or node.name == "loop"
    return any(_mentions(child, names) for child in node.iter_child_nodes())


def _names(target: nodes.Node) -> set[str]:
    found = (target, *target.find_all(nodes.Name))
    return {node.name for node in found if isinstance(node, nodes.Name | nodes.NSRef)}


def _assignments(syntax: nodes.Template) -> Iterator[tuple[nodes.Node, nodes.Node]]:
    for assign in syntax.find_all(nodes.Assign):
        yield assign.target, assign.node
    for loop in syntax.find_all(nodes.For):
        yield loop.target, loop.iter
    for block in syntax.find_all(nodes.With):
        yield from zip(block.targets, block.values, strict=True)


def _untrusted(syntax: nodes.Template, data: Collection[str]) -> set[str]:
    """The names that data can reach. A macro's arguments may be anything."""
    names = {*data, "varargs", "kwargs"}
    names |= {node.name for node in syntax.find_all(nodes.Name) if node.ctx == "param"}
    while True:
        reached = {
            name for target, source in _assignments(syntax) if _mentions(source, names) for name in _names(target)
        }
        if reached <= names:
            return names
        names |= reached


def _with_fences(syntax: nodes.Template, data: Collection[str]) -> nodes.Template:
    untrusted = _untrusted(syntax, data)
    for printed in list(syntax.find_all(nodes.Output)):
        printed.nodes = [
            nodes.Call(nodes.Name(_FENCE, "load"), [part], [], None, None, lineno=part.lineno)
            if _mentions(part, untrusted)
            else part
            for part in printed.nodes
        ]
    syntax.set_environment(syntax.environment)  # type: ignore[arg-type]
    return syntax


def _fenced(tag: str, value: Any) -> str:
    text = as_prose(value)
    return text if isinstance(value, int | float) else f"<{tag}>\n{text}\n</{tag}>"


class Prompt:
    """`data` names the untrusted variables, of which `shown` must appear. `trusted` holds the others' values."""

    def __init__(
        self, source: str, name: str, data: Collection[str], shown: Collection[str], trusted: Mapping[str, Any]
    ) -> None:
        self.source, self.name, self.trusted = source, name, trusted
        self.blank = dict.fromkeys(data, "")
        syntax = templates.parse(source, name)
        self.uses = meta.find_undeclared_variables(syntax)
        self._refuse_unknown(syntax)
        self._template = templates.environment().from_string(_with_fences(syntax, data))
        self._require(shown)

    def _refuse_unknown(self, syntax: nodes.Template) -> None:
        known = {*self.blank, *self.trusted}
        for node in syntax.find_all(nodes.Name):
            if node.name in self.uses - known:
                where = f"{self.name}:{node.lineno}"
                raise DefinitionError(f"a prompt cannot see '{node.name}'", where=where, fix=suggest(node.name, known))
        for part in syntax.find_all(nodes.Getattr):
            owner = part.node.name if isinstance(part.node, nodes.Name) else ""
            value = self.trusted.get(owner)
            if isinstance(value, dict) and part.attr not in value and not hasattr(value, part.attr):
                raise DefinitionError(
                    f"a prompt cannot see '{owner}.{part.attr}'",
                    where=f"{self.name}:{part.lineno}",
                    fix=f"It sees only what is hashed into the instrument: {', '.join(value)}.",
                )

    def _require(self, shown: Collection[str]) -> None:
        """Rendering finds an output that is named but never printed, with or without the optional fields."""
        lenient = templates.environment(ChainableUndefined).from_string(self.source)
        for name in shown:
            renders = name in self.uses
            for others in (self.blank, dict.fromkeys(self.blank, "text")):
                with suppress(*_RENDER_ERRORS):
                    renders &= _PROBE[:3] in lenient.render({**self.trusted, **others, name: _PROBE})
            if not renders:
                raise DefinitionError(
                    f"this prompt does not show the judge `{name}`", where=self.name, fix=f"Add {{{{ {name} }}}}."
                )

    def render(self, data: Mapping[str, Any]) -> tuple[str, str]:
        """The prompt, and the tag of its fences."""
        tag = f"data-{digest({name: value for name, value in data.items() if name in self.uses})[:16]}"
        try:
            return self._template.render({**self.blank, **data, **self.trusted, _FENCE: partial(_fenced, tag)}), tag
        except _RENDER_ERRORS as error:
            raise Unrenderable(f"{self.name} cannot be rendered for this case: {error}") from error
