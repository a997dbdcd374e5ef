"""Settings of a hosted or local chat model."""

import re
from typing import Any

from pydantic import Field, model_validator

from evreg.models.base import Strict, Text

_PATH = re.compile(r"[^\s{}]+\.(j2|jinja2?|txt|md|prompt|tmpl)", re.IGNORECASE)
_SPELLINGS = {"system_prompt": "system", "template": "prompt", "prompt_template": "prompt"}


def is_path(template: str) -> bool:
    """A template is given as its text, or as the path of its file."""
    return bool(_PATH.fullmatch(template))


class ChatSpec(Strict):
    provider: str = "openai"
    base_url: str | None = None
    api_key_env: str | None = None
    headers: dict[str, Text] = {}
    system: str | None = None
    prompt: str | None = None
    response_schema: dict[str, Any] | None = None
    structured_output: bool = True

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, data: Any) -> Any:
        if isinstance(data, str):
            return {"provider": data}
        if not isinstance(data, dict):
            return data
        if "api_key" in data:
            raise ValueError("a key does not belong in a committed file; name its variable with api_key_env")
        return {key if _SPELLINGS.get(key) in data else _SPELLINGS.get(key, key): item for key, item in data.items()}

    @model_validator(mode="after")
    def _names_a_variable(self) -> "ChatSpec":
        if self.api_key_env is not None and not self.api_key_env.isidentifier():
            raise ValueError("api_key_env is the name of a variable, such as JUDGE_KEY, not its value")
        return self

    def files(self) -> tuple[str, ...]:
        """The files that shape each request, and so belong to the model hash."""
        return tuple(template for template in (self.system, self.prompt) if template and is_path(template))


class Price(Strict):
    """US dollars per million tokens. Cached tokens cost as much as other input, unless they have a price."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(default=None, ge=0)
    cache_write: float | None = Field(default=None, ge=0)
