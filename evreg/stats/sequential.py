"""Whether a limit holds under noise, from the samples so far. docs/concepts/noise.md explains the method."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from evreg.models.metrics import EPSILON
from evreg.stats.distributions import NORMAL
from evreg.stats.repeats import Points, average, call_variance, p_shifted

ALPHA = 0.025  # for runs that nobody sampled
SAMPLED_ALPHA = 0.01  # for all looks at a sampled change together
DETECT = 0.05
RULE_OUT_Z = 2.27
SUSPICIOUS = 0.025  # a breach with a smaller p-value is sampled further, however small it is
State = Literal["holds", "open", "fails"]
SideName = Literal["candidate", "baseline"]
SIDES: tuple[SideName, ...] = ("candidate", "baseline")


def beyond(loss: float, allowed: float) -> bool:
    return loss > allowed + EPSILON


def default_detect(tolerance: float) -> float:
    """The drop in a score that a sampled pass must rule out."""
    return max(DETECT, tolerance + 0.03)


class Draws(NamedTuple):
    """One case's results. A `fixed` case has no noise to sample, as when both sides had the same reply."""

    candidate: Points
    baseline: Points
    fixed: bool = False
    weight: float = 1.0
    # Results that were asked for because of how the case looked. They enter no mean.
    candidate_follow_ups: Points = ()
    baseline_follow_ups: Points = ()

    def of(self, side: SideName) -> Points:
        return self.candidate if side == "candidate" else self.baseline

    def every(self, side: SideName) -> Points:
        return self.of(side) + (self.candidate_follow_ups if side == "candidate" else self.baseline_follow_ups)

    def variance(self, side: SideName, alike: bool = False) -> float:
        """What this side adds to the variance of the total. With `alike`, as if both sides were one system."""
        own, other = (self.candidate, self.baseline) if side == "candidate" else (self.baseline, self.candidate)
        return self.weight**2 * call_variance(own + other if alike else own, other) / len(own)


