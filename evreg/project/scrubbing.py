"""Replacing personal data and credentials with placeholders, the same one wherever a value recurs."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import permutations
from typing import Any

import regex

from evreg.checks.safety.pii import find_pii
from evreg.project import credentials
from evreg.project.words import texts

# These name the team's own people, on purpose.
STAFF = ("labeler", "reviewer", "owner", "author")
_PEOPLE = (
    "user|customer|client|patient|member|person|people|contact|sender|recipient|billing|shipping"
    "|buyer|caller|guest|passenger|applicant|employee|student|subscriber|requester|holder"
)
_PERSON = re.compile(rf".*({_PEOPLE})s?(profile|details|info|data)?|profile")
# Under a person, these still describe that person, unlike `plan` or `orders`.
_OF_THE_SAME = re.compile(r".*(profile|details|info|data|account|identity|personal|attributes|traits|properties)")
# No pattern is sure to find a name or an address, but a log often has it in a field of its own.
_PERSONAL_FIELDS = {
    "name": re.compile(rf"(({_PEOPLE})(full|display)?|.*(first|middle|last|full|given|family|maiden|nick|sur))names?"),
    "address": re.compile(
        rf"(?!.*(mail|web|server|contract)).*address(es)?(line)?|({_PEOPLE})?ip|(ship|bill|deliver)to"
        rf"|({_PEOPLE}|delivery|home)?(street(name|line)?|postcode|postalcode|zip(code)?)"
    ),
    "birth_date": re.compile(r".*(dob|dateofbirth|birthdate|birthday)"),
    "phone": re.compile(r".*(phone|mobile)(number)?s?"),
}
# The parts of a name, address or number that say nothing about whose it is.
_IMPERSONAL = re.compile(r".*(type|kind|label|status|country(code)?|state|region|title|prefix|salutation|locale)")
# Such a field names a person only if its value looks like a full name.
_PERHAPS_A_NAME = re.compile(rf"name|{_PEOPLE}")
_NOBODY = re.compile(rf"{_PEOPLE}|human|anonymous|unknown|none|admin|test|default", re.IGNORECASE)
# Names that are everyday words in lower case.
_ALSO_WORDS = re.compile(
    "will|may|can|mark|bill|pat|sue|rob|max|ray|art|don|grant|hope|joy|rose|chase|drew|frank|rich|lane|page|price|day"
    "|long|young|king|love|best|good|little|white|black|brown|green|gray|hill|wood|park|hall|case|the|van|von|de[lnr]"
)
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


def _in_any_case(name: str) -> Iterator[str]:
    """What is sure to be a name is one however it is typed."""
    yield re.sub("[_.]", " ", name)
    for word in re.findall(r"[^\s,]+", name):
        if not _NOBODY.fullmatch(word):
            yield from (word.title(), word.upper(), *(() if _ALSO_WORDS.fullmatch(word.lower()) else [word.lower()]))


def _spellings(kind: str, text: str) -> Iterator[tuple[str, str]]:
    yield kind, text
    if kind == "name":
        yield from ((kind, spelling) for spelling in _in_any_case(text))
    elif kind == "address":
        # People quote one line of an address.
        yield from ((kind, line) for line in re.split(r"[,\n]", text) if re.search(r"\d", line))


def _describes_person(fields: Mapping[str, Any], path: tuple[str, ...]) -> bool:
    """By where an object stands, by its role in a chat, or by the other fields that it has."""
    if fields.get("role") in ("system", "developer", "assistant", "tool", "function"):
        return False
    owner = next((name for name in reversed(path) if _PERSON.fullmatch(name) or not _OF_THE_SAME.fullmatch(name)), "")
    beside = bool(path) and any(re.fullmatch("e?mail|phone|dob", name.lower()) for name in fields)
    return beside or fields.get("role") in ("user", "human") or bool(_PERSON.fullmatch(owner))


def _kind_of(name: str, path: tuple[str, ...], is_person: bool) -> str | None:
    if is_person and name in ("name", "displayname", "preferredname", "legalname"):
        return "name"
    spelt = (name, "".join(path[-1:]) + name) if name in ("name", "number", "date") else (name,)
    return next((kind for kind, pattern in _PERSONAL_FIELDS.items() if any(map(pattern.fullmatch, spelt))), None)


def _in_object(fields: Mapping[str, Any], path: tuple[str, ...], within: str | None) -> Iterator[tuple[str, str]]:
    is_person, names = within is not None or _describes_person(fields, path), []
    near_person = path in ((), ("metadata",)) or any(map(_PERSON.fullmatch, path))
    for key, item in fields.items():
        name = re.sub("[^a-z]", "", key.lower())
        kind = None if within and _IMPERSONAL.fullmatch(name) else _kind_of(name, path, is_person) or within
        yield from personal_values(item, (*path, name), kind)
        yield from (("credential", found) for found in credentials.in_field(key, item))
        if isinstance(item, str) and kind == "name":
            names.append(item)
        elif isinstance(item, str) and near_person and _PERHAPS_A_NAME.fullmatch(name) and _FULL_NAME.fullmatch(item):
            yield "name", item
    # Together, even Will and May are a name in lower case.
    yield from (("name", " ".join(pair)) for pair in permutations(names[:4], 2))


def personal_values(value: Any, path: tuple[str, ...] = (), kind: str | None = None) -> Iterator[tuple[str, str]]:
    """(kind, text) for the fields of a record whose names say that they describe a person, and all that they hold."""
    if isinstance(value, str) and value.startswith(('{"', "[{")):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, dict):
        yield from _in_object(value, path, kind)
    elif isinstance(value, list):
        yield from (found for item in value for found in personal_values(item, path, kind))
        yield from (("credential", found) for found in credentials.in_replies(value))
    elif kind and (isinstance(value, str) or type(value) is int):
        yield from _spellings(kind, str(value))


def found_values(value: Any) -> Iterator[tuple[str, str]]:
    """(kind, text) for what patterns find anywhere in a value."""
    for text in texts(value):
        yield from ((found.kind, text[found.start : found.end]) for found in find_pii(text))
        yield from ((kind, match[0]) for kind, pattern in _LIKELY.items() for match in pattern.finditer(text))
        yield from (("credential", found) for found in credentials.in_text(text))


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
            fields = {
                self._text(name): item if (name, item) in _ROLES else self._value(item) for name, item in value.items()
            }
            if ("role", value.get("role")) in _ROLES and isinstance(speaker := fields.get("name"), str):
                fields["name"] = re.sub("[<>]", "", speaker)  # chat servers refuse these signs in a name
            return fields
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
