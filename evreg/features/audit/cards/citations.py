"""How a card refers to the ledger: a citation at each number, and a last line that lists its sources."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote, unquote

from pydantic import Field

from evreg.errors import UsageError
from evreg.models.base import StoredModel
from evreg.models.suite import Where

_ID = r"[0-9a-f]{6,64}"
_CITATION = re.compile(rf"(?:evreg:)?({_ID})/([^/+]+)((?:/[^/+=]+=[^/+]*)*)((?:\+{_ID})*)")


def _quoted(text: str) -> str:
    # A final full stop would be taken for the sentence's.
    return re.sub(r"\.$", "%2E", quote(text, safe="@", errors="surrogatepass"))


@dataclass(frozen=True)
class Citation:
    """`evreg:RUN/METRIC`, then `/FIELD=VALUE` for a slice and `+CALIBRATION` for each judge's agreement."""

    run: str
    metric: str
    where: Where = field(default_factory=dict)
    calibrations: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _CITATION.fullmatch(text)):
            raise UsageError(f"'{text}' is not a citation", fix="One looks like evreg:3f9a1c2b4d5e/correct.")
        steps = (step.split("=", 1) for step in match[3].split("/")[1:])
        where = {unquote(name): tuple(map(unquote, values.split(","))) for name, values in steps}
        return cls(match[1], unquote(match[2]), where, tuple(match[4].split("+")[1:]))

    def __str__(self) -> str:
        steps = (f"/{_quoted(name)}={','.join(map(_quoted, values))}" for name, values in sorted(self.where.items()))
        return "+".join([f"evreg:{self.run}/{_quoted(self.metric)}{''.join(steps)}", *self.calibrations])


@dataclass(frozen=True)
class Stated:
    """What a card says at one citation. `prose` is a citation that someone placed by hand."""

    citation: str
    line: int | None = None
    form: Literal["link", "row", "metadata", "prose"] = "prose"
    parts: Mapping[str, Any] = field(default_factory=dict)


class Source(StoredModel):
    """One thing that a template asked for, and the run that answered."""

    suite: str
    at: str
    holdout: bool = False
    run: str
    calibrations: dict[str, str] = {}  # by check
    overrides: list[str] = []


class LedgerState(StoredModel):
    checkpoint: Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")] | None = None  # the remote's tip
    newest_record: str | None = None  # of those that were still to be pushed


class Sources(StoredModel):
    """A card's last line, from which `card --check` renders it again."""

    at: str = "HEAD"  # the revision of a claim that names none
    suites: list[str] | None = None  # None unless the template loops over them
    runs: list[Source] = []
    ledger: LedgerState | None = None
