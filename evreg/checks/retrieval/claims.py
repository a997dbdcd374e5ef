"""An answer as claims, each with the citation markers that it carries. A claim is a sentence that states something."""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import NamedTuple

from evreg.checks.matching import OTHER_SENTENCE_ENDS, UNSPACED, plain_signs
from evreg.checks.user_patterns import captured, find_all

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

_MARK = "\ue000"  # stands in for a marker while sentences are found
_SENTENCE_END = re.compile(
    rf"(?:(?<![.!?])[.!?]++[\"')]*+(?=[\s{_MARK}{UNSPACED}]|$)|[{OTHER_SENTENCE_ENDS}]|\uff0e(?!\d))"
    rf"(?:[ ,]*+{_MARK})*+\.?|\n"
)
_ABBREVIATION = re.compile(r"(?<![\w'])(?:[A-Z]|e\.g|i\.e|U\.S|U\.K|Mrs?|Ms|Dr|Prof|St|vs|approx|cf|Fig)$")
_MAY_CONTINUE = re.compile(
    r"(?<![\w'])(?:[ap]\.m|etc|Inc|Ltd|Co|No|Art|incl|excl|max|min|Jan|Feb|Aug|Sept?|Oct|Nov|Dec)$"
)
_BULLET = re.compile(r"^[ \t]*(?:[-*•>]|\d{1,3}[.)])[ \t]+", re.MULTILINE)
_NO_CLAIM = re.compile(
    r"(?:hi|hello|sure|certainly|of course|(?:great|good) question|thanks|thank you|you're welcome|sorry|i'm sorry"
    r"|(?:i )?hope (?:this|that) helps|(?:i'm )?(?:happy|glad) to help|sources?|references?)"
    r"(?: there| for (?:asking|your question|reaching out|contacting us))?"
    r"|(?:please )?(?:let (?:me|us) know|feel free to)\b\D*"
    r"|(?:(?:i'm |i am )?sorry,? (?:but )?|unfortunately,? )?"
    r"i(?: don't| do not| can't| cannot| couldn't| could not| won't|'m not| am not|'m unable| am unable)\b"
    r"(?:(?!\b(?:but|because|since|however|though|although)\b)[^\d;:,])*"
)


class Marker(NamedTuple):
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


class Claim(NamedTuple):
    text: str
    cites: tuple[str, ...] = ()


def _sentences(text: str) -> Iterator[str]:
    start = 0
    for end in _SENTENCE_END.finditer(text):
        if end[0] == ".":
            before, after = text[max(start, end.start() - 8) : end.start()], text[end.end() : end.end() + 2].strip()
            goes_on = after.islower() or after.isdecimal()
            if _ABBREVIATION.search(before) or (goes_on and _MAY_CONTINUE.search(before)):
                continue
        # A line that was only wrapped goes on in lower case.
        if end[0] == "\n" and text[end.end() : end.end() + 1].islower():
            continue
        yield text[start : end.end()]
        start = end.end()
    yield text[start:]


def _states_something(sentence: str) -> bool:
    bare = sentence.strip().casefold()
    is_heading = bare.startswith("#") or (bare.endswith(":") and not re.search(r"\d", bare))
    if is_heading or bare.endswith(("?", "\uff1f", "؟")):
        return False
    return bool(re.search(r"[^\W_]", bare)) and not _NO_CLAIM.fullmatch(bare.rstrip(".!"))


@lru_cache(maxsize=8)  # several checks read each answer
def read_claims(text: str, known: tuple[str, ...] = (), marker: str | None = None) -> tuple[list[Claim], list[str]]:
    """The claims, and every id cited anywhere. `marker` is a pattern to use in place of square brackets."""
    text = text.replace(_MARK, " ")
    if marker:
        markers = [Marker(*match.span(), (captured(match).strip(),)) for match in find_all(marker, text) if match[0]]
    else:
        text, ids = plain_signs(text), {plain_signs(name): name for name in known}
        markers = [m._replace(names=tuple(ids.get(name, name) for name in m.names)) for m in bracketed(text, ids)]
    ends = [0, *(found.end for found in markers)]
    marked = "".join(text[end : found.start] + found.words + _MARK for end, found in zip(ends, markers, strict=False))
    marked = _BULLET.sub("\n ", plain_signs(marked + text[ends[-1] :]))
    pending = iter(markers)
    claims: list[Claim] = []
    for sentence in _sentences(marked):
        cites = tuple(name for _ in range(sentence.count(_MARK)) for name in next(pending).names)
        words = re.sub(r" (?=[.,;:!?](?: |$))|\(\s*\)", "", " ".join(sentence.replace(_MARK, " ").split())).strip()
        if _states_something(words):
            claims.append(Claim(words, cites))
        elif cites and claims and not re.search(r"\w", re.sub(r"(?i)sources?|references?", "", words)):
            claims[-1] = Claim(claims[-1].text, claims[-1].cites + cites)
    return claims, [name for found in markers for name in found.names]
