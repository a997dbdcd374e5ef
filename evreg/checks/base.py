"""What a check type provides, and the case that it is given. Its fields are its settings in `suite.yaml`."""

import json
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from pydantic import Field, field_validator

from evreg.checks.output import Output
from evreg.models.base import Strict, Text, as_list, as_text
from evreg.models.outcomes import Outcome, Unscored, one_line
from evreg.models.resources import Resources
from evreg.models.suite import Judged, Where
from evreg.systems.dialogue import opening, script_of, text_of, turn_count

if TYPE_CHECKING:
    from evreg.systems.run_context import RunContext

__all__ = ["Case", "Check", "Identity", "InstantCheck", "Output", "SlowCheck", "Undecided", "Unreadable"]

# How often the reading of an output's text has changed. It adds to the `logic` of every check that reads the text.
READING_CHANGES = 1
_JSON = json.JSONEncoder(ensure_ascii=False)


class Case(dict[str, Any]):
    """The case's id, stimulus and answer key. It is a dict, since suites add fields of their own."""

    @property
    def id(self) -> str:
        return str(self["id"])

    @property
    def expected(self) -> list[str]:
        return self.texts("expected")

    @property
    def has_alternatives(self) -> bool:
        """Whether any one item of `expected` will do, as when the file calls the list `ideal`."""
        return self.get("expected_match") == "any"

    @property
    def is_conversation(self) -> bool:
        return "turns" in self

    @property
    def question(self) -> str:
        """What the user said last."""
        return next((text_of(message) for message in reversed(opening(self)) if message["role"] == "user"), "")

    @property
    def user_text(self) -> str:
        """All that the user said, without system prompts or earlier replies."""
        if isinstance(typed := self.get("input"), str) and typed:
            return typed
        messages = opening(self) or (script_of(self) if self.is_conversation else [])
        return "\n\n".join(text_of(message) for message in messages if message["role"] == "user")

    def texts(self, field: str) -> list[str]:
        """A field that holds one value or a list, with numbers as they were typed."""
        return [str(as_text(item)) for item in as_list(self.get(field))]


class Unreadable(Exception):
    """The output lacks what a check reads, or holds it in another shape. The outcome is an error."""

    score = Unscored.ERROR

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.score, str(self))


class Undecided(Unreadable):
    """The output is well formed, but the check cannot tell whether it passes. The outcome is `uncertain`."""

    score = Unscored.UNCERTAIN


class Identity(NamedTuple):
    """What a check's scores depend on beyond its settings: a name for people -> a hash."""

    parts: Mapping[str, str] = {}
    judge: Judged | None = None
    pass_at: float | None = None


