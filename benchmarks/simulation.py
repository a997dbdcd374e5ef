"""Seeded simulations of the gate on a noisy system, driving evreg's own planner and decision.

Run it with: python -m benchmarks.simulation table | whole [--trials N] [--seed N]

`table` calls the sampled test and the planner directly, which is quick enough for thousands of trials.
`whole` goes through the whole gate, record by record, and adds reuse, drift, slices, latency and floors.
"""

import argparse
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import count, product
from statistics import fmean
from typing import Any

from evreg.gating.decision import conclude, find
from evreg.gating.inputs import GateInput, SideRuns, SuiteInput
from evreg.gating.planning import next_steps
from evreg.gating.rehearsal import Rehearsal, rehearse, scores_by_check, varied_cases
from evreg.models.facts import Measured
from evreg.models.outcomes import Results, Sample
from evreg.models.policy import Policy
from evreg.models.project import Definitions
from evreg.models.records import Run
from evreg.models.suite import Case, Instrument, Suite

CHECKS = ("steady", "tenth", "fifth")
TOLERANCES = (0, 0.01, 0.02)
RULES = [{"metric": name, "max_drop": drop} for name, drop in zip(CHECKS, TOLERANCES, strict=True)]
MORE_RULES = [{"metric": "latency_p95", "max_rise": "10%"}, {"metric": "fifth", "max_drop": 0.02, "by": "category"}]
CHANGES = ("none", "concentrated", "noisy cases", "spread", "one case")
DROP = 0.05
HISTORY = 8
NOW = datetime(2030, 1, 10, tzinfo=UTC)
Chances = Mapping[str, Sequence[float]]
_ids = count(1)


def make_suite(size: int, checks: tuple[str, ...], clusters: int | None = None) -> Suite:
    labels = ({"category": i % 10, "passage": i % (clusters or size)} for i in range(size))
    cases = {str(i): Case(str(i), "", "", label, checks) for i, label in enumerate(labels)}
    instruments = {name: Instrument(hash=name, type="simulated") for name in checks}
    return Suite("simulated", "", instruments, cases, cluster="passage" if clusters else None)


def measured(suite: Suite, results: Results, time: datetime = NOW, **fields: Any) -> Measured:
    position = next(_ids)
    fields = {"environment": "ci", "commit": "", "model_hash": "", "ruled_error_rate": 0} | fields
    return Measured(str(position), Run.model_construct(created=time.isoformat(), **fields), suite, results, position)


def gate_input(suite: Suite, rules: Iterable[object], gates: Iterable[object] = ()) -> GateInput:
    policies = {"release": Policy.model_validate({"comparisons": rules, "gates": gates})}
    definitions = Definitions(initialised=True, suites={suite.name: suite}, policies=policies)
    sides = (SideRuns(name, commit=name, system=name, suite=suite) for name in ("HEAD", "main"))
    suites = [SuiteInput(suite.name, False, *sides, forked=suite)]
    return GateInput("HEAD", "main", definitions, definitions, definitions, suites, NOW, sampling=True)


