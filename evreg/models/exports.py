"""What `export` and `report` return."""

from typing import Literal

from evreg.models.base import Result

Format = Literal["bundle", "csv", "jsonl", "in-toto"]


class Written(Result):
    path: str
    format: Format | Literal["html"]
    runs: list[str]
    notes: list[str] = []
