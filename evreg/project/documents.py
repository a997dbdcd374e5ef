"""YAML and JSON, read without surprises and with line numbers for errors."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from evreg.errors import MOST_ERRORS, DefinitionError, suggest
from evreg.models.base import SpeltNumber
from evreg.patterns import lazy_pattern

M = TypeVar("M", bound=BaseModel)

MEBIBYTE = 2**20
MAX_FILE_BYTES = 512 * MEBIBYTE
MAX_YAML_BYTES = 128 * MEBIBYTE
MAX_DEPTH = 100
MAX_ALIASED_NODES = 1_000_000
_INTEGER = lazy_pattern(r"0|-?[1-9]\d{0,300}", re.ASCII)
_DECIMAL = lazy_pattern(r"-?((0|[1-9]\d*)(\.\d+)?|\.\d+)([eE][-+]?\d{1,2})?", re.ASCII)
_BETWEEN_VALUES = lazy_pattern(r"[\s,:]*")
_CR_BETWEEN_OBJECTS = lazy_pattern(rb"\}[ \t]*\r\s*\{")  # within an object, JSON takes a CR for a space
_UNSEEN_SPACE = lazy_pattern(r"^ *(\t)|(?:^ *-?|:)\xa0", re.MULTILINE)
_WORDS = {"": None, "~": None} | {
    spell(word): value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spell in (str.lower, str.title, str.upper)
}


class Located(dict[str, Any]):
    """A mapping that knows where it and its keys were written."""

    line: int
    lines: dict[str, int]


def all_of(errors: Iterable[DefinitionError]) -> DefinitionError:
    first, *others = (single for error in errors for single in error.each())
    first.others = others
    return first


def alike_once(errors: Iterable[DefinitionError]) -> Iterator[DefinitionError]:
    """A mistake that many rows of a file make is told once."""
    alike: dict[tuple[str, str], list[DefinitionError]] = {}
    for error in errors:
        alike.setdefault((error.where.rpartition(":")[0], error.what), []).append(error)
    for first, *others in alike.values():
        lines = [other.where.rpartition(":")[2] for other in others]
        also = f"; likewise line{'s' * (len(lines) > 1)} {', '.join(lines[:3])}{', …' * (len(lines) > 3)}"
        yield DefinitionError(first.what + also, where=first.where, fix=first.fix) if others else first


def refuse_large(size: int, name: str, limit: int = MAX_FILE_BYTES, what: str = "this file is") -> None:
    if size > limit:
        raise DefinitionError(
            f"{what} over the limit of {limit // MEBIBYTE:,} MiB", where=name, fix="Split it into several files."
        )


def read_file(path: Path, name: str | Path) -> bytes:
    """A file that the user named. One over the limit is refused unread, and a pipe once it passes the limit."""
    refuse_large(path.stat().st_size, str(name))
    with path.open("rb") as file:
        return file.read() if path.is_file() else read_stream(file, str(name))


def read_stream(stream: BinaryIO, name: str) -> bytes:
    data = stream.read(MAX_FILE_BYTES + 1)
    refuse_large(len(data), name)
    return data


def decode(data: bytes, name: str, first_line: int = 1) -> str:
    refuse_large(len(data), name)
    try:
        return data.decode().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = first_line + data.count(b"\n", 0, error.start)
        raise DefinitionError("this is not UTF-8 text", where=f"{name}:{line}", fix="Save it as UTF-8.") from error


def decode_with_lf(data: bytes, name: str) -> str:
    """The same text, and so the same hash, in a Windows checkout."""
    return decode(data, name).replace("\r\n", "\n")


def refuse_deep(value: Any, where: str) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        items = (item for parent in level for item in (parent.values() if isinstance(parent, dict) else parent))
        if not (level := [item for item in items if isinstance(item, dict | list)]):
            return
    raise _too_deep(where)


def _too_deep(where: str) -> DefinitionError:
    return DefinitionError(f"nested more than {MAX_DEPTH} deep", where=where, fix="Flatten it.")


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


class _YamlReader:
    """Values from the events of libyaml's parser.

    PyYAML's loaders retype `no`, `010`, `1:30` and dates, and let a repeated key win silently. Its C composer has no
    limit on depth, and its Python one takes longer than all of this.
    """

    def __init__(self, text: str, name: str) -> None:
        self.events: Iterator[Any] = yaml.parse(text, Loader=yaml.CSafeLoader)
        self.name = name
        self.anchors: dict[str, tuple[Any, int]] = {}
        self.nodes = self.aliased = 0
        self.errors: list[DefinitionError] = []

    def note(self, event: Any, what: str, fix: str) -> None:
        self.errors.append(DefinitionError(what, where=f"{self.name}:{_line(event)}", fix=fix))

    def document(self) -> Any:
        values: list[Any] = []
        for event in self.events:
            if isinstance(event, yaml.NodeEvent) and (value := self.node(event, 0)) is not None:
                if values:
                    self.note(event, "a second document starts here", "Remove the '---' above it.")
                values.append(value)
        if self.errors:
            raise all_of(self.errors)
        if self.aliased:
            refuse_deep(values[0], self.name)
        return values[0] if values else None

    def node(self, event: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise _too_deep(f"{self.name}:{_line(event)}")
        if isinstance(event, yaml.AliasEvent):
            return self.alias(event)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            self.note(event, f"'{event.tag}' reads as a YAML tag", "Put quotes around the value.")
        before = self.nodes
        self.nodes += 1
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self.nodes += len(event.value) // 100
            value = event.value if event.style or event.tag else _scalar(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.node(item, depth + 1) for item in self.children()]
        else:
            value = self.mapping(event, depth)
        if event.anchor:
            self.anchors[event.anchor] = value, self.nodes - before
        return value

    def alias(self, event: Any) -> Any:
        if event.anchor not in self.anchors:
            self.note(event, f"'*{event.anchor}' names no anchor", "Define it first, or quote the value.")
            return {}
        value, size = self.anchors[event.anchor]
        self.nodes += size
        self.aliased += size
        if self.aliased > MAX_ALIASED_NODES:
            self.note(event, f"aliases expand to over {MAX_ALIASED_NODES:,} values", "Use fewer aliases.")
            raise all_of(self.errors)
        return value

    def children(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def mapping(self, start: Any, depth: int) -> Located:
        mapping = Located()
        mapping.line, mapping.lines = _line(start), {}
        for key in self.children():
            if not isinstance(key, yaml.ScalarEvent):
                self.note(key, "a key must be text", "Put quotes around a value that starts with '{'.")
                raise all_of(self.errors)
            if key.value in mapping.lines:
                first = mapping.lines[key.value]
                self.note(key, f"the key '{key.value}' is also on line {first}", "Keep one of them.")
            value = self.node(next(self.events), depth + 1)
            if key.value == "<<" and not key.style:
                for merged in value if isinstance(value, list) else [value]:
                    if not isinstance(merged, dict):
                        self.note(key, "'<<' merges only mappings", "Point it at a mapping's anchor.")
                        continue
                    mapping.update({name: item for name, item in merged.items() if name not in mapping})
            else:
                mapping[key.value], mapping.lines[key.value] = value, _line(key)
        return mapping


def _scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    return SpeltNumber.parse(text) if len(text) < 200 and _DECIMAL.fullmatch(text) else text


def parse_yaml(text: str, name: str) -> Any:
    refuse_large(len(text), name, MAX_YAML_BYTES, "this YAML is")
    try:
        return _YamlReader(text, name).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        opened = error.context_mark
        begun = f" ({error.context} on line {opened.line + 1})" if opened else ""
        fix = "Check brackets and quotes, indent with spaces, and quote text that holds ': ' or '#'."
        if unseen := _UNSEEN_SPACE.search(text):
            kind = "a tab" if unseen[1] else "a no-break space"
            fix += f" Line {text.count(chr(10), 0, unseen.start()) + 1} has {kind} where spaces belong."
        raise DefinitionError(f"invalid YAML: {error.problem}{begun}", where=f"{name}:{line}", fix=fix) from error
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        fix = "Remove the character, and save the file as UTF-8."
        raise DefinitionError(f"invalid YAML: {error.reason}", where=f"{name}:{line}", fix=fix) from error


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) != len(pairs):
        raise ValueError(f"the key '{Counter(key for key, _ in pairs).most_common(1)[0][0]}' appears twice")
    return mapping


def _refuse_constant(word: str) -> None:
    raise ValueError(f"{word} is not a JSON value; write null")


_JSON = json.JSONDecoder(object_pairs_hook=_unique_keys, parse_float=SpeltNumber.parse, parse_constant=_refuse_constant)


def parse_json(text: str, name: str, first_line: int = 1, decoder: json.JSONDecoder = _JSON) -> Any:
    try:
        value = decoder.decode(text)
    except json.JSONDecodeError as error:
        raise DefinitionError(
            f"invalid JSON: {error.msg.removesuffix(' at')} at column {error.colno}",
            where=f"{name}:{first_line + error.lineno - 1}",
            fix="Use double quotes and no trailing commas. "
            "A .jsonl file holds one whole object per line; a list belongs in .json.",
        ) from error
    except RecursionError as error:
        raise _too_deep(f"{name}:{first_line}") from error
    except ValueError as error:
        where = f"{name}:{first_line}" if "\n" not in text else name
        raise DefinitionError(f"invalid JSON: {error}", where=where, fix="Correct it.") from error
    if len(text) > 2 * MAX_DEPTH and text.count("[") + text.count("{") > MAX_DEPTH:
        refuse_deep(value, f"{name}:{first_line}")
    return value


def read_json_lines(lines: Iterable[bytes], name: str, decoder: json.JSONDecoder = _JSON) -> Iterator[tuple[Any, int]]:
    """Each value with its line. Lines come as bytes, since U+2028 may stand inside a value and ends no line."""
    errors: list[DefinitionError] = []
    ended = (line for read in lines for line in (read.splitlines() if _CR_BETWEEN_OBJECTS.search(read) else [read]))
    for number, line in enumerate(ended, start=1):
        if text := decode(line, name, number).rstrip():
            try:
                yield parse_json(text, name, number, decoder), number
            except DefinitionError as error:
                errors.append(error)
        if len(errors) > MOST_ERRORS:
            break
    if errors:
        raise all_of(alike_once(errors))


def json_item_lines(text: str, key: str | None = None) -> Iterator[int]:
    """The line of each item of a valid JSON list: the document itself, or the one under its `key`."""
    decoder = json.JSONDecoder()

    def skip(at: int) -> int:
        return gap.end() if (gap := _BETWEEN_VALUES.match(text, at)) else at

    at = skip(0)
    if key is not None:
        found, at = decoder.raw_decode(text, skip(at + 1))
        while found != key:
            found, at = decoder.raw_decode(text, skip(decoder.raw_decode(text, skip(at))[1]))
    line, counted, at = 1, 0, skip(skip(at) + 1)
    while text[at] != "]":
        line, counted = line + text.count("\n", counted, at), at
        yield line
        at = skip(decoder.raw_decode(text, at)[1])


def parse_document(text: str, name: str) -> Any:
    return parse_json(text, name) if name.lower().endswith(".json") else parse_yaml(text, name)


def value_at(document: Mapping[str, Any], path: str) -> Any:
    """What a key holds, if anything. A dot leads into an object or list."""
    if path in document:
        return document[path]
    value: Any = document
    for step in path.split("."):
        if isinstance(value, list | tuple) and step.removeprefix("-").isdecimal():
            value = value[int(step)] if -len(value) <= int(step) < len(value) else None
        else:
            value = value.get(step) if isinstance(value, Mapping) else None
    return value


def position(name: str, data: Any, path: Sequence[str | int] = ()) -> str:
    """`file:line` of the deepest part of `path` that exists."""
    line = getattr(data, "line", None)
    for step in path:
        if isinstance(data, Located) and step in data:
            line, data = data.lines.get(str(step), line), data[str(step)]
        elif isinstance(data, list) and isinstance(step, int) and step < len(data):
            data = data[step]
            line = getattr(data, "line", line)
    return f"{name}:{line}" if line else name


def _explained(error: ErrorDetails, data: Any, name: str) -> DefinitionError:
    path, where = error["loc"], position(name, data, error["loc"])
    if error["type"] == "unknown_key":
        return DefinitionError(error["msg"], where=where, fix=error["ctx"]["fix"])
    problem = error["msg"].removeprefix("Value error, ").replace("valid tuple", "list").replace("Input should", "must")
    if error["type"] == "model_type":
        problem = "expected keys and values"
    elif error["input"] is None:
        problem = "this key has no value"
    label = ".".join(step for step in path if isinstance(step, str))
    fix = f"Add '{path[-1]}'." if error["type"] == "missing" else "Correct this setting."
    return DefinitionError(f"{label}: {problem}" if label else problem, where=where, fix=fix)


def _written_part(data: Any, path: Sequence[str | int]) -> Iterator[str | int]:
    """The steps of a path that are in the file. Pydantic adds the names of the types that it tried."""
    for step in path:
        parts = dict(enumerate(data)) if isinstance(data, list) else data
        if isinstance(parts, dict) and step in parts:
            yield step
            data = parts[step]


def validate(model: type[M], data: Any, name: str) -> M:
    """Raises one error that lists every mistake, each once."""
    try:
        return model.model_validate({} if data is None else data)
    except ValidationError as failure:
        errors = sorted(failure.errors(), key=lambda error: error["type"] != "unknown_key")
        meant = {(error["loc"][:-1], error["ctx"]["fix"]) for error in errors if error["type"] == "unknown_key"}
        by_setting: dict[object, DefinitionError] = {}
        for error in errors:
            path = error["loc"]
            if error["type"] != "missing":
                by_setting.setdefault(tuple(_written_part(data, path)), _explained(error, data, name))
            elif (path[:-1], suggest(str(path[-1]), [str(path[-1])])) not in meant:  # else it is only misspelt
                by_setting.setdefault(path, _explained(error, data, name))
        raise all_of(sorted(by_setting.values(), key=lambda error: (len(error.where), error.where))) from failure
