"""Replacing personal data with placeholders, the same one wherever a value recurs."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from evreg.checks.pii import find_pii
from evreg.curation.words import texts

_PEOPLE = "user|customer|client|patient|member|person|contact|sender|recipient|billing|shipping"
# No pattern finds a name or an address, but a log often has it in a field of its own.
_PERSONAL_FIELDS = {
    "name": re.compile(rf"(({_PEOPLE})(full|display)?|.*(first|last|full|given|family|sur))name"),
    "address": re.compile(rf"({_PEOPLE}|postal|home|street|ip)?address|({_PEOPLE})?ip"),
    "birth_date": re.compile(r".*(dob|dateofbirth|birthdate|birthday)"),
    "phone": re.compile(r".*(phone|mobile)(number)?"),
}
_SHORTEST = 3


def personal_values(value: Any, parent: str = "") -> Iterator[tuple[str, str]]:
    """(kind, text) for the fields of a record whose names say that they describe a person."""
    for key, item in value.items() if isinstance(value, dict) else ():
        name = re.sub("[^a-z]", "", key.lower())
        for kind, pattern in _PERSONAL_FIELDS.items():
            if isinstance(item, str) and (pattern.fullmatch(name) or pattern.fullmatch(parent + name)):
                yield kind, item
                yield from ((kind, part) for part in item.split() if kind == "name" and part[0].isupper())
        yield from personal_values(item, name)


def _literal(text: str, flags: int) -> re.Pattern[str]:
    body = r"\s+".join(map(re.escape, text.split()))
    # Word boundaries only beside Latin letters and digits: other scripts run names into their neighbours.
    before, after = (bool(re.match(r"[0-9A-Za-z\u00c0-\u024f]", edge)) for edge in (text[0], text[-1]))
    letter = r"[0-9A-Za-z\u00c0-\u024f]"
    return re.compile(f"(?<!{letter})" * before + body + f"(?!{letter})" * after, flags)


class Scrubber:
    """`known` holds (kind, text) to replace beyond what patterns find."""

    def __init__(self, known: Iterable[tuple[str, str]] = ()) -> None:
        self._numbers: dict[str, dict[str, int]] = {}
        self._known: dict[re.Pattern[str], str] = {}
        for kind, text in known:
            self._learn(kind, text.strip())

    def _learn(self, kind: str, text: str) -> None:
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
        pieces, done = [], 0
        for start, end, kind in sorted(spans, key=lambda span: (span[0], -span[1])):
            if start >= done:
                pieces += [text[done:start], self._placeholder(kind, text[start:end])]
            done = max(done, end)
        return "".join([*pieces, text[done:]])

    def _value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._text(name): self._value(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self._value, value))
        if type(value) is int:
            return value if (replaced := self._text(str(value))) == str(value) else replaced
        return self._text(value) if isinstance(value, str) else value

    def scrub(self, row: Mapping[str, Any]) -> dict[str, Any]:
        # Some values are recognised only by the words before them, which another mention may lack.
        for text in texts(dict(row)):
            for found in find_pii(text):
                self._learn(found.kind, text[found.start : found.end])
        return {name: self._value(value) for name, value in row.items()}

    @property
    def replaced(self) -> dict[str, int]:
        return {kind: len(numbers) for kind, numbers in self._numbers.items()}
