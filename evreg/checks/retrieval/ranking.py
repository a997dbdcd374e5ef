"""Ranking measures, as NIST's trec_eval defines them."""

from abc import abstractmethod
from collections.abc import Iterable
from math import log2

from pydantic import Field

from evreg.checks.base import Case, InstantCheck, Output, quote
from evreg.checks.retrieval.passages import retrieved
from evreg.errors import DefinitionError
from evreg.models.outcomes import Outcome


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


class _Ranking(InstantCheck):
    reads_text = False

    k: int | None = Field(default=None, ge=1)

    @abstractmethod
    def measure(self, gains: list[float], ideal: list[float]) -> float:
        """`gains` has the grade at each rank down to `k`, and `ideal` every relevant grade, highest first."""

    def applies(self, case: Case) -> bool:
        return bool(_grades(case))

    def score(self, case: Case, output: Output) -> Outcome:
        unfound = _grades(case)
        ideal = sorted(unfound.values(), reverse=True)
        # A document that is retrieved twice takes two ranks, and earns once.
        gains = [unfound.pop(passage.id, 0.0) for passage in retrieved(output)[: self.k]]
        value = min(self.measure(gains, ideal), 1.0)
        if value == 1:
            return Outcome(1.0)
        ranks = _ranks(gains)
        found = f"relevant at ranks {quote(ranks)} of {len(gains)}" if ranks else f"none of {len(gains)} is relevant"
        return Outcome(value, f"{found}; missing {quote(list(unfound))}" if unfound else found)


def _ranks(gains: list[float]) -> list[int]:
    return [rank for rank, gain in enumerate(gains, start=1) if gain]


def _discounted(gains: Iterable[float]) -> float:
    return sum(gain / log2(rank + 1) for rank, gain in enumerate(gains, start=1))


class Recall(_Ranking):
    def measure(self, gains: list[float], ideal: list[float]) -> float:
        return len(_ranks(gains)) / len(ideal)


class Precision(_Ranking):
    def measure(self, gains: list[float], ideal: list[float]) -> float:
        return len(_ranks(gains)) / (self.k or len(gains) or 1)


class ReciprocalRank(_Ranking):
    def measure(self, gains: list[float], ideal: list[float]) -> float:
        return next((1 / rank for rank in _ranks(gains)), 0.0)


class Ndcg(_Ranking):
    def measure(self, gains: list[float], ideal: list[float]) -> float:
        return _discounted(gains) / _discounted(ideal[: self.k])


class AveragePrecision(_Ranking):
    def measure(self, gains: list[float], ideal: list[float]) -> float:
        return sum(found / rank for found, rank in enumerate(_ranks(gains), start=1)) / len(ideal)
