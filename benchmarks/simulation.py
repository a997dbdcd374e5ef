"""Seeded simulations of the gate and its intervals, driving evreg's own decision code.

Run it with: python -m benchmarks.simulation gate | intervals
"""

import argparse
import math
import random
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import count, product
from statistics import fmean

from evreg.gating.decision import hear
from evreg.gating.pairing import Pairing
from evreg.gating.readings import Readings
from evreg.models.facts import Facts, Measured, Reference, SuiteFacts
from evreg.models.outcomes import Sample
from evreg.models.policy import Policy
from evreg.models.project import Definitions
from evreg.models.records import Run
from evreg.models.suite import Case, Instrument, Suite
from evreg.stats.summary import summarise_column

CHECKS = ("steady", "tenth", "fifth")
RULES = [{"metric": name, "max_drop": drop} for name, drop in zip(CHECKS, (0, 0.01, 0.02), strict=True)]
MORE_RULES = [{"metric": "latency_p95", "max_rise": "10%"}, {"metric": "fifth", "max_drop": 0.02, "by": "category"}]
DROP = 0.05
_ids = count()


def make_suite(size: int, checks: tuple[str, ...], clusters: int | None = None) -> Suite:
    labels = ({"category": i % 10, "passage": i % (clusters or size)} for i in range(size))
    cases = {str(i): Case(str(i), "", "", label, checks) for i, label in enumerate(labels)}
    instruments = {name: Instrument(hash=name, type="simulated") for name in checks}
    return Suite("simulated", "", instruments, cases, cluster="passage" if clusters else None)


def measured(suite: Suite, results: dict[str, tuple[Sample, ...]]) -> Measured:
    return Measured(str(next(_ids)), Run.model_construct(environment="ci"), suite, results)


def pass_chances(size: int, change: str) -> dict[str, list[float]]:
    """Each case's chance of passing each check. Coin flips are the first cases, so every slice has some."""
    chances = {
        "steady": [0.99] * size,
        "tenth": [0.5 if i < size // 10 else 1.0 for i in range(size)],
        "fifth": [0.5 if i < size // 5 else 1.0 for i in range(size)],
    }
    if change == "concentrated":
        chances["fifth"][-round(size * DROP) :] = [0.0] * round(size * DROP)
    elif change == "spread":
        chances["fifth"] = [chance - DROP for chance in chances["fifth"]]
    return chances


def sample_run(suite: Suite, chances: dict[str, list[float]], generator: random.Random) -> Measured:
    def sample(case: int) -> Sample:
        scores = {name: float(generator.random() < chances[name][case]) for name in CHECKS}
        return Sample(scores, latency_ms=generator.lognormvariate(7, 0.4))

    return measured(suite, {case: (sample(int(case)),) for case in suite.cases})


@dataclass(frozen=True)
class Outcome:
    stopped: float
    extra_runs: float


def one_change(suite: Suite, policy: Policy, change: str, generator: random.Random) -> Outcome:
    """`gate`, then `confirm` for as long as it asks, then `gate`. No baseline sample is shared between changes."""
    before, after = pass_chances(len(suite.cases), "none"), pass_chances(len(suite.cases), change)
    definitions = Definitions(initialised=True, policies={"release": policy})
    reference = Reference("main", sample_run(suite, before, generator))
    state = SuiteFacts(suite.name, False, sample_run(suite, after, generator), reference, suite)
    while True:
        facts = Facts("HEAD", "main", "", "", definitions, definitions, definitions, [state], datetime.now(UTC))
        (hearing,) = hear(facts)
        if not hearing.awaiting_samples():
            stopped = any(contest.ruling().row.verdict != "pass" for contest in hearing.contests)
            return Outcome(stopped, 2 * len(state.samples))
        reference = replace(reference, samples=[*reference.samples, sample_run(suite, before, generator)])
        state = replace(state, baseline=reference, samples=[*state.samples, sample_run(suite, after, generator)])


def simulate_gate(size: int, change: str, trials: int, *, more_rules: bool = False, seed: int = 1) -> Outcome:
    suite, generator = make_suite(size, CHECKS), random.Random(seed)
    policy = Policy.model_validate({"comparisons": RULES + (MORE_RULES if more_rules else [])})
    outcomes = [one_change(suite, policy, change, generator) for _ in range(trials)]
    return Outcome(fmean(item.stopped for item in outcomes), fmean(item.extra_runs for item in outcomes))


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
        alone = summarise_column("score", Readings(baseline).column("score"), suite).interval
        change = Pairing(candidate, baseline).paired("score", suite.cases).movement().interval
        assert alone and change
        covered[0] += alone[0] <= design.level <= alone[1]
        covered[1] += change[0] <= -DROP * design.level <= change[1]
    return covered[0] / trials, covered[1] / trials


def report_gate(trials: int) -> None:
    print(
        "| Cases | Rules | Unchanged: stopped | Extra suite runs | Concentrated drop: stopped | Spread drop: stopped |"
    )
    for more_rules, size in product((False, True), (300, 100)):
        same, *drops = (
            simulate_gate(size, change, trials, more_rules=more_rules) for change in ("none", "concentrated", "spread")
        )
        rules = "three, latency and 10 slices" if more_rules else "three"
        cells = [
            str(size),
            rules,
            f"{same.stopped:.1%}",
            f"{same.extra_runs:.2f}",
            *(f"{drop.stopped:.1%}" for drop in drops),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("gate", "intervals"))
    parser.add_argument("--trials", type=int, default=1000)
    arguments = parser.parse_args()
    (report_gate if arguments.what == "gate" else report_intervals)(arguments.trials)
