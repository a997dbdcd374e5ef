"""A seeded simulation of how often evreg's intervals hold the true value.

Run it with: python -m benchmarks.intervals
"""

import math
import random
from dataclasses import dataclass
from itertools import product

from benchmarks.simulation import DROP, make_suite, measured
from evreg.gating.pairing import Pairing
from evreg.models.facts import Measured
from evreg.models.outcomes import Sample
from evreg.stats.columns import column
from evreg.stats.summary import summarise_column


@dataclass(frozen=True)
class Design:
    size: int
    scale: str  # "pass/fail" or "1-5"
    repeats: int = 1
    clusters: int | None = None
    level: float = 0.9


def simulate_coverage(design: Design, trials: int, seed: int = 1) -> tuple[float, float]:
    """How often the interval of one run's score, and of a change, holds the true value.

    Each cluster (or case) draws its difficulty from a beta distribution, and how much of a 5% loss it bears.
    """
    suite, generator = make_suite(design.size, ("score",), design.clusters), random.Random(seed)
    units, steps = design.clusters or design.size, 1 if design.scale == "pass/fail" else 4

    def run(chances: list[float]) -> Measured:
        def sample(chance: float) -> Sample:
            return Sample({"score": sum(generator.random() < chance for _ in range(steps)) / steps})

        return measured(
            suite, {c: tuple(sample(chances[int(c) % units]) for _ in range(design.repeats)) for c in suite.cases}
        )

    covered = [0, 0]
    for _ in range(trials):
        chances = [generator.betavariate(2 * design.level, 2 * (1 - design.level)) for _ in range(units)]
        baseline, candidate = run(chances), run([chance * (1 - generator.uniform(0, 2 * DROP)) for chance in chances])
        alone = summarise_column("score", column("score", baseline.results, {}), suite).interval
        change = Pairing(candidate, baseline).paired("score", suite.cases).movement().interval
        assert alone and change
        covered[0] += alone[0] <= design.level <= alone[1]
        covered[1] += change[0] <= -DROP * design.level <= change[1]
    return covered[0] / trials, covered[1] / trials


def report_intervals(trials: int) -> None:
    print("| Scores | Design | Lowest coverage of a score | Lowest coverage of a change |")
    shapes = {"independent": [(1, None)], "3 repeats": [(3, None)], "10 or 20 clusters": [(1, 10), (1, 20)]}
    for scale, (name, options) in product(("pass/fail", "1-5"), shapes.items()):
        grid = product((20, 100, 300, 1000), options, (0.5, 0.9))
        found = [simulate_coverage(Design(size, scale, *option, level), trials) for size, option, level in grid]
        print(
            f"| {scale} | {name} | {min(alone for alone, _ in found):.1%} | {min(change for _, change in found):.1%} |",
            flush=True,
        )
    print(f"The standard error of each figure is about {math.sqrt(0.95 * 0.05 / trials):.1%}.")


if __name__ == "__main__":
    report_intervals(1000)
