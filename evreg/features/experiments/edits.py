"""Setting one key in a YAML, JSON or TOML file, with everything else left as it was written.

YAML and JSON are edited at the positions that the parser reports. Writing the document out again would change
its indentation and quotes, and the change would not read as one line in review.
"""

import codecs
import json
import math
import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import yaml

from evreg.errors import DefinitionError, UsageError, suggest
from evreg.models.base import SpeltNumber
from evreg.project.documents import decode, parse_document, parse_yaml

# In a system's definition, `model: small` is short for `model: {id: small}`.
_SHORT_FOR = {"model": "id", "chat": "provider", "http": "url"}
_USUAL_PARAMETERS = ("temperature", "max_tokens", "max_completion_tokens", "reasoning_effort", "top_p", "top_k")


def _with_value(old: Any, path: Sequence[str], value: Any, name: str, may_add: bool) -> Any:
    """A copy of a parsed document. Lists are indexed by number."""
    if not path:
        return value
    step, rest = path[0], path[1:]
    if isinstance(old, list) and step.isdecimal() and (at := int(step)) < len(old):
        return [*old[:at], _with_value(old[at], rest, value, name, may_add), *old[at + 1 :]]
    if not isinstance(old, Mapping | None):
        raise UsageError(f"'{step}' cannot be set inside {old!r:.60}", where=name, fix="Correct the key.")
    old = old or {}
    if step not in old and not may_add:
        fix = f"{suggest(step, old)} To add a new key, put + before its whole name."
        raise UsageError(f"there is no key '{step}'", where=name, fix=fix)
    return {**old, step: _with_value(old.get(step), rest, value, name, may_add)}


class _Positions(yaml.SafeLoader):
    """Reports an alias where it stands, so that setting it leaves its anchor alone."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if not self.check_event(yaml.AliasEvent):
            return super().compose_node(parent, index)
        event = self.get_event()  # type: ignore[no-untyped-call]
        return yaml.ScalarNode("alias", "", event.start_mark, event.end_mark)


def _is_block(node: Any) -> bool:
    return isinstance(node, yaml.CollectionNode) and not node.flow_style


def _end(node: Any, text: str) -> int:
    """Where a value's own text ends, before any comment or blank line that follows it."""
    if _is_block(node):
        return _end(node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1], text)
    return len(text[: node.end_mark.index].rstrip())


def _as_yaml(value: Any) -> str:
    """Plain where both evreg and the app's own YAML library will read it back the same."""
    if isinstance(value, SpeltNumber) and re.fullmatch(r"-?\d+\.\d+", value.spelling):
        return value.spelling
    if isinstance(value, float):
        return yaml.safe_dump(float(value)).split()[0]
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_as_yaml(key)}: {_as_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_as_yaml, value)) + "]"
    if not isinstance(value, str):
        return _as_json(value)
    if re.fullmatch(r"\w([\w./:@ -]*\w)?", value) and yaml.safe_dump(value).startswith(f"{value}\n"):
        if parse_yaml(value, "") == value:
            return value
    return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=math.inf).rstrip()


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _spliced(text: str, path: Sequence[str], new: Any, is_json: bool) -> str:
    """`new` is the edited document. The smallest part of the text that holds the edit is written again."""
    write = _as_json if is_json else _as_yaml
    key, node = None, yaml.compose(text.replace("\t", " "), _Positions)
    if node is None:
        return text + yaml.safe_dump(json.loads(_as_json(new)), sort_keys=False, allow_unicode=True)
    for step in path:
        if isinstance(node, yaml.SequenceNode):
            key, node, new = None, node.value[int(step)], new[int(step)]
        elif not (isinstance(node, yaml.MappingNode) and node.value):
            break
        elif found := [pair for pair in node.value if pair[0].value == step]:
            (key, node), new = found[0], new[step]
        else:
            (last, value), entry = node.value[-1], f"{write(step)}: {write(new[step])}"
            at, before = _end(value, text), ", "
            if _is_block(node):
                at, before = f"{text}\n".index("\n", at), "\n" + " " * last.start_mark.column
            return text[:at] + before + entry + text[at:]
    start, end = node.start_mark.index, _end(node, text)
    anchor = found_anchor[0] + " " if (found_anchor := re.match(r"&\S+", text[start:end])) else ""
    if key and (_is_block(node) or start >= end):
        return f"{text[: key.end_mark.index]}: {anchor}{write(new)}{text[end:]}"
    return text[:start] + anchor + write(new) + text[end:]


def _set_in_toml(text: str, name: str, path: Sequence[str], value: Any, may_add: bool) -> str:
    import tomlkit

    try:
        table: Any = (document := tomlkit.parse(text))
        new = _with_value(document.unwrap(), path, json.loads(_as_json(value)), name, may_add)
        for depth, step in enumerate(path, 1):
            at = int(step) if isinstance(table, list) else step
            if depth == len(path) or (isinstance(at, str) and at not in table):
                table[at] = new[at]
                break
            table, new = table[at], new[at]
    except tomlkit.exceptions.TOMLKitError as error:
        raise DefinitionError(f"invalid TOML: {error}", where=name, fix="Correct the file or the value.") from error
    return tomlkit.dumps(document)


def _in_system(spec: Mapping[str, Any], path: list[str], value: Any, is_new: bool) -> tuple[list[str], Any]:
    """The same edit in terms of the definition as it is written. Loading the config catches most unknown keys."""
    head, written = path[0], spec.get(path[0])
    if path[:2] == ["model", "params"] and len(path) > 2 and not is_new:
        # Any parameter is valid, so a mistake can only be told by its likeness to a known one.
        known = [*_USUAL_PARAMETERS, *(written.get("params", ()) if isinstance(written, dict) else ())]
        if path[2] not in known and (near := get_close_matches(path[2], known, n=1, cutoff=0.85)):
            fix = f"Did you mean '{near[0]}'? To add it as it is, write -S +{'.'.join(path)}="
            raise UsageError(f"the model has no parameter '{path[2]}'", fix=fix)
    if len(path) == 1 or head not in _SHORT_FOR or not isinstance(written, str):
        return path, value
    if path[1:] == [_SHORT_FOR[head]] and isinstance(value, str):
        return [head], value
    return [head], _with_value({_SHORT_FOR[head]: written}, path[1:], value, head, may_add=True)


def set_key(data: bytes, name: str, key: str, value: Any, system: str = "") -> bytes:
    """A file's content with a dotted key set. The key must exist, unless it starts with `+` or is a `system`'s."""
    text, path, may_add = decode(data, name), key.removeprefix("+").split("."), key.startswith("+")
    line_ends = set(re.findall(r"\r\n?|\n", text))
    line_end = line_ends.pop() if len(line_ends) == 1 else "\n"  # a file that mixes them is edited as it is
    text, suffix = text.replace(line_end, "\n"), name.lower().rpartition(".")[2]
    if suffix == "toml":
        text = _set_in_toml(text, name, path, value, may_add)
    elif suffix in ("yaml", "yml", "json"):
        document = parse_document(text, name)
        if system:
            path, value = _in_system(document["systems"][system], path, value, may_add)
            path, may_add = ["systems", system, *path], True
        text = _spliced(text, path, _with_value(document, path, value, name, may_add), suffix == "json")
    else:
        raise UsageError("-S sets keys in YAML, JSON and TOML files", where=name, fix="Swap its content with --file.")
    return codecs.BOM_UTF8 * data.startswith(codecs.BOM_UTF8) + text.replace("\n", line_end).encode()
