"""Where things go in the charts. Positions are percentages, so a chart fits any width with its text unscaled."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evreg.features.audit.cards.wording import model_name
from evreg.features.history.series_result import Series
from evreg.models.metrics import AMOUNTS, LATENCY
from evreg.models.records import Metric, Run, Stored
from evreg.models.verdict import Movement
from evreg.stats.means import Interval


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    step: float

    @classmethod
    def over(cls, values: Iterable[float], *, ceiling: float = math.inf, steps: int = 4) -> "Axis":
        """From one round number to another, and never below zero."""
        listed = [max(value, 0) for value in values]
        low, high = min(listed), max(listed)
        if high - low < 1e-9:
            low, high = max(0, low * 0.9), min(ceiling, high * 1.1) or 1
        step = round_up((high - low) / steps)
        return cls(math.floor(low / step + 1e-9) * step, min(ceiling, math.ceil(high / step - 1e-9) * step), step)

    @property
    def ticks(self) -> list[float]:
        return [self.low + index * self.step for index in range(int((self.high - self.low) / self.step + 1e-6) + 1)]

    def x(self, value: float) -> str:
        return f"{100 * min(1, max(0, (value - self.low) / (self.high - self.low))):.2f}%"

    def y(self, value: float) -> str:
        return self.x(self.high + self.low - value)


def round_up(value: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= value * (1 - 1e-9))


def tick_label(metric: str, value: float) -> str:
    return f"{value:,.10g}" if metric in AMOUNTS else f"{value * 100:.4g}%"


def metric_axis(metric: str, values: Iterable[float]) -> Axis:
    return Axis.over(values, ceiling=math.inf if metric in AMOUNTS else 1)


class Dot(NamedTuple):
    label: str
    role: str  # candidate, baseline or peer
    quality: float
    interval: Interval | None
    amount: float


@dataclass(frozen=True)
class Scatter:
    """The pass rate against one amount."""

    metric: str
    dots: Sequence[Dot]

    @property
    def across(self) -> Axis:
        return Axis.over([0, *(dot.amount * 1.1 for dot in self.dots)])

    @property
    def up(self) -> Axis:
        return metric_axis("pass_rate", (value for dot in self.dots for value in (dot.quality, *(dot.interval or ()))))


def _amounts(known: Iterable[str]) -> list[str]:
    """Tokens stand in where no cost is known."""
    names = set(known)
    cost = "cost_per_task" if "cost_per_task" in names else "tokens_per_task"
    return [name for name in (cost, "latency_p95") if name in names]


def trade_between_runs(runs: Sequence[Stored[Run]]) -> Iterator[Scatter]:
    """The first run is the subject. Latency is comparable only within its environment."""
    subject = runs[0].record

    def dots(name: str) -> Iterator[Dot]:
        for filed in runs:
            run, role = filed.record, "candidate" if filed is runs[0] else "peer"
            quality, amount = run.metrics["pass_rate"], run.metrics[name].value
            if amount is not None and (name not in LATENCY or run.environment == subject.environment):
                yield Dot(f"{model_name(run)} at {run.commit[:8]}", role, quality.value or 0, quality.interval, amount)

    for name in _amounts(name for name, metric in subject.metrics.items() if metric.value is not None):
        yield Scatter(name, list(dots(name)))


def trade_between_sides(metrics: Mapping[str, Movement], baseline: Run, candidate: Run) -> Iterator[Scatter]:
    """On the paired cases. Each side's own interval holds only where those are all of its cases."""
    quality = metrics.get("pass_rate")
    if quality is None or quality.baseline is None or quality.candidate is None:
        return

    def bounds(whole: Metric, value: float) -> Interval | None:
        return whole.interval if whole.n == quality.n and math.isclose(whole.value or 0, value) else None

    for name in _amounts(name for name, moved in metrics.items() if moved.delta is not None):
        if name not in LATENCY or baseline.environment == candidate.environment:
            sides = (
                ("baseline", baseline, quality.baseline, metrics[name].baseline),
                ("candidate", candidate, quality.candidate, metrics[name].candidate),
            )
            dots = [
                Dot(f"{role}: {model_name(run)}", role, value, bounds(run.metrics["pass_rate"], value), amount or 0)
                for role, run, value, amount in sides
            ]
            yield Scatter(name, dots)


@dataclass(frozen=True)
class Timeline:
    metric: str
    series: Series

    @property
    def up(self) -> Axis:
        values: list[float | None] = []
        for point in self.series.points:
            values += (point.metric.value, *(point.metric.interval or ()))
            values += (point.step.before, point.step.after) if point.step else ()
        return metric_axis(self.metric, (value for value in values if value is not None))

    def x(self, index: float) -> str:
        return f"{100 * (index + 0.5) / len(self.series.points):.2f}%"

    def is_labelled(self, index: int) -> bool:
        """The newest point, and at most three more, which fit a narrow screen."""
        count = len(self.series.points)
        return (count - 1 - index) % math.ceil(count / 4) == 0
