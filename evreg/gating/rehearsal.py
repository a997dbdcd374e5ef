"""The sampled test and its planner, played on made-up results. `evreg power` and the benchmarks use it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from evreg.gating.noise import SIDES, Draws, Question, SideName, beyond, default_detect
from evreg.gating.sampling import OpenQuestion, Varied, next_round, room_left
from evreg.models.policy import SamplingLimit
from evreg.stats.repeats import average

Draw = Callable[[SideName, str, str], float]  # a side's next score of a check on a case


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
