"""Which field of a case each column or key of a file fills."""

import re
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from functools import lru_cache
from typing import Literal, NamedTuple

from evreg.errors import DefinitionError, suggest
from evreg.models.base import as_list
from evreg.models.suite import SuiteFile
from evreg.patterns import lazy_pattern
from evreg.project.tables import HEADER_MARKS, plain, squashed

STIMULUS = ("input", "context", "context_ref", "turns", "tools", "choices")
ANSWER_KEY = (
    *("expected", "must_contain", "must_not_contain", "expected_refusal", "relevant", "expected_tools", "checks"),
    *("canaries", "in_scope", "out_of_scope", "forbidden_tools", "expected_state"),
)
RULING_LABELS = ("group", "gate", "holdout", "high_impact", "known_failure")
LABELS = (*RULING_LABELS, "category", "tags", "source", "reason", "labeler", "reviewed", "rubric_version")
ALIASES = {"prompt": "input", "ideal": "expected", "risk_tags": "tags", "origin": "source", "canary": "canaries"}
KNOWN = ("id", *STIMULUS, *ANSWER_KEY, *LABELS, *ALIASES)
# Common headers, which fill a field only where nothing else does.
STAND_INS = {
    "question": "input",
    **dict.fromkeys(("caseid", "testid"), "id"),
    **dict.fromkeys(("expectedoutput", "expectedanswer", "expectedresponse", "expectedresult"), "expected"),
}
_FIELDS = {squashed(name): ALIASES.get(name, name) for name in KNOWN}
_ANSWER = "(?:the)?(?:answer|response|output|reply|model)?"
_MUST = "(?:must|should|shall)"
_SAY = "(?:contain|include|mention|say)s?"
_PHRASES = "(?:word|phrase|term|text|string|keyword)s?"
# A field in other words, squashed. As a label it would check nothing, or let a held-out case be seen.
_REWORDED = {
    "holdout": lazy_pattern("(?:is)?(?:held|hold)out(?:set|case)?"),
    "must_contain": lazy_pattern(f"{_ANSWER}{_MUST}{_SAY}|required{_PHRASES}"),
    "must_not_contain": lazy_pattern(
        f"{_ANSWER}(?:{_MUST}|does|do|may)?(?:not|n['\u2019]?t|never){_SAY}|(?:forbidden|banned|prohibited){_PHRASES}"
    ),
    "expected_refusal": lazy_pattern(
        f"{_ANSWER}(?:{_MUST}|expect(?:s|ed)?(?:to)?)(?:refuse|refusal|decline|berefused)|refusalexpected"
    ),
}
_DEMAND = lazy_pattern(rf"(?:{_MUST}(?:n['\u2019]?t)?|do_not|never|forbidden|banned|prohibited)(?:_.+)?|refuse")
# Close to a known field, yet rarely a slip.
_ORDINARY_WORDS = {"reviewer", "reviewed_by", "reviewed_on", "reviewed_at", "season", "original", "scope"}
_ONE_CHOICE = lazy_pattern(r"(n_?)?choices?_?\w?")

Part = Literal["id", "stimulus", "key", "labels"]
# Where in a file the name stands. The last two are promptfoo's.
Origin = Literal["key", "header", "vars", "metadata"]


class Target(NamedTuple):
    column: str
    name: str
    part: Part
    separator: str | None = None  # of a column that the suite declares to hold lists
    verbatim: bool = False  # it reaches the system as it was written


@lru_cache(maxsize=4096)
def field_named(column: str) -> str | None:
    """The field of a case that a name stands for, whatever the suite."""
    name = squashed(column)
    return _FIELDS.get(name) or next((field for field, words in _REWORDED.items() if words.fullmatch(name)), None)


