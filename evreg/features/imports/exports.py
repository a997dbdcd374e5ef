"""What every importer makes of its tool's files."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from evreg.errors import DefinitionError
from evreg.features.imports.foreign_json import known
from evreg.models.base import text_or_json

# How a model is reached, paced or billed says nothing about its answers, and may be secret.
_NOT_BEHAVIOUR = re.compile(
    r".*(key|secret|password|credentials?|token|auth|authorization|headers?|url|host|endpoint|cost|envar)"
    r"|timeout|(num|max)(concurrent|connections|retries)|batchsize|device|organization"
)


class RawScore(NamedTuple):
    """A score as its tool wrote it. None is a scorer's failure."""

    value: Any
    message: str = ""


@dataclass(slots=True)
class Answer:
    """One repeat of one case. A failed call has `error`, and no output."""

    marks: dict[str, RawScore]
    output: dict[str, Any] | None = None
    error: str | None = None
    latency_ms: float | None = None


@dataclass(slots=True)
class ExportedCase:
    """Without a `name` that is its alone, a case's id is derived from its stimulus."""

    name: str | None
    stimulus: dict[str, Any]
    key: dict[str, Any]
    metadata: Mapping[str, Any]
    answers: list[Answer] = field(default_factory=list)
    metrics: Collection[str] = ()  # those that apply even where an answer has no mark for them


@dataclass(frozen=True)
class Scorer:
    """`parts` are what its scores depend on, under names that a series break can cite."""

    parts: Mapping[str, Any] = field(default_factory=dict)
    # A further view of outcomes that other metrics already judge, so it has no say in `pass_rate`.
    secondary: bool = False
    reported: float | None = None  # the tool's own figure
    served_by: frozenset[str] = frozenset()
    inferred: bool = False  # the file does not call it a score
    doubtful: bool = False  # and it stands beside plainer ones


@dataclass
class Export:
    """One model's results on one set of cases."""

    tool: str
    files: list[Path]
    cases: list[ExportedCase]
    scorers: dict[str, Scorer]
    tool_version: str = ""
    # What tells it from its siblings in the same files: an option's name -> the values that choose it.
    choices: dict[str, tuple[str, ...]] = field(default_factory=dict)
    model: str = ""
    params: dict[str, Any] = field(default_factory=dict)
    version: str = ""
    commit: str | None = None
    made_dirty: bool = False
    incomplete: str = ""  # why it covers only some of its cases
    duration_s: float = 0
    judge_cost: float | None = None
    notes: list[str] = field(default_factory=list)

    def error(self, what: str, fix: str) -> DefinitionError:
        return DefinitionError(what, where=str(self.files[0]), fix=fix)


def behaviour(settings: Any) -> Any:
    """A model's settings, without addresses, credentials, prices and pace."""
    if isinstance(settings, list):
        return [behaviour(item) for item in settings]
    if not isinstance(settings, dict):
        return settings
    kept = (
        (name, value)
        for name, value in settings.items()
        if not _NOT_BEHAVIOUR.fullmatch(re.sub("[_-]", "", name.lower()))
    )
    return {name: plain for name, value in kept if (plain := behaviour(value)) not in (None, {})}


def named_by(settings: dict[str, Any]) -> dict[str, Any]:
    """An export's model, commit and params, where its tool keeps them all among free-form settings."""
    params = behaviour(settings)
    return {"model": str(params.pop("model", "")), "commit": str(params.pop("commit", "")) or None, "params": params}


def output_of(text: Any, tokens_in: int | None = None, tokens_out: int | None = None, **more: Any) -> dict[str, Any]:
    """In the shape of a system's output. What is unknown is left out."""
    usage = None if None in (tokens_in, tokens_out) else {"input_tokens": tokens_in, "output_tokens": tokens_out}
    return known(text="" if text is None else text_or_json(text), usage=usage, **more)
