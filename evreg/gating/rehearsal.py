"""What older runs say about noise, and the sampled test played on it to foretell its cost."""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from evreg.gating.requirements import Requirement
from evreg.gating.sampling import OpenQuestion, Varied, next_round, room_left
from evreg.models.facts import Measured
from evreg.models.policy import Comparison, SamplingLimit
from evreg.models.suite import Suite
from evreg.stats.columns import clears
from evreg.stats.repeats import average
from evreg.stats.sequential import SIDES, Draws, Question, SideName, beyond, default_detect

Draw = Callable[[SideName, str, str], float]  # a side's next score of a check on a case
Scores = Mapping[str, Mapping[str, Sequence[float]]]  # by check and case
_MOST_TRIALS, _REHEARSED_CASES = 20, 2000


class Rehearsal(NamedTuple):
    stopped: bool
    extra_runs: float


def _question(cases: Mapping[str, Draws], tolerance: float) -> Question:
    patterns = Counter(cases.values()).items()
    loss = sum((average(draws.baseline) - average(draws.candidate)) * count for draws, count in patterns) / len(cases)
    return Question(cases, loss, tolerance, default_detect(tolerance), pass_mark=1.0)


def rehearse(
    cases: Sequence[str],
    tolerances: Mapping[str, float],
    draw: Draw,
    history: Varied,
    most_calls: int | None = None,
) -> Rehearsal:
    """One change, from a run of each side to its verdict, under a comparison for each check."""
    results = {
        check: {case: Draws((draw("candidate", check, case),), (draw("baseline", check, case),)) for case in cases}
        for check in tolerances
    }
    spent, look = dict.fromkeys(SIDES, 0), 1
    most = SamplingLimit().calls(len(cases)) if most_calls is None else most_calls
    while True:
        questions = {check: _question(found, tolerances[check]) for check, found in results.items()}
        states = {check: question.state(look, len(tolerances)) for check, question in questions.items()}
        room, runs = room_left(most, spent, SIDES), sum(spent.values()) / len(cases)
        if "fails" in states.values():
            return Rehearsal(True, runs)
        results = {check: found for check, found in results.items() if states[check] == "open"}
        still = [OpenQuestion(questions[check], room, [check]) for check in results]
        if not (planned := next_round(still, history)):
            return Rehearsal(any(beyond(item.question.loss, item.question.allowed) for item in still), runs)
        spent[planned.side] += sum(planned.repeats.values())
        look += not planned.follow_up
        name = f"{planned.side}_follow_ups" if planned.follow_up else planned.side
        place = Draws._fields.index(name)
        for check, found in results.items():
            for case, times in planned.repeats.items():
                fields = list(found[case])
                fields[place] = (*getattr(found[case], name), *[draw(planned.side, check, case) for _ in range(times)])
                found[case] = Draws._make(fields)


def scores_by_check(runs: Iterable[Measured], suite: Suite) -> Scores:
    """Every score that these runs gave the suite's cases. A reused answer counts once."""
    found: dict[str, dict[str, list[float]]] = {check: {} for check in suite.instruments}
    seen = set()
    for run in runs:
        alike = [
            name
            for name, item in run.suite.instruments.items()
            if name in found and item.hash == suite.instruments[name].hash
        ]
        for case, samples in run.results.items():
            if case not in suite.cases or not suite.cases[case].pairs_with(run.suite.cases[case]):
                continue
            for repeat, sample in enumerate(samples):
                if (call := (case, sample.replays or (run.id, repeat))) not in seen:
                    seen.add(call)
                    for check in alike:
                        if isinstance(score := sample.scores.get(check), float):
                            found[check].setdefault(case, []).append(score)
    return {check: cases for check, cases in found.items() if cases}


def varied_cases(scores: Scores) -> Varied:
    return {check: {case for case, found in cases.items() if len(set(found)) > 1} for check, cases in scores.items()}


def flakiest(runs: Sequence[Measured], suite: Suite) -> dict[str, float]:
    """By case, worst first: how often a check gave it another result than its usual one, within one system."""
    odd, calls = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    by_system: dict[str, list[Measured]] = {}
    for run in runs:
        by_system.setdefault(run.run.system_hash or run.run.source_hash, []).append(run)
    repeated = (own for own in by_system.values() if own[1:] or any(found[1:] for found in own[0].results.values()))
    for own in repeated:
        for check, cases in scores_by_check(own, suite).items():
            for case, scores in cases.items():
                passed = sum(clears(score, suite.instruments[check].pass_at) for score in scores)
                odd[case, check] += min(passed, len(scores) - passed)
                calls[case, check] += len(scores) if len(scores) > 1 else 0
    rates = sorted(
        ((count / calls[key], key[0]) for key, count in odd.items() if count), key=lambda item: (-item[0], item[1])
    )
    found: dict[str, float] = {}
    for rate, case in rates:
        found.setdefault(case, rate)
    return found


def tolerances_of(requirements: Iterable[Requirement], scores: Scores) -> dict[str, float]:
    """Each scored check's strictest binding comparison."""
    found: dict[str, float] = {}
    for item in requirements:
        if isinstance(item.rule, Comparison) and item.metric in scores and not item.advisory:
            allowed = item.rule.allowed(fmean(map(fmean, scores[item.metric].values())))
            found[item.metric] = min(allowed, found.get(item.metric, allowed))
    return found


def expected_samples(scores: Scores, tolerances: Mapping[str, float], most_calls: int | None = None) -> int:
    """The extra calls that a harmless change should take, if each case goes on scoring as it has."""
    cases = sorted({case for check in tolerances for case in scores[check]})
    if not cases:
        return 0
    generator, history = random.Random(0), varied_cases(scores)

    def draw(side: SideName, check: str, case: str) -> float:
        return generator.choice(scores[check].get(case) or [1.0])

    trials = max(1, min(_MOST_TRIALS, _REHEARSED_CASES // len(cases)))
    runs = fmean(rehearse(cases, tolerances, draw, history, most_calls).extra_runs for _ in range(trials))
    return round(runs * len(cases))
