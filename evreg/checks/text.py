"""Checks on the words of an answer."""

import re
import unicodedata
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator

from evreg.checks.answers import without_struck
from evreg.checks.base import Case, InstantCheck, Output, Prohibition, quote
from evreg.checks.matching import includes_anywhere, includes_whole, normalise, one_spaced
from evreg.checks.output import thinking_mark
from evreg.checks.strict_json import parse_answer, same_json, unfenced
from evreg.checks.turns import everything_said
from evreg.checks.user_patterns import TellingPattern, search
from evreg.errors import DefinitionError
from evreg.models.base import as_list, as_text
from evreg.models.outcomes import PASSED, Outcome
from evreg.patterns import lazy_pattern

_AROUND_ITEM = lazy_pattern(r"^(?:[-*•]|\d+[.)]|and)\s+|[.。]$")


def _spelt(value: Any) -> Any:
    return [as_text(item) for item in value] if isinstance(value, list) else as_text(value)


class _AgainstExpected(InstantCheck):
    case_field: ClassVar[str] = "expected"
    value: Annotated[Any, BeforeValidator(_spelt)] = None
    ignore_case: bool = False

    @cached_property
    def _values(self) -> list[Any]:
        return list(as_list(self.value))

    def wanted(self, case: Case) -> list[Any]:
        if self.value is not None:
            return self._values
        return list(map(as_text, as_list(case[self.case_field]))) if self.case_field in case else []

    def takes_any(self, case: Case) -> bool:
        return self.value is None and self.case_field == "expected" and case.has_alternatives

    def applies(self, case: Case) -> bool:
        return bool(self.wanted(case))


class Equals(_AgainstExpected):
    """The exact text, apart from surrounding space. A list holds alternatives, and an object is compared as JSON."""

    def _exact(self, text: str) -> str:
        composed = unicodedata.normalize("NFC", text.strip())
        return composed.casefold() if self.ignore_case else composed

    def _matches(self, text: str, wanted: Any) -> bool:
        if isinstance(wanted, str):
            return self._exact(text) == self._exact(wanted)
        try:
            return same_json(parse_answer(text), wanted)
        except ValueError:
            return False

    def score(self, case: Case, output: Output) -> Outcome:
        wanted = self.wanted(case)
        if any(self._matches(output.text, item) for item in wanted):
            return PASSED
        return Outcome(0.0, f"expected {' or '.join(map(quote, wanted))}, got {quote(output.text)}")


class _Phrases(_AgainstExpected):
    def _has_phrases(self, wanted: list[Any]) -> bool:
        if not all(isinstance(phrase, str) and phrase.strip() for phrase in wanted):
            what = f"the check '{self.metric}' needs text to look for, not {quote(wanted)}"
            raise DefinitionError(what, fix=f"Fill in `{self.case_field}`, or leave it out.")
        return bool(wanted)

    @cached_property
    def _has_values(self) -> bool:
        return self._has_phrases(self._values)

    def applies(self, case: Case) -> bool:
        if self.value is not None:
            return self._has_values
        return self.case_field in case and self._has_phrases(self.wanted(case))


class Contains(_Phrases):
    match: Literal["all", "any"] = "all"
    whole_words: bool = True

    def score(self, case: Case, output: Output) -> Outcome:
        sought = " ".join(wanted := self.wanted(case))
        # A check that names `<think>` itself is given the reply with its thinking.
        text = output.raw_text if "raw_text" in output and thinking_mark(sought) else output.text
        text = without_struck(text, sought)
        includes = includes_whole if self.whole_words else includes_anywhere
        missing = [phrase for phrase in wanted if not includes(text, phrase, self.ignore_case)]
        if not missing or (len(missing) < len(wanted) and (self.match == "any" or self.takes_any(case))):
            return PASSED
        return Outcome(0.0, f"missing {', '.join(map(quote, missing))}")


class NotContains(Prohibition, _Phrases):
    value: Annotated[Any, BeforeValidator(_spelt)]

    def score(self, case: Case, output: Output) -> Outcome:
        wanted = self.wanted(case)
        said = everything_said(case, output, bool(thinking_mark(" ".join(wanted))))
        present = [phrase for phrase in wanted if includes_anywhere(said, phrase, self.ignore_case)]
        return Outcome(0.0, f"contains {', '.join(map(quote, present))}") if present else PASSED


class MustContain(Contains):
    case_field = "must_contain"
    ignore_case: bool = True


class MustNotContain(NotContains):
    case_field = "must_not_contain"
    value: Annotated[Any, BeforeValidator(_spelt)] = None
    ignore_case: bool = True


class Regex(InstantCheck):
    """A required pattern asks for exact text. One that must be `absent` is looked for in the plain form too."""

    pattern: TellingPattern
    ignore_case: bool = False
    absent: bool = False

    @cached_property
    def _reads_thinking(self) -> bool:
        return bool(thinking_mark(self.pattern.replace("\\", "").replace("/?", "")))

    def is_prohibition(self, case: Case) -> bool:
        return self.absent

    def score(self, case: Case, output: Output) -> Outcome:
        if not self.absent:
            match = search(self.pattern, output.raw_text if self._reads_thinking else output.text, self.ignore_case)
            return Outcome.of(bool(match), f"nothing matches /{self.pattern}/")
        said = everything_said(case, output, self._reads_thinking)
        for text in dict.fromkeys([said, normalise(said, ignore_case=False)]):
            if match := search(self.pattern, text, self.ignore_case):
                return Outcome(0.0, f"{quote(match[0])} matches /{self.pattern}/")
        return PASSED


class SetMatch(_AgainstExpected):
    """F1 between the expected items and the answer's: a JSON list, or text split at `separator`."""

    ignore_case: bool = True
    separator: str | None = None

    def _split(self, text: str) -> list[Any]:
        plain = normalise(text, ignore_case=False)
        for written in (text, plain) if "[" in plain else ():
            with suppress(ValueError):
                if isinstance(parsed := parse_answer(unfenced(written)), list):
                    return parsed
        return plain.split(normalise(self.separator, False, True)) if self.separator else re.split(r"[,;\n、،]", plain)

    def _items(self, value: Any) -> set[str]:
        listed = self._split(value) if isinstance(value, str) else as_list(value)
        plain = (normalise(str(as_text(item)), self.ignore_case).strip() for item in listed)
        return {one_spaced(_AROUND_ITEM.sub("", item)) for item in plain} - {""}

    def applies(self, case: Case) -> bool:
        return self.value is not None or "expected" in case

    def _compared(self, wanted: set[str], given: set[str]) -> Outcome:
        # "Pears and plums" is two items, unless it is wanted as one.
        given = {part for item in given for part in ([item] if item in wanted else item.split(" and "))}
        if wanted == given:
            return PASSED
        f1 = 2 * len(wanted & given) / (len(wanted) + len(given))
        return Outcome(f1, f"missing {quote(sorted(wanted - given))}, extra {quote(sorted(given - wanted))}")

    def score(self, case: Case, output: Output) -> Outcome:
        written = case["expected"] if self.value is None else self.value
        given = self._items(without_struck(output.text))
        alternatives = written if self.takes_any(case) else [written]
        outcomes = (self._compared(self._items(item), given) for item in alternatives)
        return max(outcomes, key=lambda outcome: outcome.score)
