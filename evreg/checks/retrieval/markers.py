"""Telling citation markers in square brackets from other brackets and links."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]{1,200}`", re.DOTALL)
_BRACKET = re.compile(r"[\[【]([^\[\]【】\n]{1,300})[\]】](?:\(([^()\s]{1,2000})\))?")
_LABEL = re.compile(r"^(?:\^|(?:sources?|docs?|refs?|cite|id): ?|(?:source|passage|document|doc)s? (?=\d))", re.I)
_NOT_IDS = {"sic", "x", "...", "…", "redacted"}
_RANGE = re.compile(r"(\d{1,9}) ?- ?(\d{1,9})")
_LOCATOR = re.compile(r"(?:pp?\.?|pages?|sec\.?|section|para\.?|paragraph|lines?|ch\.?|chapter|§) ?\d.*", re.I)
_WEB = re.compile(r"[/#]|www\.|(?:mailto|tel|sms):|[\w+.-]+://|[\w.-]+\.(?:com|org|net|io|gov|edu)\b", re.I)
_KIND_OF_SOURCE = re.compile(
    r"\b(?:polic(?:y|ies)|guide(?:lines)?|manual|handbook|faqs?|terms|docs?|document(?:ation)?|article|report|et al)\b",
    re.I,
)
_PLACEHOLDER = re.compile(r"^(?:your|insert|enter)\b|\b(?:name|number|date|address|here|added|mine)$", re.I)
_CLAUSE_END = re.compile(r" ?(?:[.,;!?\n\[]|$)")


@dataclass(frozen=True, slots=True)
class Marker:
    start: int
    end: int
    names: tuple[str, ...]
    words: str = ""  # a link's label, which is part of the sentence


def _names(label: str, known: Collection[str]) -> Iterator[str]:
    for place, part in enumerate([label] if label in known else re.split("[,;]", label)):
        name = part.strip() if part.strip() in known else _LABEL.sub("", part.strip())
        span = None if name in known else _RANGE.fullmatch(name)
        if span and 0 < int(span[1]) < int(span[2]) < 100:
            yield from map(str, range(int(span[1]), int(span[2]) + 1))
        # Other ranges are years or amounts, and a page number belongs to the name before it.
        elif name in known or (name and not span and not (place and _LOCATOR.fullmatch(name))):
            yield name


def _is_title(label: str, match: re.Match[str]) -> bool:
    """Several words cite if they name a kind of source, or are capitalised and follow a statement."""
    if _PLACEHOLDER.search(label):
        return False
    if _LABEL.match(label) or _KIND_OF_SOURCE.search(label):
        return True
    follows = match.string[max(0, match.start() - 2) : match.start()].strip(" ")[-1:] not in ("", "\n")
    capitalised = label[0].isupper() and not any(word[0].islower() for word in label.split() if len(word) > 3)
    return follows and capitalised and bool(_CLAUSE_END.match(match.string, match.end()))


def bracketed(text: str, known: Collection[str]) -> Iterator[Marker]:
    prose = _CODE.sub(lambda code: " " * len(code[0]), text)
    for match in _BRACKET.finditer(prose):
        label, target = match[1].strip(), match[2]
        names = tuple(_names(label, known))
        words = "" if label.isdecimal() else label
        if target in known:
            yield Marker(*match.span(), (target,), words)
        elif names and all(name in known or name.isdecimal() for name in names):
            yield Marker(*match.span(), names)
        elif target:
            if not _WEB.match(target) and prose[match.start() - 1 : match.start()] != "!":
                yield Marker(*match.span(), (target.partition("#")[0].removeprefix("./"),), words)
        elif names and (
            any(name in known for name in names)
            or all(len(name.split()) == 1 and name.lower() not in _NOT_IDS for name in names)
            or _is_title(label, match)
        ):
            yield Marker(*match.span(), names)