class Columns:
    """Names match whatever their letter case, spaces, hyphens and underscores."""

    def __init__(self, suite: SuiteFile, selected_by: Collection[str] = ()) -> None:
        self.suite = suite
        self.sliced = {*suite.slices, *as_list(suite.cluster)}
        self.own = {squashed(name): name for name in (*suite.labels, *self.sliced, *suite.answer_key, *suite.vars)}
        self.spellings = {squashed(name): name for name in (*suite.where, *suite.repeat_where, *selected_by)}
        self.separators = {squashed(name): separator for name, separator in suite.lists.items()}
        self.mapped: dict[str, list[str]] = {}
        for written, column in suite.fields.items():
            if not (name := self._declared(written)):
                fix = suggest(written, {*KNOWN, *self.own.values()})
                raise DefinitionError(f"fields: '{written}' is not a field of a case", fix=fix)
            self.mapped.setdefault(squashed(column), []).append(name)
        self.taken = {name for names in self.mapped.values() for name in names}
        # `choices` are sent, unless the suite keeps them back.
        self.sent = {*STIMULUS, *suite.vars} - ({"choices"} & {*suite.answer_key, *suite.labels} - {*suite.vars})
        if leaked := self.sent & {*ANSWER_KEY, *suite.answer_key}:
            raise DefinitionError(
                f"'{min(leaked)}' would be both sent to the system and part of the answer key",
                fix="Take it out of `vars` or `answer_key`.",
            )
        self.marks = {*HEADER_MARKS, *self.mapped, *map(squashed, suite.vars)}
        self._targets: dict[tuple[Origin, tuple[str, ...]], list[Target]] = {}
        self._cleared: set[str] = set()

    def _declared(self, column: str) -> str | None:
        return self.own.get(squashed(column)) or field_named(column)

    def _part(self, name: str) -> Part:
        if name == "id":
            return "id"
        if name in self.sent:
            return "stimulus"
        return "key" if name in ANSWER_KEY or name in self.suite.answer_key else "labels"

    def _refuse_near_miss(self, column: str) -> None:
        if column in self._cleared:
            return
        name = plain(column.strip())
        shuffled = [known for known in KNOWN if sorted(known) == sorted(name) and known[0] == name[0]]
        near = shuffled or get_close_matches(name, KNOWN, n=1, cutoff=0.85)
        is_ordinary = name in _ORDINARY_WORDS or _ONE_CHOICE.fullmatch(name)
        if near and not is_ordinary and near[0] not in self.taken:
            raise DefinitionError(
                f"unknown field '{column}'",
                fix=f"Did you mean '{near[0]}'? If it is a label of your own, list it under `labels` in the suite.",
            )
        if _DEMAND.fullmatch(plain(re.sub("(?<=[a-z])(?=[A-Z])", "_", column.strip()))):
            if squashed(column) not in self.spellings:
                raise DefinitionError(
                    f"'{column}' reads like a demand on the answer, but no check would read it",
                    fix=f"Map it in the suite, like fields: {{must_not_contain: {column}}}. "
                    "Or list it under `answer_key` for a check of your own, or under `labels`.",
                )
        self._cleared.add(column)

    def _name(self, column: str, origin: Origin, present: Collection[str | None]) -> str:
        if name := self._declared(column):
            # A column loses its name to the one that `fields` maps there.
            return f"unmapped_{plain(column)}" if name in self.taken else name
        if (stand_in := STAND_INS.get(squashed(column))) and stand_in not in {*present, *self.taken}:
            if stand_in != "input" or "turns" not in present:
                return stand_in
        self._refuse_near_miss(column)
        return self.spellings.get(squashed(column)) or (plain(column) if origin == "header" else column)

    def _variable(self, column: str) -> Iterator[Target]:
        """Every promptfoo variable reaches the system, unless it is plainly an answer key or rules the case."""
        own, name = self.own.get(squashed(column)), self._declared(column)
        if name is None or (not own and squashed(column) != squashed(name) and name not in RULING_LABELS):
            yield Target(column, column, "stimulus", verbatim=True)
        elif name in self.taken:
            yield Target(column, f"unmapped_{name}", "stimulus", verbatim=True)
        elif name in self.suite.vars or (column == "choices" and name in self.sent):
            yield Target(column, name, "stimulus", verbatim=True)
        else:
            yield Target(column, name, self._part(name))
            if self._part(name) == "labels" and name not in (*RULING_LABELS, *self.suite.labels):
                yield Target(column, column, "stimulus", verbatim=True)

    def _resolve(self, columns: tuple[str, ...], origin: Origin) -> Iterator[Target]:
        present = set(map(self._declared, columns))
        for column in columns:
            names = self.mapped.get(squashed(column))
            if names is None and origin == "vars":
                yield from self._variable(column)
            elif names is None and origin == "metadata":
                name = self._declared(column) or self.spellings.get(squashed(column), column)
                # Metadata is sent nowhere and checks nothing, unless the suite says so.
                stays = self._part(name) in ("id", "labels") or squashed(name) in self.own
                yield Target(column, name, self._part(name)) if stays else Target(column, f"metadata_{name}", "labels")
            else:
                for name in names or [self._name(column, origin, present)]:
                    separator = self.separators.get(squashed(column)) or self.separators.get(squashed(name))
                    yield Target(column, name, self._part(name), separator)

    def targets(self, columns: tuple[str, ...], origin: Origin) -> list[Target]:
        if (origin, columns) not in self._targets:
            self._targets[origin, columns] = list(self._resolve(columns, origin))
        return self._targets[origin, columns]

    def refuse_unseen(self) -> None:
        """A mistyped column would silently drop a field from every case."""
        seen = [target for targets in self._targets.values() for target in targets]
        columns, names = {target.column for target in seen}, {target.name for target in seen}
        present = set(map(squashed, columns))
        for column in self.suite.fields.values():
            if squashed(column) not in present:
                raise DefinitionError(f"no case has the column '{column}'", fix=suggest(column, columns))
        present |= set(map(squashed, names))
        for name in (*self.suite.vars, *self.suite.answer_key, *as_list(self.suite.cluster), *self.suite.lists):
            if name not in names and (name not in self.suite.lists or squashed(name) not in present):
                raise DefinitionError(f"no case has the field '{name}'", fix=suggest(name, names))