def pass_chances(size: int, change: str) -> dict[str, list[float]]:
    """Each case's chance of passing each check. Coin flips are the first cases, so every slice has some."""
    steady, tenth, fifth = [0.99] * size, *([0.5] * (size // n) + [1.0] * (size - size // n) for n in (10, 5))
    if change == "concentrated":
        fifth[-round(size * DROP) :] = [0.0] * round(size * DROP)
    elif change == "noisy cases":
        fifth[: size // 5] = [0.5 - 5 * DROP] * (size // 5)
    elif change == "spread":
        fifth = [chance - DROP for chance in fifth]
    elif change == "one case":
        steady[-1] = 0.0
    elif change == "two points up":
        fifth[: size // 5] = [0.6] * (size // 5)
    return dict(zip(CHECKS, (steady, tenth, fifth), strict=True))


def answer(chances: Chances, case: str, generator: random.Random, checks: Iterable[str] = CHECKS) -> Sample:
    scores = {name: float(generator.random() < chances[name][int(case)]) for name in checks}
    return Sample(scores, latency_ms=generator.lognormvariate(7, 0.4))


def sample_run(
    suite: Suite, chances: Chances, generator: random.Random, time: datetime = NOW, **fields: Any
) -> Measured:
    return measured(suite, {case: (answer(chances, case, generator),) for case in suite.cases}, time, **fields)


def quick_trial(size: int, change: str, history: int, generator: random.Random) -> Rehearsal:
    before, after = pass_chances(size, "none"), pass_chances(size, change)

    def has_varied(chance: float) -> bool:
        return chance < 1 and len({generator.random() < chance for _ in range(history)}) > 1

    varied = {
        check: {str(n) for n, chance in enumerate(before[check]) if has_varied(chance)} for check in CHECKS if history
    }
    sides = {"baseline": before, "candidate": after}

    def draw(side: str, check: str, case: str) -> float:
        return float(generator.random() < sides[side][check][int(case)])

    return rehearse(list(map(str, range(size))), dict(zip(CHECKS, TOLERANCES, strict=True)), draw, varied)


@dataclass(frozen=True)
class Setting:
    """`fresh` is the share of the cases whose requests the change alters; the rest replay main's replies."""

    rules: Sequence[object] = tuple(RULES)
    gates: Sequence[object] = ()
    fresh: float = 1.0
    drift: bool = False  # main's run is two days old, and the provider was two points better then


def whole_trial(size: int, change: str, setting: Setting, generator: random.Random) -> Rehearsal:
    """`gate --run`: a run of each side, then whatever samples the gate asks for."""
    suite, today = (
        make_suite(size, CHECKS),
        {"baseline": pass_chances(size, "none"), "candidate": pass_chances(size, change)},
    )
    varied = varied_cases(
        scores_by_check((sample_run(suite, today["baseline"], generator) for _ in range(HISTORY)), suite)
    )
    then = pass_chances(size, "two points up" if setting.drift else "none")
    main = sample_run(suite, then, generator, NOW - timedelta(days=2 * setting.drift), commit="main")
    own = sample_run(suite, today["candidate"], generator).results
    replayed = [case for case in suite.cases if generator.random() >= setting.fresh]
    own = {**own, **{case: (replace(main.results[case][0], replays=(main.id, 0)),) for case in replayed}}
    records = {"baseline": [main], "candidate": [measured(suite, own, commit="HEAD", for_gate=True)]}
    gate, calls = gate_input(suite, setting.rules, setting.gates), 0
    while True:
        sides = {side: replace(gate.suites[0].side(side), records=list(found)) for side, found in records.items()}
        gate = replace(gate, suites=[replace(gate.suites[0], **sides)])
        result = conclude(gate, found := find(gate))
        if not (steps := next_steps(gate, found, result, (), lambda _: varied)):
            return Rehearsal(result.verdict != "pass", calls / size)
        need = steps[0].work
        results = {
            case: tuple(answer(today[need.side], case, generator, need.checks) for _ in range(times))
            for case, times in need.repeats
        }
        fields = {"purpose": "sample", "follow_up": need.follow_up, "commit": sides[need.side].commit}
        records[need.side].append(measured(suite, results, **fields))
        calls += sum(times for _, times in need.repeats)


def cell(trial: Callable[..., Rehearsal], *arguments: object, trials: int, seed: int) -> tuple[float, float]:
    """The share of the trials that were stopped, and the extra runs of the suite."""
    generator = random.Random(f"{seed} {arguments}")
    outcomes = [trial(*arguments, generator) for _ in range(trials)]
    return fmean(item.stopped for item in outcomes), fmean(item.extra_runs for item in outcomes)


def report_table(trials: int, seed: int) -> None:
    print("| Cases | Older runs | Unchanged: stopped | Extra runs |", " | ".join(CHANGES[1:]), "|")
    for size, history in product((100, 300), (HISTORY, 0)):
        same, *drops = (cell(quick_trial, size, change, history, trials=trials, seed=seed) for change in CHANGES)
        stopped = " | ".join(f"{share:.1%}" for share, _ in drops)
        print(f"| {size} | {history} | {same[0]:.1%} | {same[1]:.2f} | {stopped} |", flush=True)


SETTINGS = {
    "three rules": Setting(),
    "70% of the replies reused": Setting(fresh=0.3),
    "the provider drifts": Setting(drift=True),
    "reuse and drift": Setting(fresh=0.3, drift=True),
    "latency, 10 slices and a floor": Setting([*RULES, *MORE_RULES], [{"metric": "fifth", "min": 0.85}]),
}


def report_whole(trials: int, seed: int) -> None:
    print("| 100 cases with older runs | Unchanged: stopped | Extra runs |")
    for name, setting in SETTINGS.items():
        stopped, runs = cell(whole_trial, 100, "none", setting, trials=trials, seed=seed)
        print(f"| {name} | {stopped:.1%} | {runs:.2f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", nargs="?", default="table", choices=("table", "whole"))
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=2027)
    arguments = parser.parse_args()
    (report_table if arguments.what == "table" else report_whole)(arguments.trials, arguments.seed)
