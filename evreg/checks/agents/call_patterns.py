"""Describing tool calls in a suite or a case."""

from collections.abc import Iterator
from typing import Annotated, Any, TypeVar

from pydantic import AliasChoices, BeforeValidator, Field, ValidationError

from evreg.checks.agents.traces import ToolCall
from evreg.checks.base import Case, quote, texts_in
from evreg.checks.strict_json import same_json
from evreg.checks.user_patterns import Pattern, fits, search
from evreg.errors import DefinitionError
from evreg.models.base import Strict, Text, as_list, as_text

Entry = TypeVar("Entry", bound=Strict)


def differences(wanted: Any, actual: Any, path: str = "") -> Iterator[str]:
    """Where `actual` departs from `wanted`. An object may hold more keys than are wanted; a list is whole."""
    if isinstance(wanted, dict) and wanted and isinstance(actual, dict):
        for key, item in wanted.items():
            inner = f"{path}.{key}" if path else key
            yield from differences(item, actual[key], inner) if key in actual else [f"{inner} is missing"]
    elif not same_json(wanted, actual):
        yield f"{path or 'it'} is {quote(actual)}, expected {quote(wanted)}"


def includes(actual: Any, wanted: Any) -> bool:
    return next(differences(wanted, actual), None) is None


def _amounts_to(actual: Any, wanted: Any) -> bool:
    """Tools take "true" for true and "5" for 5, so a prohibition must too."""
    if isinstance(wanted, dict):
        return isinstance(actual, dict) and all(
            key in actual and _amounts_to(actual[key], item) for key, item in wanted.items()
        )
    if isinstance(actual, list) and not isinstance(wanted, list):
        return any(_amounts_to(item, wanted) for item in actual)
    return same_json(actual, wanted) or str(as_text(actual)).casefold() == str(as_text(wanted)).casefold()


def _exceeds(value: Any, limit: float) -> bool:
    try:
        return not float(value) <= limit
    except (TypeError, ValueError, OverflowError):
        return value is not None  # an amount that cannot be read is not known to be within the limit


class CallPattern(Strict):
    """A call fits if every part given holds."""

    name: Text = "*"
    arguments: dict[str, Any] = {}
    matching: dict[str, Pattern] = {}
    above: dict[str, float] = {}
    result: Any = None

    def fits(self, call: ToolCall) -> bool:
        if not fits(call.name, self.name):
            return False
        given = call.arguments if self.arguments or self.above or self.matching else {}
        searched = given | {"*": given}
        return (
            _amounts_to(given, self.arguments)
            and all(_exceeds(given.get(key), limit) for key, limit in self.above.items())
            and self.matching.keys() <= searched.keys()
            and all(search(pattern, " ".join(texts_in(searched[key]))) for key, pattern in self.matching.items())
            and (self.result is None or includes(call.result, self.result))
        )


def _named(entry: Any) -> Any:
    return {"name": entry} if isinstance(entry, str) else entry


CallPatterns = Annotated[
    tuple[CallPattern, ...], BeforeValidator(lambda entries: [_named(entry) for entry in as_list(entries)])
]


class ExpectedCall(Strict):
    name: Text = Field(min_length=1)
    arguments: dict[str, Any] | None = Field(None, validation_alias=AliasChoices("arguments", "args", "kwargs"))

    def __str__(self) -> str:
        return self.name if self.arguments is None else f"{self.name}({quote(self.arguments, 120)})"


def _validated(model: type[Entry], field: str, entry: Any) -> Entry:
    try:
        return model.model_validate(_named(entry))
    except ValidationError as error:
        first = error.errors()[0]
        problem = " ".join([*map(str, first["loc"]), first["msg"].removeprefix("Value error, ")])
        fix = "Write a tool's name, or {name, arguments}."
        raise DefinitionError(f"{field}: {quote(entry)}: {problem}", fix=fix) from error


def expected_calls(entries: Any) -> list[ExpectedCall]:
    return [_validated(ExpectedCall, "expected_tools", entry) for entry in as_list(entries)]


def forbidden_by(case: Case) -> list[CallPattern]:
    return [_validated(CallPattern, "forbidden_tools", entry) for entry in as_list(case.get("forbidden_tools"))]
