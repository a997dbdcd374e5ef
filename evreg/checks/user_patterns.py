"""Users' regular expressions and wildcards."""

import re
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated, Any

from pydantic import AfterValidator

from evreg.checks.base import Unreadable
from evreg.models.base import Text

REGEX_SECONDS = 1.0
_TOO_SLOW = f"the pattern took more than {REGEX_SECONDS:g} s; simplify it"


@lru_cache(maxsize=1024)
def _compiled(pattern: str, ignore_case: bool = False) -> Any:
    import regex

    try:
        return regex.compile(pattern, regex.IGNORECASE if ignore_case else 0)
    except regex.error as error:
        raise ValueError(f"not a valid regular expression: {error}") from error


Pattern = Annotated[Text, AfterValidator(lambda pattern: _compiled(pattern) and pattern)]


def search(pattern: str, text: str, ignore_case: bool = False) -> re.Match[str] | None:
    try:
        match: re.Match[str] | None = _compiled(pattern, ignore_case).search(text, timeout=REGEX_SECONDS)
    except TimeoutError:
        raise Unreadable(_TOO_SLOW) from None
    return match


def find_all(pattern: str, text: str) -> list[re.Match[str]]:
    try:
        return list(_compiled(pattern).finditer(text, timeout=REGEX_SECONDS))
    except TimeoutError:
        raise Unreadable(_TOO_SLOW) from None


def captured(match: re.Match[str]) -> str:
    """The first group that took part, or else the whole match."""
    return next(filter(None, match.groups()), match[0])


def fits(name: str, wildcard: str) -> bool:
    """Only `*` is special, since ids and tool names may hold any other sign."""
    return fnmatchcase(name, re.sub(r"[?[]", r"[\g<0>]", wildcard)) if "*" in wildcard else name == wildcard


def _telling(pattern: str) -> str:
    """What matches the empty text matches at one end of any other, unless it is tied to both or looks around."""
    is_tied = re.search(r"\^|\\A", pattern) and re.search(r"\$|\\[Zz]", pattern)
    if not (is_tied or re.search(r"\\[bB]|\(\?<?[=!]", pattern)) and search(pattern, ""):
        raise ValueError("this pattern matches every text, even an empty one; anchor it with ^ and $")
    return pattern


def _not_blank(phrase: str) -> str:
    if not phrase.strip():
        raise ValueError("a blank phrase is in every text")
    return phrase


# With one that is in every text, a check could never fail, or never pass.
TellingPattern = Annotated[Pattern, AfterValidator(_telling)]
Phrase = Annotated[Text, AfterValidator(_not_blank)]
