"""What `export` and `report` return, and the list of an audit bundle's contents."""

from typing import Literal

from evreg.models.base import Result, StoredModel
from evreg.models.records import FORMAT

Format = Literal["bundle", "csv", "jsonl", "in-toto"]


class Written(Result):
    path: str
    format: Format | Literal["html"]
    runs: list[str]
    notes: list[str] = []


class Contents(StoredModel):
    """`bundle.json`."""

    format: int = FORMAT
    runs: tuple[str, ...]
    # The runs whose evidence is not in the bundle, and why.
    withheld: dict[str, str] = {}
    files: dict[str, str]  # path -> SHA-256
