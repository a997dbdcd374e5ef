"""The verdict table for a comparison, and how fresh samples settle what could be noise."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

from evreg.gating.pairing import Pair, Paired
from evreg.models.metrics import EPSILON, LATENCY, LOWER_IS_BETTER
from evreg.models.policy import Comparison, OnNoise
from evreg.stats.columns import Cell
from evreg.stats.means import p_positive_within_cases

ALPHA = 0.025
Finding = Literal["within", "established", "noise"]

MAX_SAMPLES = 4
# By the number of samples a side. Looking several times must not raise the odds of a false block,
# so early looks need stronger evidence; and a look that shows next to nothing ends the sampling.
BLOCK_AT = {2: 0.005, 3: 0.01, 4: 0.02}
GIVE_UP_AT = {1: 0.4, 2: 0.25, 3: 0.12}


def beyond(loss: float, allowed: float) -> bool:
    return loss > allowed + EPSILON


def find(loss: float, allowed: float, p_adjusted: float, deterministic: bool) -> Finding:
    if not beyond(loss, allowed):
        return "within"
    return "established" if deterministic or p_adjusted <= ALPHA else "noise"


def decide(finding: Finding, on_noise: OnNoise) -> OnNoise:
    return "pass" if finding == "within" else "block" if finding == "established" else on_noise


@dataclass(frozen=True)
class Settled:
    verdict: Literal["pass", "block"]
    samples: int
    fresh: Paired
    p_worse: float


def _by_case(looks: Sequence[Paired]) -> list[list[Pair]]:
    pairs: dict[str, list[Pair]] = {}
    for look in looks:
        for pair in look.pairs:
            pairs.setdefault(pair.id, []).append(pair)
    return list(pairs.values())


def _pooled(cells: Sequence[Cell]) -> Cell:
    points = tuple(point for cell in cells for point in cell.points)
    return Cell(fmean(cell.value or 0.0 for cell in cells), points, any(cell.errored for cell in cells))


def _p_within_cases(cases: Sequence[Sequence[Pair]], worse: int) -> float:
    signed = (
        (
            [point * worse for pair in pairs for point in pair.before.points],
            [point * worse for pair in pairs for point in pair.after.points],
        )
        for pairs in cases
    )
    return p_positive_within_cases(signed)


def _is_steady(pairs: Sequence[Pair]) -> bool:
    return len({pair.before.value for pair in pairs}) == len({pair.after.value for pair in pairs}) == 1


def _repeats_identically(cases: Sequence[Sequence[Pair]], fresh: Paired, allowed: float, last: bool) -> bool:
    """At the last look, cases that never varied are enough; before it, nothing may have varied."""
    steady = [pairs for pairs in cases if _is_steady(pairs)]
    if fresh.metric in LATENCY or not last:
        return len(steady) == len(cases)
    return beyond(sum(pairs[0].change for pairs in steady) * fresh.worse / len(cases), allowed)


def _answered(look: Paired) -> Paired:
    """A sample's errors cannot be retried, and the baseline's are left out, so a score leaves out both sides'."""
    if look.metric in LOWER_IS_BETTER:
        return look
    return replace(look, pairs=[pair for pair in look.pairs if not pair.after.errored])


def _unseen_loss(doubted: Paired, fresh: Paired) -> float:
    """The part of the doubted loss that lies in cases for which no sample has a score."""
    seen = {pair.id for pair in fresh.pairs}
    losses = (pair.change * doubted.worse for pair in doubted.pairs if pair.id not in seen)
    return sum(loss for loss in losses if loss > 0) / len(doubted.pairs)


def settle(rule: Comparison, doubted: Paired, looks: Sequence[Paired]) -> Settled | None:
    """Decide on fresh samples alone, each look being one more from each side. None asks for another.

    The first look that decides is final, so taking further samples changes nothing.
    """
    looks = list(map(_answered, looks))
    for count in range(1, min(len(looks), MAX_SAMPLES) + 1):
        cases = _by_case(looks[:count])
        merged = [
            pairs[0]._replace(before=_pooled([p.before for p in pairs]), after=_pooled([p.after for p in pairs]))
            for pairs in cases
        ]
        fresh = replace(looks[0], pairs=merged)
        if not merged or any(look.unknown for look in looks[:count]):
            continue
        allowed, last = rule.allowed(fresh.baseline), count == MAX_SAMPLES
        p = fresh.p_worse if rule.metric in LATENCY else _p_within_cases(cases, fresh.worse)
        breached = beyond(fresh.loss, allowed)
        if breached and count > 1 and (p <= BLOCK_AT[count] or _repeats_identically(cases, fresh, allowed, last)):
            return Settled("block", count, fresh, p)
        if (unseen := _unseen_loss(doubted, fresh)) and beyond(fresh.loss + unseen, allowed):
            continue
        # A loss that has shown in every sample so far may be a broken case among noisy ones.
        lingering = breached and count > 1 and _repeats_identically(cases, fresh, allowed, last=True)
        faded = not beyond(fresh.loss, allowed / 2) or (p >= GIVE_UP_AT.get(count, 0) and not lingering)
        if last or faded or (not breached and all(map(_is_steady, cases)) and count > 1):
            return Settled("pass", count, fresh, p)
    return None