@dataclass(frozen=True, eq=False, repr=False)
class Question:
    """Whether a metric is within its limit. `loss`, `allowed` and `detect` count in the direction that is worse."""

    cases: Mapping[str, Draws]
    loss: float
    allowed: float
    detect: float
    worse: int = -1
    is_score: bool = True
    pass_mark: float | None = None  # lets a case that always passed and now fails be followed up
    is_level: bool = False  # it is held to a fixed limit, and not to the baseline
    most_error: float = math.inf  # what a fixed limit itself allows: a floor of 1 leaves no room for luck
    # The standard errors of the loss upwards and downwards, for a percentile, which is no mean.
    errors: tuple[float, float] | None = None

    @property
    def sides(self) -> tuple[SideName, ...]:
        """Those whose noise matters."""
        return SIDES[:1] if self.is_level else SIDES

    @cached_property
    def patterns(self) -> Counter[Draws]:
        return Counter(self.cases.values())

    @cached_property
    def _noisy(self) -> list[tuple[Draws, int]]:
        return [(draws, count) for draws, count in self.patterns.items() if not draws.fixed]

    def unseen(self, side: SideName) -> float:
        """The variance of one more bad result than was seen, so that quiet samples never look certain."""
        if not (self.is_score and self._noisy):
            return 0.0
        best = float(self.worse < 0)
        if side == "baseline" and all(set(draws.baseline) == {best} for draws, _ in self._noisy):
            return 0.0  # it cannot be better than it looks
        share = 1.0 if side == "candidate" else 0.2
        return share * max((draws.weight / len(draws.of(side))) ** 2 for draws, _ in self._noisy)

    @cached_property
    def variances(self) -> dict[SideName, float]:
        if self.errors:
            calls = {side: sum(len(draws.of(side)) for draws in self.cases.values()) for side in self.sides}
            return {side: self.errors[0] ** 2 * min(calls.values()) / calls[side] / 2 for side in self.sides}
        seen = {side: sum(draws.variance(side) * count for draws, count in self._noisy) for side in self.sides}
        return {side: (seen[side] + self.unseen(side)) / len(self.cases) ** 2 for side in self.sides}

    @property
    def error(self) -> float:
        return self.errors[0] if self.errors else math.sqrt(sum(self.variances.values()))

    @cached_property
    def at_most(self) -> float:
        """The largest loss that has not been ruled out."""
        return self.loss + RULE_OUT_Z * self.error

    @cached_property
    def looks_real(self) -> bool:
        """A breach that stands out from each side's own noise, so that only the test can settle it."""
        return not (self.errors or self.is_level) and beyond(self.loss, max(self.allowed, RULE_OUT_Z * self.error))

    @cached_property
    def doubts(self) -> dict[SideName, float]:
        """Each side's part in keeping this open. The test needs results of the baseline, even if they never vary."""
        if not self.looks_real:
            return self.variances
        return {side: sum(draws.variance(side, alike=True) * count for draws, count in self._noisy) for side in SIDES}

    @cached_property
    def p(self) -> float:
        if not (self.errors or self.is_level):
            cases = ((draws.baseline, draws.candidate, count) for draws, count in self._noisy)
            return p_shifted(self.loss * len(self.cases), cases, self.worse)
        if self.errors and min(len(draws.candidate) for draws in self.cases.values()) * len(self.cases) < 10:
            return 1.0  # so few results have no interval worth the name
        error = self.errors[1] if self.errors else min(self.error, self.most_error)
        return NORMAL.cdf(-self.loss / error) if error else float(self.loss <= 0)

    @cached_property
    def straight(self) -> int:
        """Results a side that make a flip certain. That any of these cases does it by luck is a 1 in 200 chance."""
        return math.ceil(math.log(200 * len(self.cases), 4))

    def is_certain(self, draws: Draws) -> bool:
        return draws.fixed or all(len(draws.every(side)) >= self.straight for side in SIDES)

    @cached_property
    def flips(self) -> dict[Draws, float]:
        """The loss on each pattern that always passes on one side and always fails on the other, or is exact."""
        if self.pass_mark is None:
            return {}
        mark, found = self.pass_mark - EPSILON, {}
        for draws in self.patterns:
            ours, theirs = draws.every("candidate"), draws.every("baseline")
            if draws.fixed or max(ours) < mark <= min(theirs) or max(theirs) < mark <= min(ours):
                found[draws] = (average(ours) - average(theirs)) * self.worse / len(self.cases)
        return found

    def _flipped(self, counts: int) -> float:
        """The net loss on certain flips, and on the uncertain ones whose loss has the sign `counts`."""
        flips = self.flips.items()
        return sum(loss * self.patterns[draws] for draws, loss in flips if loss * counts > 0 or self.is_certain(draws))

    @property
    def has_broken_cases(self) -> bool:
        """Cases that broke for good exceed the limit, and neither mended cases nor the rest make up for them."""
        return beyond(self.at_most, self.allowed) and beyond(self._flipped(-1), self.allowed)

    @cached_property
    def suspects(self) -> list[str]:
        """The cases to follow up: first those that may have broken, then those that may make up for them."""
        if not (beyond(self.at_most, self.allowed) and beyond(self._flipped(1), self.allowed)):
            return []
        sign = -1 if beyond(self._flipped(0), self.allowed) else 1
        unsure = {draws for draws, loss in self.flips.items() if loss * sign > 0 and not self.is_certain(draws)}
        return [case for case, draws in self.cases.items() if draws in unsure]

    @property
    def is_ruled_out(self) -> bool:
        if beyond(self.loss, self.allowed) and (self.is_level or self.p <= SUSPICIOUS):
            return False
        return not beyond(self.at_most, self.detect)

    def state(self, look: int, family: int) -> State:
        """The shares 1/2, 1/6, 1/12... add up to 1, so any number of looks stays within SAMPLED_ALPHA."""
        significant = beyond(self.loss, self.allowed) and self.p * family <= SAMPLED_ALPHA / (look * (look + 1))
        if significant or self.has_broken_cases:
            return "fails"
        return "holds" if self.is_ruled_out and not self.suspects else "open"