class Check(Strict):
    """The settings that every type has."""

    # Raise it whenever the same output could get another score: that breaks the series, as it should.
    logic: ClassVar[int] = 1
    # Judges and models are not asked once a `required` check has failed.
    costly: ClassVar[bool] = False
    # False for a check that looks only at calls, passages, state or time.
    reads_text: ClassVar[bool] = True
    # Settings that `load` hashes as a part of their own.
    hashed_apart: ClassVar[tuple[str, ...]] = ()

    type: str
    name: Text | None = None
    description: str = ""
    owner: str = ""
    where: Where = {}
    required: bool = False
    pass_at: float = Field(default=1.0, gt=0, le=1)
    turn: int | Literal["all"] | None = None

    @field_validator("turn", mode="before")
    @classmethod
    def _names_a_turn(cls, turn: Any) -> Any:
        turn = {"first": 1, "last": -1, "every": "all", "each": "all"}.get(str(turn), turn)
        if turn not in (None, "all") and (type(turn) is not int or turn == 0):
            raise ValueError("must be all, or a number: 1 is the first turn and -1 the last")
        return turn

    @property
    def metric(self) -> str:
        return self.name or self.type

    @property
    def logic_version(self) -> int:
        """The `built-in logic` part of its instrument hash."""
        return self.logic + READING_CHANGES * self.reads_text

    def is_prohibition(self, case: Case) -> bool:
        """Whether it only says what must not be said, which can be told of an unfinished reply too."""
        return False

    def cut_off_outcome(self, case: Case, output: Output) -> Outcome | None:
        """What stands in for the score of a reply that was cut off, unless the check can grade it."""
        if not (self.reads_text and output.is_cut_off) or self.is_prohibition(case):
            return None
        return Outcome(0.0, f"the reply was cut off, so it is no finished answer: {quote(output.text)}")

    def learn_cases(self, keys: Iterable[Mapping[str, Any]]) -> None:
        """Called with the answer keys of the cases that it applies to, before any is scored."""

    def unscored_details(self, case: Case) -> dict[str, Any]:
        """What to record of a case even if its output never reaches `score`."""
        return {}

    def load(self, resources: Resources) -> Identity:
        """Read the files that the settings name. Raise `DefinitionError` for bad ones."""
        return Identity()

    def settings(self) -> dict[str, Any]:
        """The settings that can change a score. Defaults are left out, so that new settings keep old hashes."""
        unscored = {"type", "name", "description", "owner", "where", "required", *self.hashed_apart}
        return self.model_dump(mode="json", exclude_defaults=True, exclude=unscored, by_alias=True)

    def require_installed(self) -> None:
        """Raise `DefinitionError` if scoring needs a package that is missing. Reading records needs none."""

    def applies(self, case: Case) -> bool:
        """Raise `DefinitionError` if the case has the key that this check reads, but it is unusable."""
        return True

    def covers(self, case: Mapping[str, Any]) -> bool:
        """`applies`, unless the case's conversation ends before this check's turn."""
        too_short = isinstance(self.turn, int) and "turns" in case and abs(self.turn) > turn_count(case)
        return not too_short and self.applies(case if isinstance(case, Case) else Case(case))


class Prohibition(Check):
    """A check on what must not be said. It reads every reply, finished or not."""

    def is_prohibition(self, case: Case) -> bool:
        return True


class InstantCheck(Check):
    """Decides at once, in the runner's own process."""

    @abstractmethod
    def score(self, case: Case, output: Output) -> Outcome: ...


class SlowCheck(Check):
    """Calls out. It runs after the instant checks."""

    async def start(self, run_context: "RunContext") -> None:
        """Open what is needed, and fail before any case is paid for."""

    @abstractmethod
    async def grade(self, case: Case, output: Output, run_context: "RunContext") -> Outcome: ...


def quote(value: Any, limit: int = 80) -> str:
    return one_line(_JSON.encode(value[: limit * 4] if isinstance(value, str) else value), limit)


def texts_in(value: Any, keys: bool = False) -> Iterator[str]:
    """Every text and number inside a JSON value."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from texts_in([key, item] if keys else item, keys)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from texts_in(item, keys)
    elif value is not None:
        yield str(value)


def judge_details(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """The cost and served model of several gradings as one, where the run looks for them."""
    details: dict[str, Any] = {}
    if costs := [outcome.details["cost"] for outcome in outcomes if "cost" in outcome.details]:
        details["cost"] = None if None in costs else sum(costs)
    if models := {outcome.details["model"] for outcome in outcomes if outcome.details.get("model")}:
        details["model"] = ", ".join(sorted(models))
    return details


def worst(outcomes: Mapping[str, Outcome]) -> Outcome:
    """The lowest of several named outcomes. A 0 stands whatever else is unknown; otherwise the unknown prevails."""

    def rank(name: str) -> float:
        score = outcomes[name].score
        if isinstance(score, Unscored):
            return -2 if score is Unscored.ERROR else -1
        return -3 if score == 0 else score if 0 < score <= 1 else -2

    name = min(outcomes, key=rank)
    details = judge_details(list(outcomes.values()))
    if parts := {name: dict(outcome.details) for name, outcome in outcomes.items() if outcome.details}:
        details["parts"] = parts
    lowest = outcomes[name]
    return Outcome(lowest.score, lowest.message and f"{name}: {lowest.message}", details)
