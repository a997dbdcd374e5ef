"""The number that an answer gives, read whole."""

import re
from fractions import Fraction
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field

from evreg.checks.answers import RULING_OUT, final_answers
from evreg.checks.base import Case, InstantCheck, Output, Undecided, quote
from evreg.checks.matching import UNIT, normalise
from evreg.errors import DefinitionError
from evreg.models.base import as_text
from evreg.models.outcomes import PASSED, Outcome

_LONGEST = 200
_SCALES = {"hundred": 2, "thousand": 3, "k": 3, "million": 6, "billion": 9, "bn": 9, "trillion": 12}
_SCALES |= {"lakh": 5, "crore": 7, "millions": 6, "millionen": 6, "millones": 6, "milliarden": 9, "milliards": 9}
_SCALES |= {"百": 2, "千": 3, "万": 4, "萬": 4, "亿": 8, "億": 8}
_LATEX = (
    (r"\{([,.])\}|\\!|\\([$%])", r"\1\2"),
    (r"(?<=\d)(?=\\(?:text|math)\w* ?\{[a-z]|\\[a-z]*frac)", " "),
    (r"\\(?:text|math)\w* ?\{([^{}]*)\}", r"\1"),
    (r"(?:\\[,;: ]|\\q?quad|\\displaystyle|~(?!\d)| )+", " "),
    (r"(?<=\{) | (?=\})", ""),
    (r"\{([^{} ]+) ?\\over ?([^{}]+)\}", r"\\frac{\1}{\2}"),
    (r"\\[a-z]+frac", r"\\frac"),
    (r"\^\{([-+]?\d+)\}", r"^\1"),
    (r"\\(?:times|cdot)", "x"),
    (r"\\frac ?\{-([\d.,]+)\}", r"-\\frac{\1}"),
    (r"\\frac ?(?:\{([\d.,]+)\}|(\d)) ?(?:\{([\d.,]+)\}|(\d))", r"\1\2/\3\4"),
)
# Each with the signs without which it cannot match. A small m is metres, unless the number is money.
_SHORTHAND = [
    ("M", re.compile(r"M(?<=\dM)\b"), " million"),
    ("B", re.compile(r"B(?<=\dB)\b"), " billion"),
    ("$€£", re.compile(r"([$€£][\d.,]++)m\b"), r"\1 million"),
    (("^", "**"), re.compile(r"(?<=\d) ?(?:\^|\*\*) ?(?=[-+{\d])"), "^"),
]
_DIGITS = r"(?:\d{1,3}(?: \d{3}(?!\d))++|\d++|(?<![\w.])\.\d++)(?:[.,'_]\d++)*+"
_NUMBER = re.compile(
    # A dash right after a word or bracket is a hyphen or a subtraction, except in scripts without spaces.
    r"(?=[-.\dmn负負])(?P<sign>(?<![\da-z_\xc0-\u06ff)\]-])-[$€£¥₹]?|\bnegative |(?<![\d)] )\bminus |[负負])?"
    rf"(?:(?P<whole>\d++) (?=\d++/\d))?(?P<digits>{_DIGITS})(?: ?/ ?(?P<under>{_DIGITS}))?"
    r"(?:(?:e| ?[x\xd7*·] ?10\^)(?P<exponent>[-+]?\d{1,3}(?!\w))|\^(?P<power>[-+]?\d{1,3}(?!\w)))?"
    rf"(?: ?(?P<scale>{'|'.join(_SCALES)})(?![a-z])(?<! k))?"
    r"(?P<more>(?:[-:/^]\d[\d.,]*+)++| ?(?:\\pi|π|\\sqrt|√)|\}\{|i\b|[xyz]\b(?! [a-z])|[a-fnt]\$)?"
)
# What stands before the power in m^2, the digit in CO2, or a citation's number.
_NO_AMOUNT = re.compile(r"(?:[a-z)][\^_]|(?<!usd)(?<!eur)(?<!gbp)(?<!\brs)(?<=[a-z])(?<!\dx)|\[)$")
_RULED_OUT = re.compile(rf"{RULING_OUT}(?: \$?| (?:possible to )?(?:determine|calculate)d?\b[^.,;:=]*)$")
# What makes a number part of a larger expression, or a mere bound.
_FRAGMENT = re.compile(
    r"(?:\\sqrt\{?|(?:sqrt|log|ln|sin|cos|tan)\(|√\(?|[}\]]\{-?|±|[a-zπ)}]/|[百千万萬亿億]"
    r"|(?:\d|(?<![a-z<])[a-z]|[)}]) ?(?:[+*\xd7<>]|[<>!]=) ?\$?|\bthan \$?)$"
)
# A box holds a number only if nothing but a name and a unit stand around it.
_NAME = re.compile(r"(?:[^,]*(?:[=≈:]|\\approx))?(?:[^\W\d]{2,}+|\([a-e]\)|[ +$€£¥₹{])*+")
_UNITS = re.compile(
    rf"(?:(?:{UNIT.pattern}|m\b|[ /-](?![xyz]\b)[^\W\d]++|[\u3040-\ud7af]++)(?:\^-?\d)?"
    r"|(?:\^\{?\\circ|°)[cf]?|[ %$€£.}])*+"
)
# What offers it as one of two: "3 or 4", "between 3 and 4", "3 to 4" and "3 - 4", but not "from 3 to 4".
_OR = re.compile(
    r"(?:\b(\d[\d.,/]*+) or(?: maybe)?|between \S+ and|(?<!from )(?<!from \$)(?<![\d.,])\d[\d.,]*+ ?(?:to|[-~])) ?\$?$"
)
_OR_ENDINGS = (" or ", " maybe ", " and ", " to ", " - ", "~", "~ ", " $")
# Each form gives the digits before the decimal mark, and those after it. The first that fits is meant.
_FORMS = (
    re.compile(r"(\d*|(?!0)\d{1,3}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3}|\d{1,3}(?:[ '_]\d{3})+)(?:\.(\d+))?"),
    re.compile(r"(\d+|[1-9]\d{0,2}(?:[. ']\d{3})+)(?:,(\d+))?"),
)


