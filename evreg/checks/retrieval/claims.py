"""An answer as claims, each with the citation markers that it carries. A claim is a sentence that states something."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from evreg.checks.matching import OTHER_SENTENCE_ENDS, UNSPACED, plain_signs
from evreg.checks.retrieval.markers import Marker, bracketed
from evreg.checks.user_patterns import captured, find_all

_MARK = "\ue000"  # stands in for a marker while sentences are found
_SENTENCE_END = re.compile(
    rf"(?:(?<![.!?])[.!?]++[\"')]*+(?=[\s{_MARK}{UNSPACED}]|$)|[{OTHER_SENTENCE_ENDS}])(?:[ ,]*+{_MARK})*+\.?|\n"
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


@dataclass(frozen=True, slots=True)
class Claim:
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
    if (
        bare.startswith("#")
        or bare.endswith(("?", "\uff1f", "؟"))
        or (bare.endswith(":") and not re.search(r"\d", bare))
    ):
        return False
    return bool(re.search(r"[^\W_]", bare)) and not _NO_CLAIM.fullmatch(bare.rstrip(".!"))


def read_claims(text: str, known: Collection[str] = (), marker: str | None = None) -> tuple[list[Claim], list[str]]:
    """The claims, and every id cited anywhere. `marker` is a pattern to use in place of square brackets."""
    text = text.replace(_MARK, " ")
    if marker:
        markers = [Marker(*match.span(), (captured(match).strip(),)) for match in find_all(marker, text) if match[0]]
    else:
        text, ids = plain_signs(text), {plain_signs(name): name for name in known}
        markers = [replace(m, names=tuple(ids.get(name, name) for name in m.names)) for m in bracketed(text, ids)]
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
