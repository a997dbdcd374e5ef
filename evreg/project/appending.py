"""The bytes that add one case to the end of a case file, leaving the rest as it is."""

import json
import re
from collections.abc import Mapping
from typing import Any

from evreg.errors import DefinitionError, UsageError
from evreg.models.base import SpeltNumber
from evreg.project.documents import decode, parse_yaml

JSON_LINES, YAML = (".jsonl", ".ndjson"), (".yaml", ".yml")
ELSEWHERE = "Add a JSONL file, such as regressions.jsonl, to the suite's `cases` list. add-case will create it."
_ITEM = re.compile(r"^( *)-(?: |\r?$)", re.MULTILINE)
# What YAML forbids or takes for a line break, and what would make a diff read other than it is.
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]")


def can_append(name: str) -> bool:
    return name.lower().endswith((*JSON_LINES, *YAML))


def _json(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_json(name)}: {_json(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_json, value))}]"
    if isinstance(value, SpeltNumber):
        return json.dumps(value.spelling)
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", json.dumps(value, ensure_ascii=False))


def _yaml_lines(text: str, row: Mapping[str, Any]) -> list[str]:
    indent = item[1] if (item := _ITEM.search(text)) else ""
    keys = (name if re.fullmatch(r"\w+", name) else _json(name) for name in row)
    fields = [f"{key}: {_json(value)}" for key, value in zip(keys, row.values(), strict=True)]
    return [f"{indent}{' ' if place else '-'} {field}" for place, field in enumerate(fields)]


def _only_adds(before: str, after: str, row: Mapping[str, Any], name: str) -> bool:
    old, added = parse_yaml(before, name), json.loads(_json(dict(row)))
    wanted = old | {"cases": [*(old.get("cases") or ()), added]} if isinstance(old, dict) else [*(old or ()), added]
    try:
        return bool(parse_yaml(after, name) == wanted)
    except DefinitionError:
        return False


def addition(data: bytes, name: str, row: Mapping[str, Any]) -> bytes:
    if not can_append(name):
        raise UsageError("a case cannot be added to this kind of file without rewriting it", where=name, fix=ELSEWHERE)
    text, is_yaml = decode(data, name), name.lower().endswith(YAML)
    end = "\r\n" if "\r\n" in text else "\n"
    lines = _yaml_lines(text, row) if is_yaml else [_json(dict(row))]
    added = (end if text and not text.endswith("\n") else "") + "".join(line + end for line in lines)
    if is_yaml and not _only_adds(text, text + added, row, name):
        raise UsageError("this file does not end with a list of `- ` cases to add to", where=name, fix=ELSEWHERE)
    return added.encode()
