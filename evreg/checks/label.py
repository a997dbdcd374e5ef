"""Classification. The ledger keeps each output's class, for macro-F1 and the confusion matrix."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from pydantic import PrivateAttr, model_validator

from evreg.checks.base import Case, InstantCheck, Output, quote
from evreg.checks.picks import picks, spelling
from evreg.errors import DefinitionError, suggest
from evreg.models.base import OneOrMore, Text
from evreg.models.outcomes import NO_CLASS, Outcome


class Label(InstantCheck):
    """The answer names the `expected` class and no other. Without `classes`, they are those that some case expects."""

    classes: OneOrMore[Text] = ()
    _seen: set[str] = PrivateAttr(default_factory=set)

    @model_validator(mode="after")
    def _reads_the_last_turn(self) -> Self:
        if self.turn:
            raise ValueError("takes no `turn`: a case has one class, which its last answer gives")
        return self

    def learn_cases(self, keys: Iterable[Mapping[str, Any]]) -> None:
        self._seen |= {name for key in keys for name in Case(key).expected}

    def applies(self, case: Case) -> bool:
        if len(expected := case.expected) > 1 or not all(map(spelling, expected)):
            raise DefinitionError(f"expected: a case has one class, not {quote(expected)}", fix="Name one.")
        if expected and self.classes and spelling(expected[0]) not in map(spelling, self.classes):
            what = f"expected: {quote(expected[0])} is not one of the check's `classes`"
            raise DefinitionError(what, fix=suggest(expected[0], self.classes))
        return bool(expected)

    def _names(self, case: Case) -> dict[str, str]:
        """Each class as it is matched, and as it is shown."""
        return {spelling(name): name.strip() for name in self.classes or sorted({*self._seen, *case.expected})}

    def unscored_details(self, case: Case) -> dict[str, Any]:
        return {"class_pair": [self._names(case)[spelling(case.expected[0])], NO_CLASS]}

    def score(self, case: Case, output: Output) -> Outcome:
        names = self._names(case)
        expected, shown = names[spelling(case.expected[0])], list(names.values())
        named = [shown[place] for place in sorted(picks(output.text, list(names)))]
        given = named[0] if len(named) == 1 else NO_CLASS
        message = f"expected {expected}, but the answer gives {' or '.join(named) or 'no class'}: {quote(output.text)}"
        return Outcome(*((1.0, "") if given == expected else (0.0, message)), {"class_pair": [expected, given]})
