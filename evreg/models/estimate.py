"""What `run --dry-run` returns."""

from typing import Literal

from evreg.models.base import Result


class Calls(Result):
    suite: str
    role: Literal["system", "judge"]
    name: str  # of the system, or of the judged check
    model: str
    calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None
    basis: str


class Estimate(Result):
    calls: int
    system_calls: int
    judge_calls: int
    cost: float | None
    system_cost: float | None
    judge_cost: float | None
    items: list[Calls]
