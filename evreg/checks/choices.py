"""`choice` and `label`: which option an answer picks, as distinct from those that it only mentions or rules out."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from string import ascii_uppercase
from typing import Any, Self

from pydantic import PrivateAttr, model_validator

from evreg.checks.answers import CORRECTION, RULING_OUT, without_struck
from evreg.checks.base import Case, InstantCheck, Output, Undecided, quote
from evreg.checks.matching import find_whole, normalise
from evreg.errors import DefinitionError, suggest
from evreg.models.base import OneOrMore, Text
from evreg.models.outcomes import NO_CLASS, Outcome

# Each mention of an option is replaced by one private-use character, so that the patterns below fit any options.
_FIRST = 0xF0000
_PICK = "[\U000f0000-\U000ffffd]"
_NO_OPTION = "\U000ffffd"
_LATEX = re.compile(r"\\(?:text|math)\w*\{([^{}]*)\}")
_NO_NOUN = r"(?!(?:is|or|and|was|because|seems|looks)\b)"
_LETTER = re.compile(
    # A capital on its own, but not the article in "A plum is..." or the pronoun "I".
    rf"(?!(?:(?<![^.!?:\n])|(?<=[.!?:] ))A {_NO_NOUN}[a-z0-9{_PICK[1:-1]}]|I'|I {_NO_NOUN}[a-z])"
    r"(?<![A-Za-z0-9°+#&])(?<![A-Za-z][.'-])[A-Z](?![A-Za-z0-9+#&]|[-.'][A-Za-z0-9])"
    # A small letter only where no word could stand.
    r"|(?<![^\s(])[a-z](?=\))|(?:(?<=\b[a-z] or )|(?<=\b[a-z] and )|(?<=\b[a-z], ))[a-z](?=\.?$)"
    r"|(?:^|(?<=:)|(?<=: )|(?<=\bis )|(?<=\boption ))[a-z](?=\.?$|\. |,| (?:or|and) [a-z]\b)",
    re.M,
)
_TWICE = re.compile(rf"({_PICK})[).:, -]{{1,3}}\(?\1")  # a letter, then its option's text
_WRAP = r"[\s\"'(\[{$]{0,4}(?:(?:option|choice|letter) )?[(\[]?"
_RULED_OUT = re.compile(
    rf"(?:{RULING_OUT}|\bno(?= {_PICK})|(?<={_PICK}) than|(?<![^\n])[ -]*[❌✗])"
    rf"{_WRAP}{_PICK}(?:\)? (?:or|nor){_WRAP}{_PICK})*"
    rf"|{_PICK}(?:\)?(?:,|,? and) \(?{_PICK}){{0,9}}[\"') ]*(?:[❌✗](?![^\n])|(?:is|are|can be|[:-])"
    r"(?:n't| not| wrong| incorrect| false| unlikely| ruled out| eliminated)\b)"
    # A concession, unless it leaves the option open.
    rf"|\b(?:(?:al|even )though|despite)(?: an?| the| some| one)?{_WRAP}{_PICK}"
    r"(?![^.,;\n]{0,80}\b(?:could|might|may|also|too|possibl|plausibl|likel|correct|right|bet|best))"
)
# A letter beside any other word may be part of a name, as in "vitamin B" or "B cells".
_BEFORE_LETTER = (
    r"answers?|options?|choices?|letters?|statement|alternative|are|was|and|nor|not|but|then|thus|hence|therefore|maybe"
    r"|perhaps|also|both|n?either|than|with|for|out|that|cho+se|pick|select|say|think|guess|believe|prefer|correct"
    r"|recommend|suggest|makes|leaves|gives|matches|\w+ly|\w+ing|ist|est|lautet|antwort|respuesta"
)
_AFTER_LETTER = (
    r"are|was|has|does|can|[cw]ould|should|must|might|may|and|nor|but|because|since|for|with|due|given|based|which"
    r"|seems|looks|appears|remains|fits|matches|describes|explains|the|too|here|then|best|\w+n't|\w+ly|\w+ing"
    r"|ist|est|porque|parce|weil"
)
_IN_NAME = re.compile(
    rf"\b(?!(?i:{_BEFORE_LETTER}) )([A-Za-z]{{3,}} )[A-HJ-Z]\b(?!\)|[.:] {_PICK})"
    rf"|(?<!ption )(?<!hoice )\b[B-HJ-Z](?= (?!(?:{_AFTER_LETTER})\b)[a-z]{{3}})"
)
# An option that is only compared with, asked about or granted in part.
_IN_PASSING = re.compile(
    r"\b(?:than|less|part(?:ial)?ly|in part|half|semi|barely|almost|nearly|false|seemingly)"
    rf"{_WRAP}{_PICK}|{_PICK}(?:\)?\?| in part\b| ish\b)|\b(?:sounds|seems|looks|appears) {_PICK}(?=,? but\b)"
)
_NONE_OF_THEM = re.compile(r"(?<!despite )\bmixed\b|\bnone of (?:the above|these|them)\b")
_COMPARED = re.compile(rf"(?<={_PICK}) (?:is|are) (?:much |far )?(\w+)er than {_PICK}")
_STATEMENT = re.compile(
    r"(?:\b(?:answer|choice|option|label|class|classification|category|sentiment|intent|verdict|prediction)s?"
    r"(?:[\"']? ?[:=>]| (?:is|are|would be|should be|must be)\b:?)|\\boxed|答案[是为:]"
    r"|\b(?:i|we)(?:'ll|'d| will| would)? (?:choose|pick|select|go with|say)\b|\bclassif\w+ (?:\w+ ){0,3}as\b)"
    rf"(?=(?P<claim>\s{{0,4}}[^\n.;]{{0,40}}?{_PICK}(?:[^\n.;]|\.(?= ?(?:{_PICK}(?!\)? [a-z])|or\b))){{0,200}}))"
    rf"|(?P<named>{_PICK}(?:[ ,/()]{{1,3}}(?:(?:or|and) \(?)?{_PICK}){{0,9}})[\"')]? (?:is|are) "
    r"(?:also |both )?(?:the )?(?:correct|right|best|answer)\b"
)
_REASON = re.compile(r"\b(?:because|since|as|which|while|whereas|given|due to)\b|, with\b|\", ?\"|</")
_REPLACES = re.compile(rf"{CORRECTION.pattern}|\b(?:final|actually|wait|after all)\b")
_SECOND_THOUGHTS = re.compile(rf"{CORRECTION.pattern}|\b(?:wait|or (?:maybe|perhaps)|alternatively)")
_EXPLANATION = re.compile(r"\b(?:why not|others|other (?:options|choices)|explanation)\b")
_ALONE = re.compile(rf"^{_WRAP}({_PICK})[\"')\].]*$", re.M)
_OPENING = re.compile(rf"[\s#>]*{_WRAP}({_PICK})(?:[\"')\]]*[.,:;!\n)]| -|$)")
_LISTED = re.compile(
    rf"(?:^|\n[ *-]*|[,/] ?|(?<={_PICK})[.):] |\b(?:or|and|maybe|possibly|perhaps|also|could be|might be) )"
    rf"{_WRAP}({_PICK})(?=[\"').,:;!?\n]| -| too\b| (?:or|and) {_WRAP}{_PICK}|$)"
)
_NO_AS_IN_NONE = re.compile(r"no (?!or\b|and\b|because\b|is\b|it\b)[a-z]")  # as in "no idea"
_JOINERS = re.compile(r"(?<=\w)[_-](?=[^\W\d])")

_UNLISTED = [""] * 10  # A to J, where the options are written out in the question


@lru_cache(maxsize=4096)
def _spelling(name: str) -> str:
    """The same for `card_arrival` and "Card arrival"."""
    return " ".join(_JOINERS.sub(" ", normalise(name)).split()).removesuffix(".")


def _names_marked(reply: str, names: Sequence[str]) -> str:
    text = re.sub(_PICK, "", normalise(without_struck(reply), ignore_case=False))
    text = _JOINERS.sub(" ", _LATEX.sub(r"\1", text)).strip()
    folded = text.lower() if text.isascii() else "".join(sign.casefold()[0] for sign in text)
    signs = list(text)
    # Longest first, so that "not spam" is not read as "spam".
    for place, name in sorted(enumerate(names), key=lambda item: -len(item[1])):
        for start in find_whole(name, folded) if name else ():
            span = slice(start, start + len(name))
            if "".join(signs[span]) == text[span] and not (name == "no" and _NO_AS_IN_NONE.match(folded, start)):
                signs[span] = [chr(_FIRST + place), *[""] * (len(name) - 1)]
    return "".join(signs)


def _letters_marked(text: str, count: int) -> str:
    def mark(letter: re.Match[str]) -> str:
        place = ascii_uppercase.index(letter[0].upper())
        return chr(_FIRST + place) if place < count or text.endswith(" or ", 0, letter.start()) else letter[0]

    return _TWICE.sub(r"\1", _LETTER.sub(mark, text) if count else text).lower()


def _without_losers(marked: str, question: str) -> str:
    """Without what is ruled out. "Venus is hotter than Mars" rules Mars out only if the hotter one is asked for."""

    def is_asked(stem: str) -> bool:
        return bool(re.search(rf"(?i)^(?!.*(?:\b(?:not|second|third)\b|n't)).*\b{stem}(?:er|est)\b", question, re.S))

    return _RULED_OUT.sub(" ", _COMPARED.sub(lambda match: " " if is_asked(match[1]) else match[0], marked))


def _mentioned(marked: str) -> set[int]:
    return {ord(sign) - _FIRST for sign in re.findall(_PICK, marked)}


def _picks(marked: str) -> set[int]:
    """What is stated to be the answer counts. Failing that, what the reply opens or ends with; else every mention."""
    stated: set[int] = set()
    end = 0
    for statement in _STATEMENT.finditer(marked):
        if found := _mentioned(statement["named"] or _REASON.split(statement["claim"])[0]):
            stated = found if _REPLACES.search(marked, end, statement.end()) else stated | found
            end = statement.end()
    if stated and (doubt := _SECOND_THOUGHTS.search(marked, end)):
        return stated | _mentioned(marked[doubt.end() :])
    if not stated and _OPENING.match(marked) and not _SECOND_THOUGHTS.search(marked):
        return _mentioned("".join(_LISTED.findall(_EXPLANATION.split(marked)[0].lstrip("#> \n"))))
    if not stated and len(alone := _ALONE.findall(marked)) == 1 and _ALONE.match(marked.rpartition("\n")[2]):
        return _mentioned(alone[0])
    return stated or _mentioned(marked)


def _picked(case: Case, output: Output, names: Sequence[str], wanted: set[int], letters: int = 0) -> list[int]:
    """The places in `names`, which are `_spelling`s. The first `letters` of them are also called A, B and so on.

    Some mentions may or may not be picks. If it matters whether they count, the check cannot tell.
    """
    text = _names_marked(output.text, names)
    every = _without_losers(_letters_marked(text, letters), case.question)
    nameless = _IN_NAME.sub(r"\1_", text) if letters else text
    sure = every if nameless == text else _without_losers(_letters_marked(nameless, letters), case.question)
    sure = _NONE_OF_THEM.sub(_NO_OPTION, _IN_PASSING.sub(" ", sure))
    picked = _picks(every)
    if sure != every and (other := _picks(sure)) != picked and wanted & (picked | other):
        raise Undecided(f"cannot tell what {quote(output.text)} picks; ask for the answer on a line of its own")
    return sorted(picked)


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
    return list(map(_spelling, Case(choices=choices).texts("choices")))


def _place(key: str, options: list[str]) -> int:
    letter = key.strip("(). ").upper()
    if len(letter) == 1 and letter in ascii_uppercase[: len(options)]:
        return ascii_uppercase.index(letter)
    if _spelling(key) in filter(None, options):
        return options.index(_spelling(key))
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
        # A single letter is always read as an option's letter.
        names = ["" if re.fullmatch("[a-z]", option) else option for option in options]
        picked = _picked(case, output, names, wanted, len(options))
        expected, given = (" or ".join(ascii_uppercase[place] for place in item) for item in (sorted(wanted), picked))
        message = f"expected {expected}, but the answer picks {given or 'no option'}: {quote(output.text)}"
        return Outcome.of(len(picked) == 1 and picked[0] in wanted, message)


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
        if len(expected := case.expected) > 1 or not all(map(_spelling, expected)):
            raise DefinitionError(f"expected: a case has one class, not {quote(expected)}", fix="Name one.")
        if expected and self.classes and _spelling(expected[0]) not in map(_spelling, self.classes):
            what = f"expected: {quote(expected[0])} is not one of the check's `classes`"
            raise DefinitionError(what, fix=suggest(expected[0], self.classes))
        return bool(expected)

    def _names(self, case: Case) -> dict[str, str]:
        """Each class as it is matched, and as it is shown."""
        return {_spelling(name): name.strip() for name in self.classes or sorted({*self._seen, *case.expected})}

    def unscored_details(self, case: Case) -> dict[str, Any]:
        return {"class_pair": [self._names(case)[_spelling(case.expected[0])], NO_CLASS]}

    def score(self, case: Case, output: Output) -> Outcome:
        names = self._names(case)
        expected, shown = names[_spelling(case.expected[0])], list(names.values())
        named = [shown[place] for place in _picked(case, output, list(names), {shown.index(expected)})]
        given = named[0] if len(named) == 1 else NO_CLASS
        message = f"expected {expected}, but the answer gives {' or '.join(named) or 'no class'}: {quote(output.text)}"
        return Outcome(*((1.0, "") if given == expected else (0.0, message)), {"class_pair": [expected, given]})
