"""A case's stimulus as chat messages, in OpenAI's form."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evreg.models.chat import ChatSpec
from evreg.systems.dialogue import NATIVE, TURN_COUNT, Message, as_prose, is_conversation, is_parts, lettered, text_of

if TYPE_CHECKING:
    from evreg.systems.templates import Prompt

_NOT_BACKGROUND = {"id", "input", "choices", "context_ref", "turns", "tools", "messages", "tool_specs"}
_NOT_BACKGROUND |= {"response_schema", NATIVE}
_SET_BY_TURNS = {"conversation", "turn", TURN_COUNT}


def _template(written: str, root: Path) -> "Prompt":
    from evreg.systems.templates import Prompt  # brings Jinja2, which is slow to load

    return Prompt(written, root)


def _with_text(message: Message, text: str) -> Message:
    """The message with `text` in place of its own. Its images and files stay, before or after the text as they were."""
    if not is_parts(parts := message.get("content")):
        return message | {"content": text}
    first = next((number for number, part in enumerate(parts) if "text" in part), 0)
    others = [part for part in parts if "text" not in part]
    own = parts[first] if "text" in parts[first] else {"type": "text"}
    return message | {"content": [*others[:first], *([own | {"text": text}] if text else []), *others[first:]]}


def opening_messages(request: Mapping[str, Any]) -> list[Message]:
    """The case's messages before any template is applied."""
    given = request.get("messages") or request.get("input", "")
    if is_conversation(given):
        return list(given)
    return [{"role": "user", "content": given if is_parts(given) else as_prose(given)}]


class ChatPrompt:
    def __init__(self, chat: ChatSpec, root: Path) -> None:
        self.system, self.prompt = (_template(text, root) if text else None for text in (chat.system, chat.prompt))
        self.placed = {name for template in (self.system, self.prompt) if template for name in template.variables}

    def _asking(self, message: Message, request: Mapping[str, Any], is_last_turn: bool) -> Message:
        """A message that the model answers, put through the template, with the case's choices."""
        if self.prompt:
            message = _with_text(message, self.prompt.render(request))
        if is_last_turn and request.get("choices") and "choices" not in self.placed:
            message = _with_text(message, f"{text_of(message)}\n\n{lettered(request['choices'])}".lstrip("\n"))
        return message

    def _conversation(self, request: Mapping[str, Any]) -> list[Message]:
        """Each turn is sent again just as it first was: a model's reasoning state is bound to what came before."""
        given, natives = request.get("input"), request.get(NATIVE, {})
        messages = [m | {NATIVE: natives[n]} if natives.get(n) else m for n, m in enumerate(opening_messages(request))]
        if self.prompt and self.prompt.lays_out_messages and "turns" not in request and is_conversation(given):
            return [self._asking({"role": "user"}, request, True), *messages[len(given) :]]
        users = [n for n, message in enumerate(messages) if message["role"] == "user"]
        # A user's message that the case itself answers, such as an example, stays as it is written.
        asked = [n for n in users if n + 1 in natives or n == users[-1]]
        is_structured = "turns" not in request and not (is_conversation(given) or is_parts(given)) and given is not None
        for turn, n in enumerate(asked, start=1):
            values = {**request, "input": given if is_structured else text_of(messages[n])}
            if "turn" in request and "turns" in request:
                values |= {"turn": turn, "turns": request["turns"][:turn]}
            messages[n] = self._asking(messages[n], values, turn == request.get(TURN_COUNT, turn))
        return messages if asked or not self.prompt else [*messages, self._asking({"role": "user"}, request, True)]

    def _background(self, request: Mapping[str, Any]) -> list[str]:
        """Without a template to place them, `context` and `vars` must still reach the model."""
        left_out = _NOT_BACKGROUND | self.placed | (_SET_BY_TURNS if "turns" in request else set())
        fields = {name: value for name, value in request.items() if name not in left_out and value is not None}
        return [f"<{name}>\n{as_prose(value)}\n</{name}>" for name, value in sorted(fields.items())]

    def messages(self, request: Mapping[str, Any]) -> list[Message]:
        conversation = self._conversation(request)
        preamble = [self.system.render(request)] if self.system else []
        preamble += [] if self.prompt else self._background(request)
        if not preamble:
            return conversation
        own = conversation.pop(0) if conversation[0]["role"] == "system" else {"role": "system"}
        return [_with_text(own, "\n\n".join(filter(None, [*preamble, text_of(own)]))), *conversation]
