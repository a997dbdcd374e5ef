"""Ranking measures, as NIST's trec_eval defines them."""

from collections.abc import Callable
from math import log2

from pydantic import Field

from evreg.checks.base import Case, InstantCheck, Output, quote
from evreg.checks.retrieval.passages import retrieved
from evreg.errors import DefinitionError
from evreg.models.outcomes import PASSED, Outcome

Gains = list[float]


def _grades(case: Case) -> dict[str, float]:
    relevant = case.get("relevant")
    if not isinstance(relevant, dict):
        return {name.strip(): 1.0 for name in case.texts("relevant")}
    if not all(isinstance(grade, int | float) for grade in relevant.values()):
        raise DefinitionError(
            f"relevant: expected ids, or ids with grades, not {quote(relevant)}",
            fix="Write it like [doc-1, doc-2] or {doc-1: 2, doc-2: 1}.",
        )
    return {str(name).strip(): float(grade) for name, grade in relevant.items() if grade > 0}


def _ranks(gains: Gains) -> list[int]:
    return [rank for rank, gain in enumerate(gains, start=1) if gain]


def _discounted(gains: Gains) -> float:
    return sum(gain / log2(rank + 1) for rank, gain in enumerate(gains, start=1))


def _precisions(gains: Gains) -> list[float]:
    """At each rank that holds a relevant passage."""
    return [found / rank for found, rank in enumerate(_ranks(gains), start=1)]


# Each is given the grade at each rank down to `k`, every relevant grade with the highest first, and `k`.
_MEASURES: dict[str, Callable[[Gains, Gains, int | None], float]] = {
    "recall": lambda gains, ideal, k: len(_ranks(gains)) / len(ideal),
    "precision": lambda gains, ideal, k: len(_ranks(gains)) / (k or len(gains) or 1),
    "mrr": lambda gains, ideal, k: next(iter(_precisions(gains)), 0.0),
    "ndcg": lambda gains, ideal, k: _discounted(gains) / _discounted(ideal[:k]),
    "map": lambda gains, ideal, k: sum(_precisions(gains)) / len(ideal),
}


class Ranking(InstantCheck):
    """How early the case's `relevant` passages were retrieved, by the measure that `type` names."""

    reads_text = False

    k: int | None = Field(default=None, ge=1)

    def applies(self, case: Case) -> bool:
        return bool(_grades(case))

    def score(self, case: Case, output: Output) -> Outcome:
        unfound = _grades(case)
        ideal = sorted(unfound.values(), reverse=True)
        # A document that is retrieved twice takes two ranks, and earns once.
        gains = [unfound.pop(passage.id, 0.0) for passage in retrieved(output)[: self.k]]
        if (value := _MEASURES[self.type](gains, ideal, self.k)) >= 1:
            return PASSED
        ranks = _ranks(gains)
        found = f"relevant at ranks {quote(ranks)} of {len(gains)}" if ranks else f"none of {len(gains)} is relevant"
        return Outcome(value, f"{found}; missing {quote(list(unfound))}" if unfound else found)
