"""Other tools' JSON: tolerant of fields that we don't know, and precise about those that we need."""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AliasPath, BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticCustomError

from evreg.errors import DefinitionError
from evreg.models.base import as_list
from evreg.project.documents import decode, parse_json, read_json_lines, refuse_large, value_at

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
        if not isinstance(data, dict):
            return data
        # pydantic would take a deeper field for absent if what should hold it is no object.
        for path in _holders(cls):
            if not isinstance(value_at(data, path), dict | None):
                raise PydanticCustomError("model_type", "expected an object", {"path": path})
        return {name: value for name, value in data.items() if value is not None}


@cache
def _holders(model: type[ForeignModel]) -> list[str]:
    """The paths of the objects on the way to a model's deeper fields, outermost first."""
    aliases = (field.validation_alias for field in model.model_fields.values())
    paths = [alias.path for alias in aliases if isinstance(alias, AliasPath)]
    holders = (path[:depth] for path in paths for depth in range(1, len(path)) if isinstance(path[depth], str))
    return sorted({".".join(map(str, holder)) for holder in holders})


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
        place = (*first["loc"], *as_list(first.get("ctx", {}).get("path")))
        raise DefinitionError(
            f"{'.'.join(map(str, place)) or 'this entry'}: {problem}",
            where=where,
            fix="Import the file as its tool wrote it. docs/guides/importing.md describes each format.",
        ) from error


def json_of(data: bytes, name: str) -> Any:
    return parse_json(decode(data, name), name, decoder=_DECODER)


def json_lines(path: Path) -> Iterator[tuple[Any, str]]:
    refuse_large(path.stat().st_size, str(path))
    with path.open("rb") as lines:
        yield from ((value, f"{path}:{line}") for value, line in read_json_lines(lines, str(path), _DECODER))
