"""What a suite can and cannot detect."""

from evreg.models.base import Result


class Need(Result):
    tolerance: float
    cases: int
    repeats: int | None  # None: no number of repeats makes up for so few cases
    enough: bool


class MetricPower(Result):
    suite: str
    metric: str
    cases: int
    samples: int  # of each case, at most
    flipping: int | None  # cases whose result varied; None with only one sample
    flip_rate: float | None
    detectable_drop: float
    needs: list[Need]
    flipping_cases: list[str] = []


class PowerReport(Result):
    metrics: list[MetricPower]
