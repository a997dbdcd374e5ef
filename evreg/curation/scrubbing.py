"""Replacing personal data with placeholders, the same one wherever a value recurs."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import regex

from evreg.checks.pii import find_pii
from evreg.curation.words import texts

# These name the team's own people, on purpose.
STAFF = ("labeler", "reviewer", "owner", "author")
_PEOPLE = "user|customer|client|patient|member|person|contact|sender|recipient|billing|shipping"
# No pattern is sure to find a name or an address, but a log often has it in a field of its own.
_PERSONAL_FIELDS = {
    "name": re.compile(rf"(({_PEOPLE})(full|display)?|.*(first|last|full|given|family|sur))name"),
    "address": re.compile(rf"({_PEOPLE}|postal|home|street|ip)?address|({_PEOPLE})?ip"),
    "birth_date": re.compile(r".*(dob|dateofbirth|birthdate|birthday)"),
    "phone": re.compile(r".*(phone|mobile)(number)?"),
}
# Such a field names a person only if its value looks like a full name.
_PERHAPS_A_NAME = re.compile(rf"name|{_PEOPLE}")
_CAPITALISED = r"\p{Lu}[\p{L}'\u2019-]+"
_FULL_NAME = regex.compile(rf"{_CAPITALISED}( {_CAPITALISED}){{1,3}}")
_STREETS = "Street|St|Road|Rd|Avenue|Ave|Lane|Drive|Boulevard|Blvd"
_OCTET = r"(?:25[0-5]|2[0-4]\d|1?\d?\d)"
# Too unsure for a check that gates, but here a person reads the result.
_LIKELY = {
    "name": regex.compile(rf"\b(?i:my name is|my name['\u2019]s) \K{_CAPITALISED}(?: {_CAPITALISED}){{0,2}}"),
    "address": regex.compile(
        rf"\b\d{{1,5}}[A-Za-z]? (?:{_CAPITALISED} ){{1,3}}(?:{_STREETS})\b"
        rf"|(?<![\w.]|(?i:version ))(?!127\.|0\.)(?:{_OCTET}\.){{3}}{_OCTET}(?!\w|\.\d)"
    ),
}
_SHORTEST = 3
_ROLES = [("role", role) for role in ("system", "developer", "user", "assistant", "tool")]


def _with_parts(kind: str, text: str) -> Iterator[tuple[str, str]]:
    """A person is also called by one of their names, which their email address may spell."""
    yield kind, text
    if kind == "name":
        yield from ((kind, part) for part in text.split() if part[0].isupper())
    elif kind == "email" and len(parts := re.split("[._]", text.partition("@")[0])) == 2:
        yield "name", " ".join(parts)


def personal_values(value: Any, parent: str = "") -> Iterator[tuple[str, str]]:
    """(kind, text) for the fields of a record whose names say that they describe a person."""
    for item in value if isinstance(value, list) else ():
        yield from personal_values(item, parent)
    for key, item in value.items() if isinstance(value, dict) else ():
        name = re.sub("[^a-z]", "", key.lower())
        if isinstance(item, str):
            for kind, pattern in _PERSONAL_FIELDS.items():
                if pattern.fullmatch(name) or pattern.fullmatch(parent + name):
                    yield kind, item
            if _PERHAPS_A_NAME.fullmatch(name) and _FULL_NAME.fullmatch(item) and parent in ("", "metadata"):
                yield "name", item
        yield from personal_values(item, name)


def found_values(value: Any) -> Iterator[tuple[str, str]]:
    """(kind, text) for what patterns find anywhere in a value."""
    for text in texts(value):
        yield from ((found.kind, text[found.start : found.end]) for found in find_pii(text))
        yield from ((kind, match[0]) for kind, pattern in _LIKELY.items() for match in pattern.finditer(text))


def placeholders(value: Any) -> set[str]:
    return {found for text in texts(value) for found in re.findall(r"<[A-Z_]+_\d+>", text)}


def _literal(text: str, flags: int) -> re.Pattern[str]:
    body = r"\s+".join(map(re.escape, text.split()))
    # Word boundaries only beside Latin letters and digits: other scripts run names into their neighbours.
    before, after = (bool(re.match(r"[0-9A-Za-z\u00c0-\u024f]", edge)) for edge in (text[0], text[-1]))
    letter = r"[0-9A-Za-z\u00c0-\u024f]"
    return re.compile(f"(?<!{letter})" * before + body + f"(?!{letter})" * after, flags)


class Scrubber:
    """`known` holds (kind, text) to replace beyond what patterns find, and `kept` what must stay as it is."""

    def __init__(self, known: Iterable[tuple[str, str]] = (), kept: Collection[str] = ()) -> None:
        self._kept = [_literal(text.strip(), re.IGNORECASE) for text in kept if text.strip()]
        self._numbers: dict[str, dict[str, int]] = {}
        self._known: dict[re.Pattern[str], str] = {}
        self._learn(known)

    def _learn(self, values: Iterable[tuple[str, str]]) -> None:
        wanted = ((kind, text.strip()) for kind, text in values if not any(kept.fullmatch(text) for kept in self._kept))
        for kind, text in (part for value in wanted for part in _with_parts(*value)):
            if len(text) >= _SHORTEST or (text and (kind == "redacted" or not text.isascii())):
                # One word of a name, such as Will or May, is often an ordinary word in lower case.
                exact = kind == "name" and len(text.split()) == 1
                self._known.setdefault(_literal(text, 0 if exact else re.IGNORECASE), kind)

    def _placeholder(self, kind: str, text: str) -> str:
        numbers = self._numbers.setdefault(kind, {})
        number = numbers.setdefault(re.sub(r"[\s()-]", "", text.casefold()), len(numbers) + 1)
        return f"<{kind.upper()}_{number}>"

    def _text(self, text: str) -> str:
        spans: list[tuple[int, int, str]] = [(found.start, found.end, found.kind) for found in find_pii(text)]
        spans += ((*match.span(), kind) for pattern, kind in self._known.items() for match in pattern.finditer(text))
        kept = [match.span() for pattern in self._kept for match in pattern.finditer(text)]
        pieces, done = [], 0
        for start, end, kind in sorted(spans, key=lambda span: (span[0], -span[1])):
            if any(first <= start and end <= last for first, last in kept):
                continue
            if start >= done:
                pieces += [text[done:start], self._placeholder(kind, text[start:end])]
            done = max(done, end)
        return "".join([*pieces, text[done:]])

    def _value(self, value: Any) -> Any:
        if isinstance(value, dict):
            # A user may well be named "user" or "assistant".
            return {
                self._text(name): item if (name, item) in _ROLES else self._value(item) for name, item in value.items()
            }
        if isinstance(value, list | tuple):
            return list(map(self._value, value))
        if type(value) is int:
            return value if (replaced := self._text(str(value))) == str(value) else replaced
        return self._text(value) if isinstance(value, str) else value

    def scrub(self, row: Mapping[str, Any]) -> dict[str, Any]:
        # Some values are recognised only by the words before them, which another mention may lack.
        self._learn(found_values([value for name, value in row.items() if name not in STAFF]))
        return {name: value if name in STAFF else self._value(value) for name, value in row.items()}

    @property
    def replaced(self) -> dict[str, int]:
        return {kind: len(numbers) for kind, numbers in self._numbers.items()}