class Written(NamedTuple):
    text: str
    value: Fraction | None  # None if it is no single number, as a range, a date or a root is not


def _decimal(written: str) -> Fraction:
    if not (match := next(filter(None, (form.fullmatch(written) for form in _FORMS)), None)):
        raise ValueError(written)
    decimals = match[2] or ""
    return Fraction(int(re.sub(r"\D", "", match[1]) + decimals), 10 ** len(decimals))


def _value(match: re.Match[str]) -> Fraction | None:
    if match["more"] or len(match[0]) > _LONGEST:
        return None
    if match[0].isdecimal():
        return Fraction(int(match[0]))
    try:
        value = _decimal(match["digits"]) / _decimal(match["under"] or "1") + int(match["whole"] or 0)
        value **= int(match["power"] or 1)
    except (ValueError, ZeroDivisionError):
        return None
    value *= Fraction(10) ** (int(match["exponent"] or 0) + _SCALES.get(match["scale"], 0))
    return -value if match["sign"] else value


def _plain(text: str) -> str:
    text = normalise(text, ignore_case=False)
    for signs, pattern, plain in _SHORTHAND:
        text = pattern.sub(plain, text) if any(map(text.__contains__, signs)) else text
    text = text.casefold()
    if "\\" in text or "{" in text:
        for latex, plain in _LATEX:
            text = re.sub(latex, plain, text)
    return text


@lru_cache(maxsize=4096)
def number_in(text: str) -> Fraction | None:
    """The value of a text that is one number and nothing else."""
    if text.isdecimal() and len(text) < _LONGEST:
        return Fraction(int(text))
    match = _NUMBER.fullmatch(_plain(text).strip().lstrip("+$€£¥₹").rstrip("%$€£ "))
    return _value(match) if match else None


def _last_number(text: str) -> Written | None:
    cited = None
    for line in reversed(text.split("\n")):
        for match in reversed(list(_NUMBER.finditer(line))):
            before, start = line[max(0, match.start() - 8) : match.start()], max(0, match.start() - 100)
            other = before.endswith(_OR_ENDINGS) and _OR.search(line, start, match.start())
            if other and not (other[1] and number_in(other[1]) == _value(match)):
                return Written(other[0] + match[0], None)
            if not (_NO_AMOUNT.search(before) or _RULED_OUT.search(line, start, match.start())):
                return Written(match[0], None if _FRAGMENT.search(before) else _value(match))
            if before.endswith("["):
                cited = cited or Written(match[0], _value(match))
    return cited


def _boxed_number(text: str) -> Written:
    number, found = _NUMBER.search(text, text.rfind("=") + 1), _last_number(text)
    is_alone = number and _NAME.fullmatch(text, 0, number.start()) and _UNITS.fullmatch(text, number.end())
    return Written(text, found.value if found and is_alone else None)


def given_number(reply: str) -> Written | None:
    """The last number of the final answer. If that may be either of two, neither is its value."""
    texts, is_boxed = final_answers(reply)
    found = [number for text in texts if (number := (_boxed_number if is_boxed else _last_number)(_plain(text)))]
    if len(found) > 1 and found[0].value != found[1].value:
        return Written(f"{found[0].text} or {found[1].text}", None)
    return found[0] if found else None


class Number(InstantCheck):
    """A list holds alternatives."""

    value: Annotated[Any, BeforeValidator(as_text)] = None
    tolerance: float = Field(default=0, ge=0)
    relative_tolerance: float = Field(default=0, ge=0)

    def _keys(self, case: Case) -> list[str]:
        return case.expected if self.value is None else Case(value=self.value).texts("value")

    def _wanted(self, key: str) -> Fraction:
        if (value := number_in(key)) is not None:
            return value
        raise DefinitionError(
            f"the check '{self.metric}' needs a number, not {quote(key)}",
            fix="Write it like 1234.5, 1,234.5 or 3/4, or limit the check with `where`.",
        )

    def _is_close(self, given: Fraction | None, wanted: Fraction) -> bool:
        if given is None or given == wanted or not (self.tolerance or self.relative_tolerance):
            return given == wanted
        allowed = max(Fraction(str(self.tolerance)), Fraction(str(self.relative_tolerance)) * abs(wanted))
        return abs(given - wanted) <= allowed

    def applies(self, case: Case) -> bool:
        return bool([self._wanted(key) for key in self._keys(case) if key or self.value is not None])

    def score(self, case: Case, output: Output) -> Outcome:
        keys = list(filter(None, self._keys(case)))
        wanted, expected = list(map(self._wanted, keys)), " or ".join(keys)
        if not (found := given_number(output.text)):
            return Outcome(0.0, f"expected {expected}, but the answer has no number")
        if any(self._is_close(found.value, value) for value in wanted):
            return PASSED
        if found.value is None and not set(keys).isdisjoint(re.findall(r"\d+(?:\.\d+)?", found.text)):
            raise Undecided(f"expected {expected}, and cannot tell which number {quote(found.text)} stands for")
        return Outcome(0.0, f"expected {expected}, got {found.text[:80]}")
