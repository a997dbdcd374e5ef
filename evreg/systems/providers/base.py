"""What a provider of chat models implements, and the table that finds one by name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, cast

from evreg.errors import DefinitionError, suggest
from evreg.systems.dialogue import Message

if TYPE_CHECKING:
    import httpx2

ENTRY_POINTS = "evreg.providers"
# Imported on use: the SDKs are slow to load.
PROVIDERS = {
    "openai": "openai:OpenAIChat",
    "openai-responses": "openai:OpenAIResponses",
    "azure": "openai:AzureChat",
    "azure-responses": "openai:AzureResponses",
    "anthropic": "anthropic:Anthropic",
}


@dataclass(frozen=True)
class Connection:
    address: str  # without its query
    query: Mapping[str, str]
    model: str
    key: str | None
    headers: Mapping[str, str | None]  # None marks one that must not be sent
    # Adds the query, limits a reply's size, and raises the errors that evreg acts on for a bad status or connection.
    http: "httpx2.AsyncClient"

    def sdk_options(self, omit: object) -> dict[str, Any]:
        """The arguments that OpenAI's and Anthropic's clients share. Retries and time-outs are evreg's."""
        return {
            "api_key": self.key or "none",  # an SDK without one would look for the user's
            "default_headers": {name: omit if value is None else value for name, value in self.headers.items()},
            "http_client": self.http,
            "max_retries": 0,
            "timeout": None,
        }


@dataclass(frozen=True)
class ChatRequest:
    messages: Sequence[Message]  # in the form of OpenAI's Chat Completions, and see `dialogue.NATIVE`
    params: Mapping[str, Any]
    tools: Sequence[Mapping[str, Any]] = ()  # each with a name, a description and parameters
    schema: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Completion:
    text: str
    finish_reason: str | None  # in the provider's own word
    model: str | None = None
    # `input_tokens` includes cached ones, and `output_tokens` includes reasoning. None is unknown.
    usage: Mapping[str, Any] = field(default_factory=dict)
    cost: Any = None  # in dollars, where the server states it
    tool_calls: Sequence[Mapping[str, Any]] = ()  # each with an id, a name and arguments
    thinking: str = ""
    refusal: bool = False
    error: Any = None  # what the server says went wrong, inside a successful response
    native: Any = None  # comes back on this turn's message in later requests


class Provider(Protocol):
    default_address: ClassVar[str]  # empty where every user has their own
    variable_prefix: ClassVar[str]  # of NAME_API_KEY, NAME_BASE_URL and NAME_CUSTOM_HEADERS

    def __init__(self, connection: Connection) -> None: ...

    async def send(self, request: ChatRequest) -> bytes:
        """The body of the server's reply."""

    def read(self, reply: Any) -> Completion:
        """`reply` is that body's JSON. One of another shape may raise what it will."""


def provider_location(name: str) -> str:
    """Its `module:class`. Nothing is imported."""
    if name in PROVIDERS:
        return f"{__package__}.{PROVIDERS[name]}"

    from importlib.metadata import entry_points

    installed = entry_points(group=ENTRY_POINTS)
    if name not in installed.names:
        fix = f"{suggest(name, [*PROVIDERS, *installed.names])} For a compatible server, use openai with a `base_url`."
        raise DefinitionError(f"there is no provider '{name}'", fix=fix)
    return installed[name].value


def find_provider(name: str) -> type[Provider]:
    return cast(type[Provider], resolve_name(provider_location(name)))
