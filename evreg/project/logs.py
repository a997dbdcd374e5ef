"""A production log's records, under the names that cases and checks use."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeGuard

from evreg.errors import DefinitionError, UsageError, suggest
from evreg.models.base import SpeltNumber, as_text
from evreg.project.documents import decode, parse_json, read_json_lines, value_at
from evreg.systems.dialogue import Message, text_of

# Our name -> where logs commonly put it, best first.
SPELLINGS = {
    "id": ("id", "request_id", "trace_id"),
    "input": ("input", "prompt", "question", "query", "user_input", "messages", "request.messages", "request"),
    "text": (
        *("text", "output", "response", "answer", "completion", "reply"),
        *("output.text", "response.text", "output.content", "response.content"),
        *("choices.0.message.content", "response.choices.0.message.content"),
    ),
    "model": ("model", "response.model"),
    "tags": ("tags", "risk_tags"),
}
_OTHER_NAMES = {"output": "text", "prompt": "input"}
# Python's own JSON writer logs an unknown number as NaN.
_LOGGED = json.JSONDecoder(parse_float=SpeltNumber.parse, parse_constant=lambda _: None)


@dataclass(frozen=True)
class LogRecord:
    line: int
    where: str
    fields: dict[str, Any]
    logged: dict[str, Any]  # the record as the log has it
    chat: list[Message]  # the fullest conversation in it
    answers: dict[str, str]  # each place that may hold the answer -> its text

    @property
    def id(self) -> str | None:
        return None if self.fields.get("id") is None else str(as_text(self.fields["id"]))

    def answer(self) -> str:
        if len({text.strip() for text in self.answers.values()}) > 1:
            raise DefinitionError(
                f"the answer may be in {' or '.join(f'`{path}`' for path in self.answers)}, which differ",
                where=self.where,
                fix=f"Say which it is, such as: --field text={[*self.answers][-1]}",
            )
        if not isinstance(text := self.fields.get("text"), str):
            raise self.lacks("text")
        return text

    def lacks(self, name: str) -> DefinitionError:
        return DefinitionError(
            f"this record has no `{name}` (its fields: {', '.join(self.fields)})",
            where=self.where,
            fix=f"Say where it is, such as: --field {name}=payload.{name}",
        )


def _is_chat(value: Any) -> TypeGuard[list[dict[str, Any]]]:
    return isinstance(value, list) and all(isinstance(item, dict) and "role" in item for item in value)


def _fits(name: str, value: Any) -> bool:
    if name == "input":
        return isinstance(value, str) or bool(value and _is_chat(value))
    return isinstance(value, str) if name in ("text", "model") else value is not None


def _renamed(row: dict[str, Any], defaults: Mapping[str, str], chosen: Mapping[str, str]) -> dict[str, Any]:
    # A system's whole reply is often logged as one object.
    reply: dict[str, Any] = next((row[name] for name in ("output", "response") if isinstance(row.get(name), dict)), {})
    fields = {name: value for name, value in (reply | row).items() if value is not None and name not in SPELLINGS}
    for name in dict.fromkeys((*SPELLINGS, *defaults)):
        paths = (*filter(None, [defaults.get(name)]), *SPELLINGS.get(name, ()))
        fields |= next(({name: value} for path in paths if _fits(name, value := value_at(row, path))), {})
    for name, path in chosen.items():
        fields.pop(name, None)
        fields |= {} if (value := value_at(row, path)) is None else {name: value}
    if _is_chat(messages := fields.get("input")):
        # What follows the user's last words is the answer, which must not become part of the question.
        asked = max((place for place, item in enumerate(messages) if item["role"] == "user"), default=len(messages))
        fields["input"] = messages[: asked + 1]
        replies = [item for item in messages[asked + 1 :] if item["role"] == "assistant"]
        if replies and "text" not in fields:
            fields["text"] = text_of(replies[-1])
    if "text" not in fields and any(row.get(name, "") is None for name in (chosen.get("text", ""), *SPELLINGS["text"])):
        fields["error"] = fields.get("error") or "no answer was logged"
    return fields


def _chat(row: Mapping[str, Any], defaults: Mapping[str, str], chosen: Mapping[str, str]) -> list[Message]:
    named = (names.get(name) for names in (chosen, defaults) for name in ("input", "messages", "turns"))
    found = (value_at(row, path) for path in (*filter(None, named), *SPELLINGS["input"], "turns"))
    return max(filter(_is_chat, found), key=len, default=[])


def _answers(row: Mapping[str, Any], chat: list[Message]) -> dict[str, str]:
    found = {path: value for path in SPELLINGS["text"] if isinstance(value := value_at(row, path), str)}
    # Of these names, only `text` is as often the user's words.
    if [*found] == ["text"] and chat and chat[-1]["role"] == "assistant" and (last := text_of(chat[-1])):
        for path in SPELLINGS["input"]:
            if value_at(row, path) is chat:
                return found | {f"{path}.-1.content": last}
    return found


def _rows(data: bytes, name: str) -> Iterator[tuple[Any, int]]:
    """JSON lines, or one JSON document that is a record or a list of them."""
    text = decode(data, name)
    opening = text.lstrip().partition("\n")[0].strip()
    if opening.startswith("[") or opening == "{" or (name.lower().endswith(".json") and not opening.endswith("}")):
        document = parse_json(text, name, decoder=_LOGGED)
        yield from ((row, place) for place, row in enumerate(document if isinstance(document, list) else [document], 1))
    else:
        yield from read_json_lines(data.split(b"\n"), name, _LOGGED)


def read_log(data: bytes, name: str, defaults: Mapping[str, str], chosen: Mapping[str, str]) -> list[LogRecord]:
    """`chosen` says where fields are, and `defaults` where they may be: a suite's own column names."""
    chosen = {_OTHER_NAMES.get(ours, ours): path for ours, path in chosen.items()}
    records: list[LogRecord] = []
    seen: set[str] = set()
    for row, line in _rows(data, name):
        if not isinstance(row, dict):
            raise DefinitionError("expected an object", where=f"{name}:{line}", fix="Write one JSON object per line.")
        seen.update(row)
        chat = _chat(row, defaults, chosen)
        answers = {} if "text" in chosen else _answers(row, chat)
        records.append(LogRecord(line, f"{name}:{line}", _renamed(row, defaults, chosen), row, chat, answers))
    if not records:
        raise UsageError("there is no record in this file", where=name, fix="Write one JSON object per line.")
    for ours, path in chosen.items():
        if not any(ours in record.fields for record in records):
            raise UsageError(f"no record has '{path}'", where=name, fix=suggest(path, seen))
    return records
