"""The way forward from a stop: the command that meets a need, and the one step to take next."""

import shlex
from collections.abc import Sequence

from evreg.gating.inputs import GateInput, SuiteInput
from evreg.hashing import short
from evreg.models.suite import suite_label
from evreg.models.verdict import CANDIDATE, Need, Reason, SuiteResult

# In the order in which they are met: a later kind may need what an earlier one gives, and costs more.
BY_MACHINE = ("join", "run", "rescore", "retry", "calibrate", "prefer", "sample")


def suite_of(gate: GateInput, need: Need) -> SuiteInput | None:
    return next((suite for suite in gate.suites if (suite.name, suite.holdout) == (need.suite, need.holdout)), None)


def is_for_machine(gate: GateInput, need: Need | None) -> bool:
    """Whether `gate --run` would try to meet it. Only a tool's own user can make results to import."""
    suite = need and suite_of(gate, need)
    if not (need and suite and need.kind in BY_MACHINE):
        return False
    if need.kind in ("calibrate", "prefer"):
        return need.afresh or need.kind == "prefer"
    return not (suite.candidate.imported or suite.side(need.side).imported)


def _command_to_measure(gate: GateInput, suite: SuiteInput, need: Need) -> str:
    side, source = suite.side(need.side), suite.side(need.suite_from)
    name, here = shlex.quote(source.suite.name if source.suite else need.suite), side.name in ("HEAD", "workspace")
    if suite.candidate.imported or side.imported:
        if need.kind == "rescore":
            graded = f"{side.name}'s answers under this change's graders"
            return f"evreg import FILE --suite {name} --rescores {side.name}  # {graded}"
        when = [f"at {side.name}"] * (not here) + ["after running the tool again"] * (need.kind == "retry")
        return f"evreg import FILE --suite {name}" + (f"  # {', '.join(when)}" if when else "")
    own = side is source or bool(side.suite and source.suite and side.suite.hash == source.suite.hash)
    at = "" if here else f" --at {side.name}"
    if need.kind == "retry":
        command = f"evreg run{f' {name}{at}' if at else ''} --retry-errors"
    elif need.kind == "rescore" and not (own and need.side == CANDIDATE):
        ours = suite.candidate
        at_hand = (
            ours.name in ("HEAD", "workspace") and ours.suite and source.suite and ours.suite.hash == source.suite.hash
        )
        elsewhere = "" if at_hand else f" --suite-from {source.name}"
        command = f"evreg rescore {side.name}{elsewhere}" + " --no-cache" * need.afresh
    elif own:
        command = f"evreg run{at}" + " --if-needed" * (need.kind != "run")
    else:
        command = f"evreg run {name} --at {side.name} --suite-from {source.name}"
    return command + (f" --environment {need.environment}" if need.environment else "") + " --holdout" * need.holdout


def _pair(gate: GateInput) -> str:
    return f"{gate.candidate_name} {gate.baseline_name}" + " --stage release" * (gate.stage == "release")


def command_for(gate: GateInput, need: Need | None) -> str | None:
    if need is None:
        return None
    pair = _pair(gate)
    if need.kind == "approve":
        first = "evreg init --key FILE  # first, in a change of its own"
        return f"evreg approve {pair} --reason TEXT --key FILE" if gate.trusted_definitions.signer_entries else first
    if need.kind == "sample":
        return f"evreg gate {pair} --run" if need.run else f"evreg confirm {pair}"
    if need.kind == "prefer":
        return f"evreg prefer {pair} --rubric {shlex.quote(need.rubric)}"
    if need.kind == "calibrate":
        return f"evreg calibrate {shlex.quote(need.rubric)}"
    if need.kind == "merge":
        return f"git merge {gate.baseline_name}"
    suite = suite_of(gate, need)
    return _command_to_measure(gate, suite, need) if suite else "evreg run"


def with_way_forward(gate: GateInput, reason: Reason) -> Reason:
    """A need that a machine tried and failed to meet is a refusal, with the real cause."""
    if reason.need and reason.need in gate.unmet:
        message = f"{reason.message}; {gate.unmet[reason.need]}"
        return reason.model_copy(update={"level": "pass" if reason.level == "pass" else "refused", "message": message})
    return reason.model_copy(update={"command": reason.command or command_for(gate, reason.need)})


def next_commands(gate: GateInput, standing: Sequence[Reason], suites: Sequence[SuiteResult]) -> list[str]:
    """What to do about the worst reasons, most useful first. Nothing else can help while they stand."""
    urgent = [reason for reason in standing if reason.level == standing[0].level]
    if final := [reason for reason in urgent if reason.level == "block" and reason.need is None]:
        reason = final[0]
        suite = next((item for item in suites if suite_label(item.suite, item.holdout) == reason.suite), None)
        run = reason.run or (suite and suite.candidate_run)
        case = reason.case or (suite and suite.regressed and suite.regressed[0].id)
        show = [f"evreg show {short(run)}" + (f" --case {shlex.quote(case)}" if case else "")] if run else []
        return [*show, *[f"git merge {gate.baseline_name}"] * gate.behind]
    by_machine = [reason for reason in urgent if reason.need and reason.need.kind in BY_MACHINE]
    ordered = sorted(by_machine, key=lambda reason: BY_MACHINE.index(reason.need.kind) if reason.need else 0)
    return list(dict.fromkeys(reason.command for reason in ordered or urgent if reason.command))


def next_step(gate: GateInput, standing: Sequence[Reason], commands: Sequence[str]) -> str | None:
    urgent = [reason for reason in standing if reason.level == standing[0].level]
    is_final = any(reason.level == "block" and reason.need is None for reason in urgent)
    if not is_final and any(is_for_machine(gate, reason.need) for reason in urgent):
        return f"evreg gate {_pair(gate)} --run"
    return next(iter(commands), None)
