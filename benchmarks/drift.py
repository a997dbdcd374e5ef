"""A seeded simulation of `evreg drift` on a noisy system, driving evreg's own decision code.

Run it with: python -m benchmarks.drift
"""

import argparse
import random
from collections import Counter
from datetime import UTC, datetime

from benchmarks.simulation import CHECKS, RULES, make_suite, pass_chances, sample_run
from evreg.features.drift.findings import decide
from evreg.features.drift.reruns import Reruns
from evreg.gating.trial import Trial
from evreg.models.facts import Facts, Measured, SuiteFacts
from evreg.models.policy import Policy
from evreg.models.project import Definitions
from evreg.models.records import Run

# Runs before the change, and since.
HISTORIES = ((1, 1), (4, 1), (4, 4))
SIZES = (300, 100)


def simulate_drift(size: int, change: str, history: tuple[int, int], trials: int, seed: int = 1) -> Counter[str]:
    """How often each verdict is given."""
    suite, generator = make_suite(size, CHECKS), random.Random(seed)
    definitions = Definitions(initialised=True, policies={"release": Policy.model_validate({"comparisons": RULES})})
    facts = Facts("HEAD", "HEAD", "", "", definitions, definitions, definitions, [], datetime.now(UTC))
    chances = [pass_chances(size, "none")] * history[0] + [pass_chances(size, change)] * history[1]
    record = Run.model_construct(environment="ci", created="")
    verdicts: Counter[str] = Counter()
    for _ in range(trials):
        *earlier, newest = (Measured("", record, suite, sample_run(suite, run, generator).results) for run in chances)
        trial = Trial(facts, SuiteFacts(suite.name, False, newest, None), newest)
        result = decide(
            [Reruns(trial, earlier).examine()], mode="rerun", paired=True, method="", revision="", commit=""
        )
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
