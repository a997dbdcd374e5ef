"""A seeded simulation of `evreg drift` on a noisy system, driving evreg's own decision code.

Run it with: python -m benchmarks.drift
"""

import argparse
import random
from collections import Counter

from benchmarks.simulation import CHECKS, RULES, gate_input, make_suite, pass_chances, sample_run
from evreg.features.drift.findings import context_for, decide
from evreg.features.drift.reruns import Reruns

# Runs before the change, and since.
HISTORIES = ((1, 1), (4, 1), (4, 4))
SIZES = (300, 100)


def simulate_drift(size: int, change: str, history: tuple[int, int], trials: int, seed: int = 1) -> Counter[str]:
    """How often each verdict is given."""
    suite, generator = make_suite(size, CHECKS), random.Random(seed)
    gate = gate_input(suite, RULES)
    chances = [pass_chances(size, "none")] * history[0] + [pass_chances(size, change)] * history[1]
    verdicts: Counter[str] = Counter()
    for _ in range(trials):
        *earlier, newest = (sample_run(suite, run, generator) for run in chances)
        examination = Reruns(context_for(gate, gate.suites[0], newest), earlier).examine()
        result = decide(gate, [examination])
        verdicts[result.verdict] += 1
    return verdicts


def report(trials: int) -> None:
    print("| Cases | Runs before + since | Unchanged | Concentrated drop | Spread drop |")
    for size in SIZES:
        for history in HISTORIES:
            found = (simulate_drift(size, change, history, trials) for change in ("none", "concentrated", "spread"))
            cells = [f"{1 - tally['pass'] / trials:.1%} ({tally['block'] / trials:.1%})" for tally in found]
            print(f"| {size} | {history[0]} + {history[1]} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=300)
    report(parser.parse_args().trials)
