"""Multiple choice."""

from string import ascii_uppercase

from evreg.checks.base import Case, InstantCheck, Output, quote
from evreg.checks.picks import picks, spelling
from evreg.errors import DefinitionError
from evreg.models.outcomes import Outcome

_UNLISTED = [""] * 10  # A to J, where the options are written out in the question


def _options(case: Case) -> list[str]:
    choices = case.get("choices")
    if choices is None:
        return _UNLISTED
    if isinstance(choices, dict) and "".join(sorted(choices)).upper() == ascii_uppercase[: len(choices)]:
        choices = [text for _, text in sorted(choices.items())]
    if not isinstance(choices, list) or not 1 < len(choices) <= len(ascii_uppercase):
        raise DefinitionError(
            f"choices: expected 2 to 26 options, not {quote(choices)}",
            fix="Write a list. In a table, name its separator in the suite: lists: {choices: '|'}",
        )
    return list(map(spelling, Case(choices=choices).texts("choices")))


def _place(key: str, options: list[str]) -> int:
    letter = key.strip("(). ").upper()
    if len(letter) == 1 and letter in ascii_uppercase[: len(options)]:
        return ascii_uppercase.index(letter)
    if spelling(key) in filter(None, options):
        return options.index(spelling(key))
    raise DefinitionError(
        f"expected: {quote(key)} is not one of this case's choices",
        fix="Write the option's letter, with A for the first, or its text as `choices` has it.",
    )


class Choice(InstantCheck):
    """The answer picks the `expected` option and no other. A list holds alternatives."""

    def applies(self, case: Case) -> bool:
        return bool([_place(key, _options(case)) for key in case.expected])

    def score(self, case: Case, output: Output) -> Outcome:
        options = _options(case)
        wanted = {_place(key, options) for key in case.expected}
        picked = picks(output.text, options, lettered=True)
        expected, given = (" or ".join(ascii_uppercase[place] for place in sorted(item)) for item in (wanted, picked))
        message = f"expected {expected}, but the answer picks {given or 'no option'}: {quote(output.text)}"
        return Outcome.of(len(picked) == 1 and picked <= wanted, message)
