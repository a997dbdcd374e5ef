"""Putting one output to its checks, cheapest first."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

from evreg.checks.base import Case, Output, Unreadable, worst
from evreg.checks.turns import chosen_turns, whole_conversation
from evreg.errors import EvregError
from evreg.models.metrics import EPSILON
from evreg.models.outcomes import PASSED, CheckEvidence, Outcome, Unscored, one_line
from evreg.project.instruments import LoadedCheck
from evreg.systems.outputs import UNFINISHED
from evreg.systems.run_context import RunContext

_SCORING_ORDER = attrgetter("scoring_order")


def _stored(outcome: Outcome, run_context: RunContext) -> CheckEvidence:
    score = outcome.score
    if isinstance(score, (float, int)) and 0 <= score <= 1:
        score = float(score)
    elif not isinstance(score, Unscored):
        return CheckEvidence(score=Unscored.ERROR, message=f"the score {score!r} is not between 0 and 1")
    evidence: CheckEvidence = {"score": score}
    if outcome.message:
        evidence["message"] = one_line(run_context.redactor.text(outcome.message))
    if outcome.details:
        evidence["details"] = dict(outcome.details)
    return evidence


def _held_back(checks: Sequence[LoadedCheck], done: Mapping[str, CheckEvidence]) -> Outcome | None:
    for loaded in checks:
        if loaded.check.required and loaded.name in done:
            score = done[loaded.name]["score"]
            if isinstance(score, str):
                return Outcome(Unscored(score), f"not graded: the required check {loaded.name} gave no score")
            if score < loaded.instrument.pass_at - EPSILON:
                return Outcome(Unscored.SKIPPED, f"not graded: the required check {loaded.name} failed")
    return None


async def _outcome(loaded: LoadedCheck, case: Case, output: Output, cut_off: bool, run_context: RunContext) -> Outcome:
    check: Any = loaded.check
    try:
        if cut_off and (instead := loaded.check.cut_off_outcome(case, output)):
            return instead
        outcome: Outcome = await check.grade(case, output, run_context) if loaded.is_slow else check.score(case, output)
        return outcome
    except EvregError:
        raise
    except Unreadable as error:
        return error.outcome
    except Exception as error:
        return Outcome.error(f"{type(error).__name__}: {error}")


async def _by_turn(loaded: LoadedCheck, case: Case, output: Output, run_context: RunContext) -> Outcome:
    assert loaded.check.turn
    try:
        turns = chosen_turns(case, output, loaded.check.turn)
    except Unreadable as error:
        return error.outcome
    outcomes = {
        f"turn {number}": await _outcome(loaded, heard, reply, reply.is_cut_off, run_context)
        for number, (heard, reply) in turns.items()
    }
    return worst(outcomes)


def unanswered(checks: Sequence[LoadedCheck], case: Mapping[str, Any]) -> dict[str, CheckEvidence]:
    """The outcomes of a case whose call failed."""
    outcomes = {loaded.name: CheckEvidence(score=Unscored.ERROR) for loaded in checks}
    for loaded in checks:
        if details := loaded.check.unscored_details(Case(case)):
            outcomes[loaded.name]["details"] = details
    return outcomes


async def score(
    checks: Sequence[LoadedCheck],
    case: Mapping[str, Any],
    output: Mapping[str, Any],
    run_context: RunContext,
    kept: Mapping[str, CheckEvidence],
) -> dict[str, CheckEvidence]:
    """`kept` holds outcomes that stand from an earlier pass."""
    if output.get(UNFINISHED):
        return unanswered(checks, case)
    case, output = Case(case), output if isinstance(output, Output) else Output(output)
    done, seen, cut_off = dict(kept), whole_conversation(case, output), output.is_cut_off
    for loaded in sorted(checks, key=_SCORING_ORDER):
        name, check = loaded.name, loaded.check
        if name in done:
            continue
        try:
            if check.costly and (held := _held_back(checks, done)):
                outcome = held
            elif name in run_context.advisory and name in run_context.given_up:
                outcome = Outcome.error(run_context.given_up[name])
            elif check.turn:
                outcome = await _by_turn(loaded, case, output, run_context)
            else:
                outcome = await _outcome(loaded, seen, output, cut_off, run_context)
        except EvregError:
            # Once an advisory check cannot go on, it gives errors and the run goes on without it.
            with run_context.tolerating(name):
                raise
            outcome = Outcome.error(run_context.given_up[name])
        if cut_off and outcome.score == 1 and check.reads_text and not output.text:
            outcome = replace(
                outcome, score=Unscored.UNCERTAIN, message="the reply was cut off before its answer began"
            )
        if outcome.score != 1 and (details := check.unscored_details(seen)):
            outcome = replace(outcome, details={**details, **outcome.details})
        done[name] = {"score": 1.0} if outcome is PASSED else _stored(outcome, run_context)
    return done
