"""Near-duplicate texts, in time that grows linearly with their number (MinHash with banding)."""

import hashlib
from array import array
from collections.abc import Sequence
from functools import lru_cache

from evreg.project.words import words

ALIKE = 0.8  # the share of their distinct words that two texts have in common
_BANDS, _ROWS = 14, 5
# Texts made from one template share buckets; each is compared with only so many of its bucket.
_MOST_TRIED = 3


@lru_cache(maxsize=2**15)
def _hashes(word: str) -> tuple[int, ...]:
    data = hashlib.shake_128(word.encode()).digest(2 * _BANDS * _ROWS)
    return tuple(array("H", data))


def _bands(vocabulary: Sequence[str]) -> Sequence[int]:
    lowest = tuple(map(min, zip(*map(_hashes, vocabulary), strict=True)))
    return array("q", (hash(lowest[start : start + _ROWS]) for start in range(0, len(lowest), _ROWS)))


def near_duplicates(texts: Sequence[tuple[str, str]]) -> list[list[int]]:
    """Groups of positions. Each item is a text and its setting; only texts in one setting can be alike."""
    known: dict[str, str] = {}
    vocabularies = [tuple({known.setdefault(word, word) for word in words(text)}) for text, _ in texts]
    bands = {place: _bands(vocabulary) for place, vocabulary in enumerate(vocabularies) if vocabulary}
    leaders = list(range(len(texts)))

    def leader(place: int) -> int:
        while leaders[place] != place:
            leaders[place] = leaders[leaders[place]]
            place = leaders[place]
        return place

    def alike(one: int, other: int) -> bool:
        shared = len(set(vocabularies[one]).intersection(vocabularies[other]))
        return shared >= ALIKE * (len(vocabularies[one]) + len(vocabularies[other]) - shared) - 1e-9

    for band in range(_BANDS):
        buckets: dict[tuple[int, str], list[int]] = {}
        for place, keys in bands.items():
            bucket = buckets.setdefault((keys[band], texts[place][1]), [])
            for other in bucket[-_MOST_TRIED:]:
                if leader(place) != leader(other) and alike(place, other):
                    leaders[leader(place)] = leader(other)
            bucket.append(place)
    groups: dict[int, list[int]] = {}
    for place in bands:
        groups.setdefault(leader(place), []).append(place)
    return [group for group in groups.values() if len(group) > 1]
