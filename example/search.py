"""Keyword retrieval over the knowledge base, one sentence at a time."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

KNOWLEDGE = Path(__file__).parent / "kb"
SEARCHED = "help/*.md"
SYNONYMS = {"money": "refund", "delivery": "shipping", "guarantee": "warranty", "pay": "payment"}
_FILLER = (
    "a an and any are be by can do does for get how i in is it long much my of on s take the to we what when you your"
)


@dataclass(frozen=True)
class Passage:
    page: str
    text: str


def terms(text: str) -> set[str]:
    words = (word for word in re.findall(r"[a-z0-9]+", text.lower()) if word not in _FILLER.split())
    return {re.sub(r"(ed|s)$", "", SYNONYMS.get(word, word)) for word in words}


@cache
def _index() -> tuple[dict[Passage, set[str]], Counter[str]]:
    passages = {
        Passage(path.relative_to(KNOWLEDGE).with_suffix("").as_posix(), line): terms(line)
        for path in sorted(KNOWLEDGE.glob(SEARCHED))
        for line in path.read_text(encoding="utf-8").splitlines()
        if line and not line.startswith("#")
    }
    return passages, Counter(term for found in passages.values() for term in found)


def search(question: str, most: int = 3) -> list[Passage]:
    """Best first: rare words count for more, and so do short sentences."""
    (passages, frequency), wanted = _index(), terms(question)
    scores = {
        passage: sum(math.log(1 + len(passages) / frequency[term]) for term in sorted(found & wanted))
        / len(found) ** 0.25
        for passage, found in passages.items()
    }
    return sorted((passage for passage in scores if scores[passage]), key=scores.__getitem__, reverse=True)[:most]
