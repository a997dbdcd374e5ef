"""Suites and cases as values, whether loaded from files or from a run's manifest."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Annotated, Any, Literal

from pydantic import Field

from evreg.models.base import OneOrMore, StoredModel, Strict, Text, as_list, as_text

Where = dict[str, OneOrMore[Text]]
Group = Literal["challenge", "core", "safety"]
GROUPS: tuple[Group, ...] = ("challenge", "core", "safety")  # weakest first
ALWAYS_SLICED = ("category", "group", "tags", "input_length")
LINT_IGNORE = "lint_ignore"  # the label that lists the findings which do not apply to a case
UNLABELLED = "(none)"


@dataclass(slots=True)  # a frozen one takes four times as long to make
class Case:
    """One case. A case read from a manifest has no stimulus or key, only their hashes."""

    id: str
    stimulus_hash: str
    key_hash: str
    labels: Mapping[str, Any]
    metrics: tuple[str, ...]
    stimulus: Mapping[str, Any] = field(default_factory=dict)
    key: Mapping[str, Any] = field(default_factory=dict)
    where: str = ""

    @property
    def group(self) -> Group:
        group: Group = self.labels.get("group", "core")
        return group

    @property
    def holdout(self) -> bool:
        return bool(self.labels.get("holdout"))

    @property
    def high_impact(self) -> bool:
        return bool(self.labels.get("high_impact"))

    @property
    def excused_until(self) -> date | None:
        excuse = self.labels.get("known_failure")
        return date.fromisoformat(excuse["until"]) if excuse else None

    def is_excused(self, today: date) -> bool:
        until = self.excused_until
        return until is not None and today < until

    def is_ruled(self, today: date) -> bool:
        return self.group != "challenge" and not self.is_excused(today)

    def values(self, name: str) -> tuple[str, ...]:
        """A field's values as text, for selecting and slicing."""
        value = self.id if name == "id" else self.labels.get(name, self.stimulus.get(name))
        if isinstance(value, str):
            return (value,)
        if value is None:
            return ("false",) if name in ("holdout", "high_impact") else ()
        return tuple(str(as_text(item)) for item in as_list(value))

    def slices(self, name: str) -> tuple[str, ...]:
        return self.values(name) or (UNLABELLED,)

    def matches(self, where: Where) -> bool:
        return all(not set(wanted).isdisjoint(self.slices(name)) for name, wanted in where.items())

    def pairs_with(self, other: "Case") -> bool:
        return (self.stimulus_hash, self.key_hash) == (other.stimulus_hash, other.key_hash)


def describe_where(where: Where) -> str:
    return ", ".join(f"{name}={'|'.join(values)}" for name, values in sorted(where.items()))


class SuiteFile(Strict):
    """`suite.yaml` as written."""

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


class Judged(StoredModel):
    """What ties a metric to a judge's calibration."""

    hash: str
    rubric: str = ""
    rubric_hash: str = ""  # of its scoring fields and prompt, without the judge
    rubric_version: str = ""
    model: str = ""
    labels_hash: str | None = None


class Instrument(StoredModel):
    """How one metric is scored. `parts` hashes each ingredient, so that a break can name its cause."""

    hash: str
    type: str
    parts: dict[str, str] = {}
    pass_at: float = 1.0
    required: bool = False
    judge: Judged | None = None

    def differences(self, other: "Instrument") -> list[str]:
        if self.type != other.type:
            return ["type"]
        names = {name for name in {*self.parts, *other.parts} if self.parts.get(name) != other.parts.get(name)}
        # A judge's settings repeat its rubric, whose own parts say more.
        return sorted(names - {"settings"} or names if self.judge else names)


@dataclass(frozen=True)
class Suite:
    name: str
    hash: str
    instruments: Mapping[str, Instrument]
    cases: Mapping[str, Case]
    version: str = ""
    owners: tuple[str, ...] = ()
    repeats: int = 1
    repeat_where: Where = field(default_factory=dict)
    cluster: str | None = None
    slices: tuple[str, ...] = ()
    holdout: bool = False
    stage: str = "merge"
    imported: bool = False  # known only from another tool's results
    # Each check's settings as written, for showing what changed. Never stored.
    settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return suite_label(self.name, self.holdout)

    def repeats_of(self, case: Case) -> int:
        return self.repeats if self.repeats == 1 or case.matches(self.repeat_where) else 1

    def cluster_of(self, case: Case) -> str:
        shared = case.values(self.cluster) if self.cluster else ()
        return f"cluster:{'|'.join(shared)}" if shared else case.id

    @property
    def required(self) -> set[str]:
        return {name for name, instrument in self.instruments.items() if instrument.required}

    @property
    def pass_marks(self) -> dict[str, float]:
        return {name: instrument.pass_at for name, instrument in self.instruments.items()}


def suite_label(name: str, holdout: bool) -> str:
    return f"{name} (holdout)" if holdout else name
