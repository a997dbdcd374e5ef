"""What `gate --run` does next: the most urgent needs that a machine can meet, if any can change the verdict."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from evreg.gating.decision import Findings
from evreg.gating.inputs import GateInput
from evreg.gating.needs import BY_MACHINE, is_for_machine, suite_of
from evreg.gating.pooling import Lineage
from evreg.gating.sampling import Varied, next_round
from evreg.models.verdict import CANDIDATE, GateResult, Need

History = Callable[[Need], Varied]  # asked only when samples are planned


@dataclass(frozen=True)
class Step:
    """Work that meets one or more needs. A step with a `key` is tried only once in one command."""

    work: Need
    meets: tuple[Need, ...]
    key: object = None


def _key(gate: GateInput, need: Need) -> object:
    """A retry or a re-score is of the run, whichever of its records the need names."""
    suite = suite_of(gate, need)
    if need.kind in ("retry", "rescore") and need.run and suite:
        root = Lineage(suite.side(need.side).records).root(need.run)
        return (need.kind, root) if need.kind == "retry" else (need.kind, root, need.suite_from, need.afresh)
    return need.kind, need.rubric if need.kind == "calibrate" else need


def _steps(gate: GateInput, needs: Sequence[Need], tried: Collection[object]) -> list[Step]:
    """Where grading a run again was not enough, the side is run."""
    alike: dict[object, list[Need]] = {}
    for need in needs:
        alike.setdefault(_key(gate, need), []).append(need)
    steps = []
    for key, same in alike.items():
        run = same[0].but(kind="run", run=None)
        is_spent = same[0].kind == "rescore" and key in tried
        steps.append(Step(run, tuple(same), _key(gate, run)) if is_spent else Step(same[0], tuple(same), key))
    return steps


def _merged(needs: Collection[Need]) -> Need:
    """Samples of one side under one suite, as one."""
    repeats: dict[str, int] = {}
    for case, count in (item for need in needs for item in need.repeats):
        repeats[case] = max(count, repeats.get(case, 0))
    checks = tuple(sorted({check for need in needs for check in need.checks}))
    return next(iter(needs)).but(repeats=tuple(repeats.items()), checks=checks)


def _kind_of_sample(need: Need) -> tuple[object, ...]:
    return need.side, need.suite_from, need.follow_up, bool(need.repeats)


def _samples(needs: Collection[Need], found: Findings, history: History) -> Iterable[Step]:
    """One step for each suite, since what one sample shows decides the next."""
    for suite in dict.fromkeys((need.suite, need.holdout) for need in needs):
        own = [need for need in needs if (need.suite, need.holdout) == suite]
        first = max(own, key=lambda need: bool(need.repeats))
        alike = [need for need in own if _kind_of_sample(need) == _kind_of_sample(first)]
        if first.repeats:
            yield Step(_merged(alike), tuple(alike), _merged(alike) if first.run else None)
            continue
        questions = [(need, question) for need, question in found.open if need in alike]
        if planned := next_round([question for _, question in questions], history(first)):
            work = _merged([need for need, item in questions if planned.serves(item)])
            side, repeats = CANDIDATE if planned.side == "candidate" else first.side, tuple(planned.repeats.items())
            yield Step(work.but(side=side, repeats=repeats, follow_up=planned.follow_up), tuple(alike))


def next_steps(
    gate: GateInput,
    found: Findings,
    result: GateResult,
    tried: Collection[object],
    history: History,
    kinds: Collection[str] = BY_MACHINE,
) -> list[Step]:
    standing = [reason for reason in result.reasons if not reason.cleared_by]
    is_blocked = any(reason.level == "block" and reason.need is None for reason in standing)
    if is_blocked or (result.overridden and not standing):
        return []
    cleared = {(reason.code, reason.subject) for reason in result.reasons if reason.cleared_by}
    wanted = dict.fromkeys(reason.need for reason in found.reasons if (reason.code, reason.subject) not in cleared)
    needs = [need for need in wanted if need and need.kind in kinds and is_for_machine(gate, need)]
    for kind in BY_MACHINE:
        own = [need for need in needs if need.kind == kind and need not in gate.unmet]
        if kind == "sample":
            # While something else refuses or blocks, only a sample that asks about errors can change the verdict.
            stuck = any(reason.level != "review" for reason in standing)
            steps = list(_samples([need for need in own if need.run or not stuck], found, history))
        else:
            steps = _steps(gate, own, tried)
        if steps := [step for step in steps if step.key is None or step.key not in tried]:
            # The baseline goes first, so that the candidate can reuse its replies.
            theirs = [step for step in steps if step.work.side != CANDIDATE and kind == "run"]
            return theirs or steps
    return []
