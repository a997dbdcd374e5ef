"""A case as checks see it."""

from typing import Any

from evreg.models.base import as_list, as_text
from evreg.systems.dialogue import opening, script_of, text_of


class Case(dict[str, Any]):
    """The case's id, stimulus and answer key. It is a dict, since suites add fields of their own."""

    @property
    def id(self) -> str:
        return str(self["id"])

    @property
    def expected(self) -> list[str]:
        return self.texts("expected")

    @property
    def has_alternatives(self) -> bool:
        """Whether any one item of `expected` will do, as when the file calls the list `ideal`."""
        return self.get("expected_match") == "any"

    @property
    def is_conversation(self) -> bool:
        return "turns" in self

    @property
    def question(self) -> str:
        """What the user said last."""
        return next((text_of(message) for message in reversed(opening(self)) if message["role"] == "user"), "")

    @property
    def user_text(self) -> str:
        """All that the user said, without system prompts or earlier replies."""
        if isinstance(typed := self.get("input"), str) and typed:
            return typed
        messages = opening(self) or (script_of(self) if self.is_conversation else [])
        return "\n\n".join(text_of(message) for message in messages if message["role"] == "user")

    def texts(self, field: str) -> list[str]:
        """A field that holds one value or a list, with numbers as they were typed."""
        return [str(as_text(item)) for item in as_list(self.get(field))]
