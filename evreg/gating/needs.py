"""The way forward from a stop: the command that meets a need, and the one step to take next."""

import shlex
from collections.abc import Sequence

from evreg.gating.inputs import GateInput, SideRuns, SuiteInput
from evreg.gating.reasons import APPROVE
from evreg.hashing import short
from evreg.models.metrics import AMOUNTS
from evreg.models.suite import suite_label
from evreg.models.verdict import CANDIDATE, Need, Reason, SuiteResult

_HERE = ("HEAD", "workspace")
BY_JUDGE = ("calibrate", "prefer")
# In the order in which they are met: a later kind may need what an earlier one gives, and costs more.
BY_MACHINE = ("join", "run", "rescore", "retry", *BY_JUDGE, "sample")


def suite_of(gate: GateInput, need: Need) -> SuiteInput | None:
    return next((suite for suite in gate.suites if (suite.name, suite.holdout) == (need.suite, need.holdout)), None)


def is_for_machine(gate: GateInput, need: Need | None) -> bool:
    """Whether `gate --run` would try to meet it. Only a tool's own user can make results to import."""
    suite = need and suite_of(gate, need)
    if not (need and suite and need.kind in BY_MACHINE):
        return False
    if need.kind in BY_JUDGE:
        return need.afresh or need.kind == "prefer"
    return not (suite.candidate.imported or suite.side(need.side).imported)


def _has_suite_of(side: SideRuns, other: SideRuns) -> bool:
    return bool(side.suite and other.suite and side.suite.hash == other.suite.hash)


def _command_to_measure(suite: SuiteInput, need: Need) -> str:
    side, source = suite.side(need.side), suite.side(need.suite_from)
    name, here = shlex.quote(source.suite.name if source.suite else need.suite), side.name in _HERE
    if suite.candidate.imported or side.imported:
        if need.kind == "rescore":
            graded = f"{side.name}'s answers under this change's graders"
            return f"evreg import FILE --suite {name} --rescores {side.name}  # {graded}"
        when = [f"at {side.name}"] * (not here) + ["after running the tool again"] * (need.kind == "retry")
        return f"evreg import FILE --suite {name}" + (f"  # {', '.join(when)}" if when else "")
    own, at = side is source or _has_suite_of(side, source), "" if here else f" --at {side.name}"
    if need.kind == "retry":
        command = f"evreg run{f' {name}{at}' if at else ''} --retry-errors"
    elif need.kind == "rescore" and not (own and need.side == CANDIDATE):
        at_hand = suite.candidate.name in _HERE and _has_suite_of(suite.candidate, source)
        elsewhere = "" if at_hand else f" --suite-from {source.name}"
        command = f"evreg rescore {side.name}{elsewhere}" + " --no-cache" * need.afresh
    elif own:
        command = f"evreg run{at}" + " --if-needed" * (need.kind != "run")
    else:
        command = f"evreg run {name} --at {side.name} --suite-from {source.name}"
    return command + (f" --environment {need.environment}" if need.environment else "") + " --holdout" * need.holdout


def _pair(gate: GateInput) -> str:
    return f"{gate.candidate_name} {gate.baseline_name}" + " --stage release" * (gate.stage == "release")


def command_to_run(gate: GateInput) -> str:
    return f"evreg gate {_pair(gate)}" + "".join(f" --suite {shlex.quote(name)}" for name in gate.only) + " --run"


def command_for(gate: GateInput, need: Need | None) -> str | None:
    if need is None:
        return None
    pair = _pair(gate)
    if need.kind == "approve" and not gate.trusted_definitions.signer_entries:
        return "evreg init --key FILE  # an approval is needed, and nobody may sign one until a key is on the baseline"
    commands = {
        "approve": f"evreg approve {pair} --reason TEXT --key FILE",
        "sample": command_to_run(gate) if need.run else f"evreg confirm {pair}",
        "prefer": f"evreg prefer {pair} --rubric {shlex.quote(need.rubric)}",
        "calibrate": f"evreg calibrate {shlex.quote(need.rubric)}",
        "merge": f"git merge {gate.baseline_name}",
    }
    suite = suite_of(gate, need)
    return commands.get(need.kind) or (_command_to_measure(suite, need) if suite else "evreg run")


def with_way_forward(gate: GateInput, reason: Reason) -> Reason:
    """A need that a machine tried and failed to meet is a refusal, with the real cause."""
    if reason.need and reason.need in gate.unmet:
        message = f"{reason.message}; {gate.unmet[reason.need]}"
        return reason.but(level="pass" if reason.level == "pass" else "refused", message=message)
    if reason.level == "refused" and reason.need == APPROVE:
        return reason  # its message says what to mend, and only an override could clear it
    return reason.but(command=reason.command or command_for(gate, reason.need))


def _to_look(gate: GateInput, reason: Reason, suites: Sequence[SuiteResult]) -> list[str]:
    suite = next((item for item in suites if suite_label(item.suite, item.holdout) == reason.suite), None)
    run = reason.run or (suite and suite.candidate_run)
    case = reason.case or (suite and suite.regressed and reason.metric not in AMOUNTS and suite.regressed[0].id)
    show = [f"evreg show {short(run)}" + (f" --case {shlex.quote(case)}" if case else "")] if run else []
    return [*show, *[f"git merge {gate.baseline_name}"] * gate.behind]


def _after_trying(gate: GateInput, urgent: Sequence[Reason]) -> list[str]:
    """For a refusal that `gate --run` could not mend."""
    again = f"{command_to_run(gate)}  # once that is mended"
    if any(reason.code == "ambiguous_run" for reason in urgent):
        return [f"evreg gate {_pair(gate)} --model-hash PREFIX"]
    if errors := [reason for reason in urgent if reason.code == "errors" and is_for_machine(gate, reason.need)]:
        return [again, *_to_look(gate, errors[0], ())]
    needs = [reason.need for reason in urgent if reason.need and reason.need in gate.unmet]
    if any(need.side != CANDIDATE for need in needs) and gate.trusted_definitions.signer_entries:
        # If the other side cannot be measured at all, only a person can let the change through.
        return [again, f"{command_for(gate, APPROVE)} --override"]
    return [again] if needs else []


def way_forward(
    gate: GateInput, standing: Sequence[Reason], notes: Sequence[Reason], suites: Sequence[SuiteResult]
) -> tuple[str | None, list[str]]:
    """The one command to run, and the single commands that do the same. Only the worst reasons can be helped."""
    if not standing:
        return None, []
    level = standing[0].level
    urgent = [reason for reason in standing if reason.level == level]
    if level == "block" and (gate.is_exhausted or not all(reason.need for reason in urgent)):
        commands = _to_look(gate, urgent[0], suites)
    elif level == "review" and gate.is_exhausted:
        commands = list(filter(None, [command_for(gate, APPROVE)]))
    elif not (gate.is_exhausted and (commands := _after_trying(gate, urgent))):
        order = (*BY_MACHINE, "merge", "approve")
        ordered = sorted(urgent, key=lambda reason: order.index(reason.need.kind if reason.need else "approve"))
        needed = [reason for reason in ordered if reason.need != APPROVE] or ordered
        commands = list(dict.fromkeys(reason.command for reason in needed if reason.command))
        # Whoever approves an edit to cases should first see what it would hide.
        unseen = [note for note in notes if note.code == "unmeasured"]
        if any(is_for_machine(gate, reason.need) and reason.need not in gate.unmet for reason in (*urgent, *unseen)):
            return command_to_run(gate), commands
    return next(iter(commands), None), commands
