"""A case's `tools`, checked and put in the one form that the fake backend plays."""

from typing import Any

from evreg.errors import DefinitionError, suggest
from evreg.models.base import as_list

_RESPONSE_KEYS = ("when", "result", "error", "message", "state")
_TOOL_KEYS = ("name", "description", "parameters", "responses", "type", "strict", *_RESPONSE_KEYS)
_SPELLINGS = {"response": "result", "returns": "result", "input_schema": "parameters"}
_FAULTS = {
    **dict.fromkeys(("permission_error", "permission_denied", "denied", "forbidden"), "permission"),
    **dict.fromkeys(("time_out", "timed_out"), "timeout"),
}
_EXAMPLE = "Write it like {name: get_order, responses: [{when: {id: 1}, result: shipped}, {error: timeout}]}."


def _invalid(what: str, fix: str = _EXAMPLE) -> DefinitionError:
    return DefinitionError(f"tools: {what}", fix=fix)


def _known(written: dict[str, Any], keys: tuple[str, ...], name: str) -> dict[str, Any]:
    spelt = {_SPELLINGS.get(key, key): value for key, value in written.items()}
    if unknown := next((key for key in spelt if key not in keys), None):
        raise _invalid(
            f"{name}: unknown key '{unknown}'", f"{suggest(unknown, keys)} A tool's reply goes under `result`."
        )
    return spelt


def _response(written: Any, name: str) -> dict[str, Any]:
    response = _known(written, _RESPONSE_KEYS, name) if isinstance(written, dict) else {"result": written}
    response.setdefault("when", {})
    for key, kind in (("when", dict), ("state", dict), ("error", str), ("message", str)):
        if key in response and not isinstance(response[key], kind):
            raise _invalid(f"{name}: `{key}` must be {'text' if kind is str else 'keys and values'}")
    if "error" in response:
        word = response["error"].lower().replace("-", "_").replace(" ", "_")
        if word == "empty":
            del response["error"]
            return {"result": []} | response
        response["error"] = _FAULTS.get(
            word, word if word in ("permission", "timeout", "malformed") else response["error"]
        )
    return response


def _tool(written: Any) -> dict[str, Any]:
    tool = {"name": written} if isinstance(written, str) else written
    if isinstance(tool, dict) and isinstance(tool.get("function"), dict):
        tool = tool["function"] | {key: value for key, value in tool.items() if key != "function"}
    if not isinstance(tool, dict) or not isinstance(name := tool.get("name"), str) or not name:
        raise _invalid("each tool needs a `name`")
    tool = _known(tool, _TOOL_KEYS, name)
    only = {key: tool[key] for key in _RESPONSE_KEYS if key in tool}
    if only and "responses" in tool:
        raise _invalid(f"{name}: has both `responses` and `{next(iter(only))}`")
    return {
        "name": name,
        "description": tool.get("description", ""),
        "parameters": tool.get("parameters") or {"type": "object", "properties": {}},
        "responses": [_response(response, name) for response in as_list(tool.get("responses")) or [only]],
    }


def read_script(written: Any) -> list[dict[str, Any]]:
    """A list of tools, or a map from each name to its settings, its responses or its one result."""
    if isinstance(written, dict):
        written = [
            {"name": name, **(tool if isinstance(tool, dict) else {"responses": tool or [{"result": tool}]})}
            for name, tool in written.items()
        ]
    script = [_tool(tool) for tool in as_list(written)]
    names = [tool["name"] for tool in script]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise _invalid(f"two tools are named '{twice}'", "Give the tool one entry, with a list of `responses`.")
    return script
