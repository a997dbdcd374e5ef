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
def _hashes(word: str) -> Sequence[int]:
    return array("H", hashlib.shake_128(word.encode()).digest(2 * _BANDS * _ROWS))


def _bands(vocabulary: Sequence[str]) -> Sequence[int]:
    lowest = map(min, zip(*map(_hashes, vocabulary), strict=True))
    bands = zip(*[lowest] * _ROWS, strict=True)  # each takes the next `_ROWS` of them
    return array("q", map(hash, bands))


def near_duplicates(texts: Sequence[tuple[str, str]]) -> list[list[int]]:
    """Groups of positions. Each item is a text and its setting; only texts in one setting can be alike."""
    known: dict[str, str] = {}
    vocabularies = [tuple({known.setdefault(word, word) for word in words(text)}) for text, _ in texts]
    bands = {place: _bands(vocabulary) for place, vocabulary in enumerate(vocabularies) if vocabulary}
    groups = {place: [place] for place in bands}  # the members of a group share one list
    for band in range(_BANDS):
        buckets: dict[tuple[int, str], list[int]] = {}
        for place, keys in bands.items():
            if bucket := buckets.setdefault((keys[band], texts[place][1]), []):
                own = set(vocabularies[place])
                for other in bucket[-_MOST_TRIED:]:
                    if groups[other] is groups[place]:
                        continue
                    shared = len(own.intersection(vocabularies[other]))
                    if shared >= ALIKE * (len(own) + len(vocabularies[other]) - shared) - 1e-9:
                        smaller, larger = sorted((groups[place], groups[other]), key=len)
                        larger += smaller
                        groups.update(dict.fromkeys(smaller, larger))
            bucket.append(place)
    return sorted(sorted(group) for place, group in groups.items() if len(group) > 1 and group[0] == place)
