"""Where things go in a chart. Positions are percentages, so a chart fits any width with its text unscaled."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evreg.models.metrics import AMOUNTS, higher_is_better
from evreg.stats.means import Interval


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    step: float

    @classmethod
    def over(cls, metric: str, values: Iterable[float]) -> "Axis":
        """From one round number to another, and never below zero."""
        listed, ceiling = [max(value, 0) for value in values], math.inf if metric in AMOUNTS else 1
        low, high = min(listed), max(listed)
        if high - low < 1e-9:
            low, high = max(0, low * 0.9), min(ceiling, high * 1.1) or 1
        step = round_up((high - low) / 4)
        return cls(math.floor(low / step + 1e-9) * step, min(ceiling, math.ceil(high / step - 1e-9) * step), step)

    @property
    def ticks(self) -> list[float]:
        return [self.low + index * self.step for index in range(int((self.high - self.low) / self.step + 1e-6) + 1)]

    @staticmethod
    def label(metric: str, value: float) -> str:
        return f"{value:,.10g}" if metric in AMOUNTS else f"{value * 100:.4g}%"

    def x(self, value: float) -> str:
        return f"{100 * min(1, max(0, (value - self.low) / (self.high - self.low))):.2f}%"

    def y(self, value: float) -> str:
        return self.x(self.high + self.low - value)


def round_up(value: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= value * (1 - 1e-9))


class Dot(NamedTuple):
    label: str
    run: str
    role: str  # its colour's class, such as candidate or baseline
    quality: float
    interval: Interval | None
    amount: float
    figures: str  # the quality and the amount, in words


@dataclass(frozen=True)
class Scatter:
    """One metric of quality against one amount, such as cost."""

    quality: str
    amount: str
    dots: Sequence[Dot]

    @property
    def higher_is_better(self) -> bool:
        return higher_is_better(self.quality)

    @property
    def across(self) -> Axis:
        return Axis.over(self.amount, [0, *(dot.amount * 1.1 for dot in self.dots)])

    @property
    def up(self) -> Axis:
        return Axis.over(self.quality, (value for dot in self.dots for value in (dot.quality, *(dot.interval or ()))))
