"""Looking for many held-out texts in other texts, in one pass over each."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from evreg.project.words import words

_ANCHOR, _WINDOW, _STRIDE = 3, 8, 4
# Anything shorter turns up by chance.
_ENOUGH_WORDS, _ENOUGH_LETTERS = 5, 16
_QUOTED_SHARE = 2 / 3
# A passage that so many cases have is their template, and no secret of any one.
_TEMPLATE_FROM = 3
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|[nrt])")

Words = tuple[str, ...]


def _unescaped(text: str) -> str:
    """Prompts often stand in JSON or in string literals."""
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)) if match[1] else " ", text)


def _read(text: str) -> Words:
    return tuple(words(_unescaped(text)))


def _is_distinctive(text: Words) -> bool:
    return len(text) >= _ENOUGH_WORDS or (len(text) >= _ANCHOR and sum(map(len, text)) >= _ENOUGH_LETTERS)


def _passages(text: Words) -> Iterator[Words]:
    last = max(0, len(text) - _WINDOW)
    return (text[start : start + _WINDOW] for start in (*range(0, last, _STRIDE), last))


class LeakIndex:
    """Letter case, punctuation and line breaks are ignored, and two thirds of a long text count as the text."""

    def __init__(self, secrets: Sequence[str], others: Iterable[str]) -> None:
        """`others` are the ordinary cases' texts, which help to tell a template."""
        self._sizes: dict[int, set[int]] = {}  # by the hash of a passage's first words
        self._owners: dict[int, list[int]] = {}  # by the hash of a passage
        read = {place: text for place, text in enumerate(map(_read, secrets)) if _is_distinctive(text)}
        passages = {place: set(map(self._add, _passages(text))) for place, text in read.items()}
        everything = {*read.values(), *map(_read, others)}
        uses = Counter(passage for text in everything for passage in self._found(text))
        self._needed: dict[int, float] = {}
        for place, text in read.items():
            own = [passage for passage in passages[place] if uses[passage] < _TEMPLATE_FROM] or [self._add(text)]
            self._needed[place] = _QUOTED_SHARE * len(own)
            for passage in own:
                self._owners[passage].append(place)

    def _add(self, passage: Words) -> int:
        self._sizes.setdefault(hash(passage[:_ANCHOR]), set()).add(len(passage))
        self._owners.setdefault(key := hash(passage), [])
        return key

    def _found(self, text: Words) -> dict[int, int]:
        """Passage -> the word at which it first stands."""
        found: dict[int, int] = {}
        anchors = map(hash, zip(*(text[offset:] for offset in range(_ANCHOR)), strict=False))
        for start, sizes in enumerate(map(self._sizes.get, anchors)):
            for size in sizes or ():
                if (passage := hash(text[start : start + size])) in self._owners:
                    found.setdefault(passage, start)
        return found

    def search(self, text: str) -> dict[int, int]:
        """The position of each secret that the text quotes -> the line where it does."""
        starts: dict[int, list[int]] = {}
        for passage, start in self._found(_read(text)).items():
            for place in self._owners[passage]:
                starts.setdefault(place, []).append(start)
        quoted = {place: min(found) for place, found in starts.items() if len(found) >= self._needed[place] - 1e-9}
        lines = [number for number, line in enumerate(text.split("\n"), 1) for _ in _read(line)] if quoted else []
        return {place: lines[start] for place, start in quoted.items()}
