"""Putting one output to its checks, cheapest first."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

from evreg.checks.base import Case, Check, InstantCheck, Output, SlowCheck, Unreadable, worst
from evreg.checks.turns import chosen_turns, whole_conversation
from evreg.errors import EvregError
from evreg.models.metrics import EPSILON
from evreg.models.outcomes import CheckEvidence, Outcome, Unscored, one_line
from evreg.project.instruments import LoadedCheck
from evreg.systems.outputs import UNFINISHED
from evreg.systems.run_context import RunContext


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


async def _outcome(check: Check, case: Case, output: Output, run_context: RunContext) -> Outcome:
    try:
        if cut_off := check.cut_off_outcome(case, output):
            return cut_off
        if isinstance(check, InstantCheck):
            return check.score(case, output)
        assert isinstance(check, SlowCheck)
        return await check.grade(case, output, run_context)
    except EvregError:
        raise
    except Unreadable as error:
        return error.outcome
    except Exception as error:
        return Outcome.error(f"{type(error).__name__}: {error}")


async def _by_turn(check: Check, case: Case, output: Output, run_context: RunContext) -> Outcome:
    assert check.turn
    try:
        turns = chosen_turns(case, output, check.turn)
    except Unreadable as error:
        return error.outcome
    return worst({f"turn {number}": await _outcome(check, *seen, run_context) for number, seen in turns.items()})


async def _advisory_outcome(
    loaded: LoadedCheck, case: Case, seen: Case, output: Output, run_context: RunContext
) -> Outcome:
    """Once such a check cannot go on, it gives errors and the run goes on without it."""
    if loaded.name not in run_context.given_up:
        with run_context.tolerating(loaded.name):
            if loaded.check.turn:
                return await _by_turn(loaded.check, case, output, run_context)
            return await _outcome(loaded.check, seen, output, run_context)
    return Outcome.error(run_context.given_up[loaded.name])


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
    case, output = Case(case), Output(output)
    done, seen = dict(kept), whole_conversation(case, output)
    for loaded in sorted(checks, key=attrgetter("scoring_order")):
        if loaded.name in done:
            continue
        check = loaded.check
        if check.costly and (held := _held_back(checks, done)):
            outcome = held
        elif loaded.name in run_context.advisory:
            outcome = await _advisory_outcome(loaded, case, seen, output, run_context)
        elif check.turn:
            outcome = await _by_turn(check, case, output, run_context)
        else:
            outcome = await _outcome(check, seen, output, run_context)
        if outcome.score == 1 and check.reads_text and not output.text and output.is_cut_off:
            outcome = Outcome(Unscored.UNCERTAIN, "the reply was cut off before its answer began")
        if outcome.score != 1 and (details := check.unscored_details(seen)):
            outcome = replace(outcome, details={**details, **outcome.details})
        done[loaded.name] = _stored(outcome, run_context)
    return done
