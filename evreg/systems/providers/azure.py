"""Azure OpenAI: OpenAI's two APIs at a resource's own address. The model's id is the name of a deployment."""

from dataclasses import replace
from urllib.parse import quote, urlsplit

from evreg.systems.providers.base import Connection
from evreg.systems.providers.openai_chat import OpenAIChat, OpenAIClient
from evreg.systems.providers.openai_responses import OpenAIResponses


class _Azure(OpenAIClient):
    default_address = ""
    variable_prefix = "AZURE_OPENAI"

    def __init__(self, connection: Connection) -> None:
        address = connection.address
        if urlsplit(address).path in ("", "/openai"):
            address = f"{address.removesuffix('/openai')}/openai"
            # The v1 API has no dated versions. The older one has the deployment in the path of chat completions.
            if not connection.query.get("api-version", "")[:1].isdigit():
                address += "/v1"
            elif isinstance(self, OpenAIChat):
                address += f"/deployments/{quote(connection.model, safe='')}"
        # An Entra ID token is given under `headers`, and then takes the key's place.
        has_token = any(name.lower() == "authorization" and value for name, value in connection.headers.items())
        key = {} if has_token else {"api-key": connection.key, "Authorization": None}
        super().__init__(replace(connection, address=address, headers={**key, **connection.headers}))


class AzureChat(_Azure, OpenAIChat):
    pass


class AzureResponses(_Azure, OpenAIResponses):
    pass
