"""Putting one output to its checks, cheapest first."""

from collections.abc import Mapping, Sequence

from evreg.checks.base import Fields, InstantCheck, SlowCheck
from evreg.definitions.instruments import LoadedCheck
from evreg.errors import EvregError
from evreg.models.metrics import EPSILON
from evreg.models.outcomes import CheckEvidence, Outcome, Unscored, one_line
from evreg.systems.bench import Bench


def _rung(loaded: LoadedCheck) -> tuple[bool, bool, bool]:
    check = loaded.check
    return isinstance(check, SlowCheck), getattr(check, "costly", False), not check.required


def _stored(outcome: Outcome, bench: Bench) -> CheckEvidence:
    score = outcome.score
    if not isinstance(score, Unscored) and not (isinstance(score, int | float) and 0 <= score <= 1):
        return CheckEvidence(score=Unscored.ERROR, message=f"the score {score!r} is not between 0 and 1")
    evidence = CheckEvidence(score=score if isinstance(score, Unscored) else float(score))
    if outcome.message:
        evidence["message"] = one_line(bench.redactor.text(outcome.message))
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


async def score(
    checks: Sequence[LoadedCheck], case: Fields, output: Fields, bench: Bench, kept: Mapping[str, CheckEvidence]
) -> dict[str, CheckEvidence]:
    """`kept` holds outcomes that stand from an earlier pass."""
    done = dict(kept)
    for loaded in sorted(checks, key=_rung):
        if loaded.name in done:
            continue
        check = loaded.check
        try:
            if isinstance(check, InstantCheck):
                outcome = check.score(case, output)
            else:
                assert isinstance(check, SlowCheck)
                outcome = (check.costly and _held_back(checks, done)) or await check.grade(case, output, bench)
        except EvregError:
            raise
        except Exception as error:
            outcome = Outcome.error(f"{type(error).__name__}: {error}")
        done[loaded.name] = _stored(outcome, bench)
    return done
