"""The risk register."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from evreg.models.base import OneOrMore, Strict, Text
from evreg.models.suite import Where


class Risk(Strict):
    """Covered by the cases that match `where`, or else by those that name its id."""

    id: Text = Field(min_length=1)
    title: Text = ""
    description: Text = ""
    severity: Text = ""
    owner: OneOrMore[str] = ()
    mitigation: Text = ""
    suites: OneOrMore[Text] = ()
    where: Where = {}
    min_cases: int = Field(default=1, ge=1)


def _named(value: Any) -> Any:
    """A key that is left empty is not set."""
    return {key: item for key, item in value.items() if item is not None} if isinstance(value, dict) else {"id": value}


def _listed(value: Any) -> Any:
    """A mapping's keys are ids, and its values descriptions or settings."""
    if not isinstance(value, dict):
        return value or []
    return [
        {"id": name, **(item if isinstance(item, dict) else {"description": item or ""})}
        for name, item in value.items()
    ]


_Risks = tuple[Annotated[Risk, BeforeValidator(_named, json_schema_input_type=Risk | str)], ...]


class RiskRegister(Strict):
    version: Text = ""
    description: str = ""
    risks: Annotated[_Risks, BeforeValidator(_listed, json_schema_input_type=_Risks | dict[str, Any] | None)]
