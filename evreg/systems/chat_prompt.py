"""A case's stimulus as chat messages, in OpenAI's form."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import Template, TemplateError, meta, nodes

from evreg.errors import DefinitionError
from evreg.models.chat import ChatSpec, is_path
from evreg.systems import templates
from evreg.systems.base import CallFailed
from evreg.systems.templates import as_prose

Message = dict[str, Any]
_NOT_BACKGROUND = {"id", "input", "context_ref", "turns", "tools", "messages", "tool_specs", "response_schema"}


def _syntax(written: str, root: Path) -> nodes.Template:
    name, source = "chat", written
    if is_path(written):
        try:
            name, source = written, (root / written).read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise DefinitionError("this is not UTF-8 text", where=written, fix="Save it as UTF-8.") from error
    return templates.parse(source, name)


def _render(template: Template, request: Mapping[str, Any]) -> str:
    try:
        return template.render({"context": "", **request})
    except (TemplateError, TypeError, ValueError) as error:
        raise CallFailed("template", f"the prompt cannot be rendered for this case: {error}") from error


def _is_conversation(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(m, dict) and "role" in m for m in value)


def _background(request: Mapping[str, Any]) -> list[str]:
    """Without a template to place them, `context` and `vars` must still reach the model."""
    fields = {name: value for name, value in request.items() if name not in _NOT_BACKGROUND and value is not None}
    return [f"<{name}>\n{as_prose(value)}\n</{name}>" for name, value in sorted(fields.items())]


class ChatPrompt:
    def __init__(self, chat: ChatSpec, root: Path) -> None:
        system, prompt = (_syntax(written, root) if written else None for written in (chat.system, chat.prompt))
        self.placed = meta.find_undeclared_variables(system) if system else set()
        self.system, self.prompt = (
            templates.environment().from_string(syntax) if syntax else None for syntax in (system, prompt)
        )

    def opening(self, request: Mapping[str, Any]) -> list[Message]:
        """The messages that a case's input becomes, without the system prompt."""
        if self.prompt:
            return [{"role": "user", "content": _render(self.prompt, request)}]
        given = request.get("input", "")
        return list(given) if _is_conversation(given) else [{"role": "user", "content": as_prose(given)}]

    def messages(self, request: Mapping[str, Any]) -> list[Message]:
        preamble = [_render(self.system, request)] if self.system else []
        conversation = list(request.get("messages") or self.opening(request))
        if self.prompt is None:
            preamble += _background({name: value for name, value in request.items() if name not in self.placed})
        if preamble and conversation[0].get("role") == "system":
            preamble.append(as_prose(conversation.pop(0).get("content")))
        return [{"role": "system", "content": "\n\n".join(preamble)}, *conversation] if preamble else conversation
