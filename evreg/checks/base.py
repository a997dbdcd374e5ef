"""What a check type provides. Its fields are its settings in `suite.yaml`."""

import json
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field

from evreg.models.base import Strict, Text
from evreg.models.outcomes import Outcome, one_line
from evreg.models.resources import Resources
from evreg.models.suite import Judged, Where

if TYPE_CHECKING:
    from evreg.systems.bench import Bench

Fields = Mapping[str, Any]


@dataclass(frozen=True)
class Identity:
    """What a check's scores depend on beyond its settings: a name for people -> a hash."""

    parts: Mapping[str, str] = field(default_factory=dict)
    judge: Judged | None = None
    pass_at: float | None = None


class Check(Strict):
    """`case` holds the id, stimulus and answer key. `output` holds `text`, and whatever else the system returned."""

    # Raise it whenever the same output could get another score: that breaks the series, as it should.
    logic: ClassVar[int] = 1

    type: str
    name: Text | None = None
    description: str = ""
    owner: str = ""
    where: Where = {}
    required: bool = False
    pass_at: float = Field(default=1.0, gt=0, le=1)

    def load(self, resources: Resources) -> Identity:
        """Read the files that the settings name. Raise `DefinitionError` for bad ones."""
        return Identity()

    def settings(self) -> dict[str, Any]:
        """The settings that can change a score. Defaults are left out, so that new settings keep old hashes."""
        unscored = {"type", "name", "description", "owner", "where", "required"}
        return self.model_dump(mode="json", exclude_defaults=True, exclude=unscored, by_alias=True)

    def applies(self, case: Fields) -> bool:
        """Raise `DefinitionError` if the case has the key that this check reads, but it is unusable."""
        return True


class InstantCheck(Check):
    """Decides at once, in the runner's own process."""

    @abstractmethod
    def score(self, case: Fields, output: Fields) -> Outcome: ...


class SlowCheck(Check):
    """Calls out. It runs after the instant checks, and a costly one not at all once a `required` check has failed."""

    costly: ClassVar[bool] = False

    async def start(self, bench: "Bench") -> None:
        """Open what is needed, and fail before any case is paid for."""

    @abstractmethod
    async def grade(self, case: Fields, output: Fields, bench: "Bench") -> Outcome: ...


def quote(value: Any, limit: int = 80) -> str:
    return one_line(json.dumps(value, ensure_ascii=False), limit)
