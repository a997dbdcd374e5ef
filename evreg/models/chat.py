"""Settings of a hosted or local chat model."""

from typing import Literal

from pydantic import Field

from evreg.models.base import Strict


class ChatSpec(Strict):
    provider: Literal["openai", "anthropic"] = "openai"
    base_url: str | None = None
    api_key_env: str | None = None

    def files(self) -> tuple[str, ...]:
        """The files that shape each request, and so belong to the model hash."""
        return ()


class Price(Strict):
    """US dollars per million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
