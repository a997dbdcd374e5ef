"""Tools that answer from a script and record every call. The worker imports this: standard library only."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from functools import partial
from threading import Lock
from typing import Any

from .plain_values import to_json

# In a request to a Python system: the script and the earlier turns' calls, from which its `tools` are made.
BACKEND = "fake_tools"
CUT_OFF = '{"status": "ok", "data": [{"id": '
_MESSAGES = {"permission": "permission denied", "timeout": "the call timed out"}


class ToolError(Exception):
    """A scripted failure. It would happen again, so a system that lets it escape is not retried."""


class ToolDenied(ToolError, PermissionError):
    pass


class ToolTimeout(ToolError, TimeoutError):
    pass


def _merged(state: Any, change: Any) -> Any:
    if isinstance(state, dict) and isinstance(change, dict):
        return state | {key: _merged(state.get(key), item) for key, item in change.items()}
    return change


def _as_text(value: Any) -> str:
    """A model may send 5 as "5", and the script means both."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)


def _matches(when: Mapping[str, Any], arguments: Mapping[str, Any]) -> bool:
    return all(key in arguments and _as_text(arguments[key]) == _as_text(value) for key, value in when.items())


class Backend:
    """`script` is what `tool_script.read_script` gives. Replaying `earlier` calls restores where a conversation was."""

    def __init__(self, script: list[dict[str, Any]], earlier: Iterable[Mapping[str, Any]] = ()) -> None:
        self.specs = [{key: tool[key] for key in ("name", "description", "parameters")} for tool in script]
        self._responses = {tool["name"]: tool["responses"] for tool in script}
        self._keeps_state = any("state" in response for tool in script for response in tool["responses"])
        self._used: Counter[tuple[str, str]] = Counter()
        self._lock = Lock()
        self.state: dict[str, Any] = {}
        self.trace: list[dict[str, Any]] = []
        for call in earlier:
            self.answer(call["name"], call["arguments"])
        self.trace = []

    def _next(self, name: str, arguments: Any) -> dict[str, Any]:
        if name not in self._responses:
            return {"error": "unknown_tool", "message": f"there is no tool named {name}"}
        if not isinstance(arguments, dict):
            return {"error": "bad_arguments", "message": "the arguments are not a JSON object"}
        suitable = [response for response in self._responses[name] if _matches(response["when"], arguments)]
        if not suitable:
            return {"error": "not_found", "message": "nothing was found for these arguments"}
        when = max((response["when"] for response in suitable), key=len)
        sequence = [response for response in suitable if response["when"] == when]
        self._used[name, _as_text(when)] += 1
        chosen: dict[str, Any] = sequence[min(self._used[name, _as_text(when)], len(sequence)) - 1]
        return chosen

    def answer(self, name: str, arguments: Any) -> dict[str, Any]:
        """Record a call, and return its entry in the trace."""
        with self._lock:
            response = self._next(name, arguments)
            self.state = _merged(self.state, response.get("state", {}))
            entry = {"name": name, "arguments": arguments, "result": response.get("result")}
            if (error := response.get("error")) == "malformed":
                entry |= {"error": error, "result": response.get("result", CUT_OFF)}
            elif error:
                entry |= {"error": error, "result": f"Error: {response.get('message') or _MESSAGES.get(error, error)}"}
            self.trace.append(entry)
            return entry

    def with_trace(self, output: Mapping[str, Any]) -> dict[str, Any]:
        """The output with what really happened in place of the system's own account, which is kept beside it."""
        seen = {"trace": list(self.trace), **({"state": self.state} if self._keeps_state else {})}
        return {**output, **{f"reported_{key}": output[key] for key in seen if output.get(key) is not None}, **seen}


class Tools:
    """What a Python system receives: `tools.call("find", id=1)`, `tools["find"](id=1)` or `tools.find(id=1)`."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.specs = backend.specs

    def call(self, name: str, arguments: Mapping[str, Any] | str | None = None, /, **more: Any) -> Any:
        given = json.loads(arguments or "{}") if isinstance(arguments, str) else arguments or {}
        # A copy, so that the trace keeps the arguments as they were.
        entry = self._backend.answer(name, json.loads(to_json({**given, **more})))
        if entry.get("error") in (None, "malformed"):
            return deepcopy(entry["result"])
        failure = {"permission": ToolDenied, "timeout": ToolTimeout}.get(entry["error"], ToolError)
        raise failure(f"{name}: {entry['result'].removeprefix('Error: ')}")

    async def acall(self, name: str, arguments: Mapping[str, Any] | str | None = None, /, **more: Any) -> Any:
        return self.call(name, arguments, **more)

    __call__ = call

    def __getitem__(self, name: str) -> Callable[..., Any]:
        return partial(self.call, name)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __iter__(self) -> Any:
        return (spec["name"] for spec in self.specs)
