"""Other tools' JSON: tolerant of fields that we don't know, and precise about those that we need."""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AliasPath, BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from evreg.errors import DefinitionError
from evreg.project.documents import decode, parse_json, read_file, read_json_lines, refuse_large

_LARGEST = 10**15
Amount = Annotated[float, Field(ge=0, le=_LARGEST)]
Count = Annotated[int, Field(ge=0, le=_LARGEST)]
Entries = Iterable[tuple[Any, str]]  # values, each with its place in its file

# These tools write NaN for "no score".
_DECODER = json.JSONDecoder(
    parse_constant=lambda _: None, parse_float=lambda text: value if math.isfinite(value := float(text)) else None
)


class ForeignModel(BaseModel):
    """Part of another tool's file, in which null means the same as absent."""

    model_config = ConfigDict(defer_build=True, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        return {name: value for name, value in data.items() if value is not None} if isinstance(data, dict) else data


class CamelCaseModel(ForeignModel):
    model_config = ConfigDict(alias_generator=to_camel)


F = TypeVar("F", bound=ForeignModel)


def at(path: str, default: Any = None) -> Any:
    """A field that the file keeps under another name, or deeper down. A deeper one must admit None."""
    return Field(default, validation_alias=AliasPath(*path.split(".")))


def known(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def map_texts(change: Callable[[str], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {name: map_texts(change, item) for name, item in value.items()}
    if isinstance(value, list):
        return [map_texts(change, item) for item in value]
    return change(value) if isinstance(value, str) else value


def numbered(values: Iterable[Any], place: str) -> Iterator[tuple[Any, str]]:
    return ((value, f"{place} {number}") for number, value in enumerate(values, start=1))


def validated(model: type[F], data: Any, where: str) -> F:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        problem = "expected an object" if first["type"] == "model_type" else first["msg"]
        raise DefinitionError(
            f"{'.'.join(map(str, first['loc'])) or 'this entry'}: {problem}",
            where=where,
            fix="Import the file as its tool wrote it. docs/guides/importing.md describes each format.",
        ) from error


def json_of(data: bytes, name: str) -> Any:
    return parse_json(decode(data, name), name, decoder=_DECODER)


def json_file(path: Path) -> Any:
    return json_of(read_file(path, path), str(path))


def json_lines(path: Path) -> Iterator[tuple[Any, str]]:
    refuse_large(path.stat().st_size, str(path))
    with path.open("rb") as lines:
        yield from ((value, f"{path}:{line}") for value, line in read_json_lines(lines, str(path), _DECODER))
