"""`suite.yaml` as written."""

from typing import Annotated, Any, Literal

from pydantic import Field

from evreg.models.base import OneOrMore, Strict, Text
from evreg.models.suite import Group, Where


class SuiteFile(Strict):
    version: Text = ""
    description: str = ""
    owner: OneOrMore[str] = ()
    system: str | None = None
    cases: OneOrMore[Any]
    fields: dict[str, Text] = {}
    lists: dict[str, Annotated[str, Field(min_length=1)]] = {}  # column -> what separates its items
    where: Where = {}
    vars: OneOrMore[str] = ()
    answer_key: OneOrMore[str] = ()
    slices: OneOrMore[str] = ()
    labels: OneOrMore[str] = ()
    cluster: str | None = None
    stage: Literal["merge", "release"] = "merge"
    group: Group = "core"
    repeats: int = Field(default=1, ge=1, le=1000)
    repeat_where: Where = {}
    checks: OneOrMore[Any] = ()
