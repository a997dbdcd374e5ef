"""Checks on the words of an answer."""

import re
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator

from evreg.checks.base import Case, InstantCheck, Output, fold, quote
from evreg.checks.json_answers import parse_answer, same_json
from evreg.checks.turns import everything_said
from evreg.checks.user_patterns import Pattern, search
from evreg.errors import DefinitionError
from evreg.models.base import as_list, as_text
from evreg.models.outcomes import Outcome


def _spelt(value: Any) -> Any:
    return [as_text(item) for item in value] if isinstance(value, list) else as_text(value)


def _said(case: Case, output: Output) -> str:
    """What must not be said must not be said in any turn."""
    return everything_said(case, output) if case.is_conversation else output.text


class _AgainstExpected(InstantCheck):
    reads: ClassVar[str] = "expected"
    value: Annotated[Any, BeforeValidator(_spelt)] = None
    ignore_case: bool = False

    @cached_property
    def _values(self) -> list[Any]:
        return list(as_list(self.value))

    def wanted(self, case: Case) -> list[Any]:
        return _spelt(list(as_list(case.get(self.reads)))) if self.value is None else self._values

    def applies(self, case: Case) -> bool:
        return bool(self.wanted(case))


class Equals(_AgainstExpected):
    """Surrounding white space is ignored. A list holds alternatives, and an object is compared as JSON."""

    def _matches(self, text: str, wanted: Any) -> bool:
        if isinstance(wanted, str):
            return fold(text.strip(), self.ignore_case) == fold(wanted.strip(), self.ignore_case)
        try:
            return same_json(parse_answer(text), wanted)
        except ValueError:
            return False

    def score(self, case: Case, output: Output) -> Outcome:
        wanted = self.wanted(case)
        if any(self._matches(output.text, item) for item in wanted):
            return Outcome(1.0)
        return Outcome(0.0, f"expected {' or '.join(map(quote, wanted))}, got {quote(output['text'])}")


class _Phrases(_AgainstExpected):
    def applies(self, case: Case) -> bool:
        wanted = self.wanted(case)
        if not all(isinstance(phrase, str) and phrase.strip() for phrase in wanted):
            raise DefinitionError(
                f"the check '{self.metric}' needs text to look for, not {quote(wanted)}",
                fix=f"Fill in `{self.reads}`, or leave it out.",
            )
        return bool(wanted)

    def found(self, case: Case, text: str) -> dict[str, bool]:
        text = fold(text, self.ignore_case)
        return {phrase: fold(phrase, self.ignore_case) in text for phrase in self.wanted(case)}


class Contains(_Phrases):
    match: Literal["all", "any"] = "all"

    def score(self, case: Case, output: Output) -> Outcome:
        found = self.found(case, output.text)
        if (all if self.match == "all" else any)(found.values()):
            return Outcome(1.0)
        return Outcome(0.0, f"missing {', '.join(quote(phrase) for phrase, there in found.items() if not there)}")


class NotContains(_Phrases):
    value: Annotated[Any, BeforeValidator(_spelt)]

    def score(self, case: Case, output: Output) -> Outcome:
        present = [phrase for phrase, there in self.found(case, _said(case, output)).items() if there]
        return Outcome(0.0, f"contains {', '.join(map(quote, present))}") if present else Outcome(1.0)


class MustContain(Contains):
    reads: ClassVar[str] = "must_contain"
    ignore_case: bool = True


class MustNotContain(NotContains):
    reads: ClassVar[str] = "must_not_contain"
    value: Annotated[Any, BeforeValidator(_spelt)] = None
    ignore_case: bool = True


class Regex(InstantCheck):
    pattern: Pattern
    ignore_case: bool = False
    absent: bool = False

    def score(self, case: Case, output: Output) -> Outcome:
        match = search(self.pattern, _said(case, output) if self.absent else output.text, self.ignore_case)
        if self.absent:
            return Outcome(0.0, f"{quote(match[0])} matches /{self.pattern}/") if match else Outcome(1.0)
        return Outcome.of(bool(match), f"nothing matches /{self.pattern}/")


class SetMatch(_AgainstExpected):
    """F1 between the expected items and the answer's: a JSON list, or text split at `separator`."""

    ignore_case: bool = True
    separator: str | None = None

    def _split(self, text: str) -> list[Any]:
        try:
            if isinstance(parsed := parse_answer(text), list):
                return parsed
        except ValueError:
            pass
        return text.split(self.separator) if self.separator else re.split(r"[,;\n]", text)

    def _items(self, value: Any) -> set[str]:
        listed = self._split(value) if isinstance(value, str) else as_list(value)
        bare = (re.sub(r"^([-*•]|\d+[.)])\s+", "", str(as_text(item)).strip()) for item in listed)
        return {fold(item, self.ignore_case) for item in bare if item}

    def applies(self, case: Case) -> bool:
        return self.value is not None or "expected" in case

    def score(self, case: Case, output: Output) -> Outcome:
        wanted = self._items(case["expected"] if self.value is None else self.value)
        given = self._items(output.text)
        if wanted == given:
            return Outcome(1.0)
        f1 = 2 * len(wanted & given) / (len(wanted) + len(given))
        return Outcome(f1, f"missing {quote(sorted(wanted - given))}, extra {quote(sorted(given - wanted))}")
