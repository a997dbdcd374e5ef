"""The two kinds of model: what people write is strict, what evreg stores is tolerant."""

import json
from collections.abc import Callable
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from evreg.errors import suggest
from evreg.models.rows import html_table

T = TypeVar("T")


class SpeltNumber(float):
    """A number that remembers how it was typed, since `1.10` may be a version or an answer."""

    spelling: str

    @classmethod
    def parse(cls, spelling: str) -> float:
        value = float(spelling)
        if value in (float("inf"), float("-inf")):
            raise ValueError(f"the number {spelling[:20]} is too large")
        if repr(value) == spelling:
            return value
        number = cls(value)
        number.spelling = spelling
        return number


def as_text(value: Any) -> Any:
    """A number or truth value as the text that was typed; anything else unchanged."""
    if isinstance(value, SpeltNumber):
        return value.spelling
    return json.dumps(value) if isinstance(value, (int, float)) else value


def text_or_json(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def as_list(value: Any) -> Any:
    if value is None:
        return []
    return value if isinstance(value, (list, tuple)) else [value]


Text = Annotated[str, BeforeValidator(as_text)]
OneOrMore = Annotated[tuple[T, ...], BeforeValidator(as_list)]


def _with_advice(error: ErrorDetails, known: set[str]) -> InitErrorDetails:
    kind, message, context = error["type"], error["msg"], error.get("ctx", {})
    if kind == "extra_forbidden":
        key = str(error["loc"][-1])
        kind, message, context = "unknown_key", f"unknown key '{key}'", {"fix": suggest(key, known)}
    return {"type": PydanticCustomError(kind, message, context), "loc": error["loc"], "input": error["input"]}


class Strict(BaseModel):
    """Handwritten settings, in which an unknown key is a mistake."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    @model_validator(mode="wrap")
    @classmethod
    def _name_unknown_keys(cls, data: Any, validate: Callable[[Any], Self]) -> Self:
        """Only here is it known which keys could have been meant."""
        try:
            return validate(data)
        except ValidationError as error:
            known = {field.alias or name for name, field in cls.model_fields.items()}
            raise ValidationError.from_exception_data(
                error.title, [_with_advice(e, known) for e in error.errors()]
            ) from None


class StoredModel(BaseModel):
    """Recorded data, which keeps fields that a later release added."""

    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)


class Result(BaseModel):
    """What a use case returns, and `--json` prints."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    def but(self, **changes: Any) -> Self:
        """A copy with these fields changed."""
        return self.model_copy(update=changes)

    def _plain_fields(self) -> dict[str, Any]:
        return {name: value if isinstance(value, str | int | float | tuple) else None for name, value in self}

    def _repr_html_(self) -> str:
        """In a notebook: a table of the plain fields, and one for each list of results."""
        lists = [(name, items) for name, items in self if isinstance(items, list) and items]
        return html_table("", [self._plain_fields()]) + "".join(
            html_table(name, (item._plain_fields() for item in items), len(items))
            for name, items in lists
            if isinstance(items[0], Result)
        )
