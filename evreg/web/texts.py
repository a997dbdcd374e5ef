"""A case and an output as plain strings, which the page's script shows only as text."""

from collections.abc import Collection, Mapping
from typing import Any

from evreg.models.base import as_list
from evreg.models.outcomes import CheckEvidence, Evidence
from evreg.render.text import readable
from evreg.systems.dialogue import text_of

Entry = tuple[str, str]  # a heading and its text: a speaker's words, a tool's call, a passage
_ALWAYS_SHOWN = ("input", "turns", "context", "expected")
_SHOWN_APART = ("text", "messages", "trace", "tool_calls", "retrieved", "cost", "usage", "latency_ms")


def _message(message: Any) -> Entry:
    if not isinstance(message, dict) or "role" not in message:
        return "user", readable(message)
    content, calls = message.get("content"), as_list(message.get("tool_calls"))
    said = text_of(message) or (readable(content) if content else "")
    return readable(message["role"]), "\n".join(filter(None, (said, *(_call(call)[0] for call in calls))))


def _call(call: Any) -> Entry:
    if not isinstance(call, dict):
        return readable(call), ""
    named = call["function"] if isinstance(call.get("function"), dict) else call
    name, arguments = (readable(named.get(part, "")) for part in ("name", "arguments"))
    outcome = (f"error: {readable(call['error'])}" if call.get("error") else "", readable(call.get("result", "")))
    return f"{name}({arguments})", "\n".join(filter(None, outcome))


def _passage(passage: Any) -> Entry:
    if not isinstance(passage, dict):
        return "", readable(passage)
    rest = {name: value for name, value in passage.items() if name not in ("id", "text")}
    return " ".join(map(readable, filter(None, (passage.get("id"), rest)))), readable(passage.get("text", ""))


def _is_conversation(name: str, value: Any) -> bool:
    return isinstance(value, list) and (name == "turns" or all(isinstance(m, dict) and "role" in m for m in value))


def case_fields(case: Mapping[str, Any], left_out: Collection[str] = ()) -> list[tuple[str, str | list[Entry]]]:
    """What was asked comes first."""
    names = [name for name in _ALWAYS_SHOWN if name in case]
    names += [name for name in case if name not in _ALWAYS_SHOWN and name not in left_out]
    return [
        (name, list(map(_message, case[name])) if _is_conversation(name, case[name]) else readable(case[name]))
        for name in names
    ]


def output_parts(output: Mapping[str, Any]) -> dict[str, Any]:
    lists = (
        ("Conversation", _message, output.get("messages")),
        ("Tool calls", _call, output.get("trace") or output.get("tool_calls")),
        ("Retrieved passages", _passage, output.get("retrieved")),
    )
    text = output.get("text")
    parts = {
        "lists": {title: list(map(entry, as_list(items))) for title, entry, items in lists if items},
        # A replayed row also keeps the column that its text was read from.
        "more": {name: readable(value) for name, value in output.items() if name not in _SHOWN_APART and value != text},
    }
    return {name: value for name, value in parts.items() if value} | ({} if text is None else {"text": readable(text)})


def _reason(check: CheckEvidence) -> str:
    details = check.get("details", {})
    reason = check.get("message") or details.get("reason") or ""
    quotes = (f"\u201c{quote}\u201d" for quote in as_list(details.get("evidence")) if "verdict" in details)
    return "\n".join([readable(reason), *quotes]).strip()


def sample_texts(row: Evidence) -> dict[str, Any]:
    checks, error = row["checks"], row["error"]
    found = {
        "error": error and f"{error['kind']}: {error['message']}",
        "by_turn": [name for name, check in checks.items() if "parts" in check.get("details", {})],
        "reasons": {name: reason for name, check in checks.items() if (reason := _reason(check))},
    }
    return output_parts(row["output"] or {}) | {name: value for name, value in found.items() if value}
