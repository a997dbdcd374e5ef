"""Two outputs before a judge, once in each order."""

from collections.abc import Mapping, Sequence
from typing import Any

from evreg.models.judging import PairOutcome
from evreg.models.rubric import ERROR, UNCERTAIN, Answer

_OTHER: dict[Answer, Answer] = {"A": "B", "B": "A"}
_OUTCOMES: dict[Answer, PairOutcome] = {"A": "win", "B": "loss", "tie": "tie"}
SHARES = {"win": 1.0, "tie": 0.5, "inconsistent": 0.5, "loss": 0.0, "uncertain": 0.0, "error": 0.0}


def swapped(data: Mapping[str, Any]) -> dict[str, Any]:
    return {**data, "output_a": data["output_b"], "output_b": data["output_a"]}


def unswapped(answer: Answer) -> Answer:
    """A verdict on the swapped pair, in terms of the original."""
    return _OTHER.get(answer, answer)


def outcome_for_a(answers: Sequence[Answer]) -> PairOutcome:
    if ERROR in answers:
        return "error"
    if UNCERTAIN in answers:
        return "uncertain"
    return _OUTCOMES[answers[0]] if len(set(answers)) == 1 else "inconsistent"
