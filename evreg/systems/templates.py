"""Prompt templates. Values are only ever inserted, never read as templates themselves."""

import json
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from evreg.errors import DefinitionError
from evreg.models.base import as_list


def as_prose(value: Any) -> str:
    """Text as it is, chunks of text as paragraphs, and anything else as JSON."""
    if isinstance(value, str | Undefined):
        return str(value)
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        return "\n\n".join(value)
    return "" if value is None else json.dumps(value, ensure_ascii=False, default=list)


def lettered(choices: Any) -> str:
    """A case's choices, one on each line, as `A. plum`."""
    if isinstance(choices, dict) and choices.keys() == {"label", "text"}:  # as many public data sets have them
        choices = dict(zip(map(as_prose, as_list(choices["label"])), as_list(choices["text"]), strict=False))
    if isinstance(choices, list | tuple):
        choices = {chr(ord("A") + n) if len(choices) <= 26 else n + 1: text for n, text in enumerate(choices)}
    if not isinstance(choices, dict):
        return as_prose(choices)
    return "\n".join(f"{letter}. {as_prose(text)}" for letter, text in choices.items())


def environment(undefined: type[Undefined] = StrictUndefined) -> ImmutableSandboxedEnvironment:
    sandbox = ImmutableSandboxedEnvironment(
        undefined=undefined, finalize=as_prose, trim_blocks=True, lstrip_blocks=True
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
