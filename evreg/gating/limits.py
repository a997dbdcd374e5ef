"""One comparison, floor, ceiling or gap: it holds, fails, or is undecided with a need."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from evreg.describe import count, figure
from evreg.gating.context import Evaluation, SuiteContext
from evreg.gating.errors import through_errors
from evreg.gating.evidence import Change
from evreg.gating.looks import Finding, LimitTest
from evreg.gating.readings import Assume
from evreg.gating.requirements import Requirement
from evreg.gating.timeline import Look
from evreg.models.metrics import AMOUNTS
from evreg.models.verdict import Reason, Verdict, rank
from evreg.stats.paired import pair_up
from evreg.stats.power import detectable_drop
from evreg.stats.sequential import ALPHA

_FAILURE = {"comparison": "regression", "gate": "gate_failed"}


def _told(test: LimitTest, look: Look, why: str = "") -> str:
    if (seen := test.evidence(look)).is_breached:
        skipped = sum(cell.skipped for cell in seen.after.values())
        unjudged = f"; {count(skipped, 'case')} failed a required check, and went unjudged" if skipped else ""
        return seen.told(test.reference.name) + (f" ({why})" if why else "") + unjudged
    return f"{test.requirement.name} is within its {test.rule.limit}" + (f", but {why}" if why else "")


def _about(test: LimitTest) -> dict[str, Any]:
    required, loss = test.requirement, test.evidence(test.looks[-1]).loss
    return {"metric": required.metric, "owners": test.context.owners(required), "severity": max(0.0, loss)}


def _reason(test: LimitTest, code: str, message: str, level: Verdict | None = None, **more: Any) -> Reason:
    return test.context.reason(code, test.requirement.subject, message, level, **_about(test) | more)


def _undecided(test: LimitTest, found: Finding) -> Evaluation:
    """The worst of the unknown results does not hold, and their best does not fail."""
    context, last = test.context, test.looks[-1]
    failed = last.candidate.errors(test.evidence(last).ours, test.checks)
    told, without_errors = _told(test, last), test.finding(Assume.NO_ERRORS).verdict
    is_breached = test.evidence(last).is_breached  # within its limit, it only waits for samples
    if (failed and is_breached and rank(without_errors) < rank(found.verdict)) or not test.evidence(last).size:
        reason = through_errors(context, failed, test.checks, test.requirement.subject, told, **_about(test))
        return Evaluation(reasons=[reason])
    if (is_breached and rank(test.finding(Assume.BEST).verdict) < rank(without_errors)) or found.verdict == "block":
        return Evaluation(reasons=[_reason(test, "uncertain", f"{told}, unless uncertain verdicts pass")])
    # Asking the failed cases again is cheaper than any sample.
    unretried = [result.record.id for result in failed.values() if result.record.run.purpose != "retry"]
    need = context.need("retry", run=unretried[0]) if unretried and found.need else found.need
    reason = _reason(test, "unconfirmed", _told(test, last, found.why), need=need)
    return Evaluation(reasons=[reason], open=(found.need, found.open) if found.need and found.open else None)


def _disputed(test: LimitTest) -> Iterator[Reason]:
    """A poor run of the baseline, recorded after the candidate's, must not turn a doubt into a pass."""
    first, last, required = test.looks[0], test.looks[-1], test.requirement
    is_rerun = any(record.run.purpose == "measure" for record in last.baseline.records[len(first.baseline.records) :])
    if is_rerun and test.at(first, Assume.WORST).verdict != "pass":
        old, new = (test.evidence(look).before for look in (first, last))
        moved = pair_up(required.metric, old, new, required.cases, required.scope.suite, required.worse)
        if moved.p_worse <= ALPHA and not last.sampled:
            change = f"from {figure(moved.baseline)} to {figure(moved.candidate)}"
            message = f"{required.name} holds only because a later run of the baseline moved it {change}"
            yield _reason(test, "baseline_disputed", message, severity=moved.loss)


def _underpowered(test: LimitTest) -> Iterator[Reason]:
    seen, rule = test.evidence(test.looks[-1]), test.rule
    if seen.look.sampled or test.context.gate.sampling or not test.is_noisy or rule.by or rule.metric in AMOUNTS:
        return
    if isinstance(seen, Change) and seen.size and seen.allowed and not seen.is_exact:
        if (detectable := detectable_drop(seen.paired.changes)) > seen.allowed:
            shows = f"one run of {seen.size:,} cases reliably shows only a change of {detectable:.2g}"
            yield _reason(test, "underpowered", f"{shows} in {test.requirement.name}, which has a {rule.limit}")


def _evaluate(test: LimitTest) -> Evaluation:
    last = test.looks[-1]
    seen, found = test.evidence(last), test.finding(Assume.WORST)
    if block := test.standing_block():
        look, message = block[0], _told(test, block[0], block[1].why)
        message += "" if look is last else "; later runs do not lift a block"
        failure = _reason(test, _FAILURE[test.requirement.kind], message, severity=test.severity(look))
        result = Evaluation(reasons=[failure])
    elif found.verdict != "pass" or (seen.has_only_errors and not seen.unknown):
        result = _undecided(test, found)
    else:
        notes = [_reason(test, found.note, _told(test, last, found.why))] if found.note else []
        result = Evaluation(reasons=[*notes, *_disputed(test)])
    if seen.unknown:
        message = f"{test.requirement.name} is unknown on one side for {seen.unknown:,} cases"
        result.reasons.append(_reason(test, "unknown_values", message, severity=seen.unknown))
    result.reasons += _underpowered(test)
    return result


def _figures(test: LimitTest, reasons: list[Reason]) -> dict[str, Any]:
    """For its row of the table."""
    last = test.looks[-1]
    seen, recorded = test.evidence(last), test.evidence(last, Assume.RECORDED)
    found = recorded.movement().model_dump(exclude={"agreement"})
    if isinstance(recorded, Change):
        found["p_adjusted"] = min(1.0, seen.p_unsampled * test.context.family)
        found["note"] = next((reason.code for reason in reasons if reason.code != "underpowered"), "")
    elif test.requirement.groups:
        found["note"] = recorded.gap
    if last.sampled and test.may_sample and seen.size and not seen.is_exact:
        found["ruled_out"] = seen.question.at_most
    return found


def _with_edits(kept: LimitTest, result: Evaluation) -> LimitTest:
    """The same limit on the cases and checks that the change edits too. A failure only there needs a person."""
    context, requirement = kept.context, kept.requirement
    whole = LimitTest(context, requirement, requirement.checks)
    seen = whole.evidence(whole.looks[-1])
    if len(seen.ours) < len(requirement.cases):
        return kept
    if seen.is_breached and all(reason.level == "pass" for reason in result.reasons):
        message = _told(whole, seen.look, "counting the cases and checks that this change edits or removes")
        owners = context.case_owners if kept.checks == requirement.checks else context.owners(requirement)
        result.reasons = [_reason(whole, _FAILURE[requirement.kind], message, "review", owners=owners)]
    return whole


def evaluate_limit(context: SuiteContext, requirement: Requirement) -> Evaluation:
    if requirement.kind == "comparison" and requirement.checks:
        # `pass_rate` is compared over the checks that both sides have scores of.
        if not (comparable := context.comparable(requirement.checks, requirement.anchor)):
            theirs = context.reference(requirement.anchor)
            is_broken = theirs.records and theirs.suite and requirement.metric in theirs.suite.instruments
            row = context.row(requirement, [], verdict="refused", note="series_break")
            return Evaluation(row if is_broken else None)
        requirement = replace(requirement, checks=comparable)
    test = LimitTest(context, requirement, *context.edits_for(requirement))
    result = _evaluate(test)
    shown = _with_edits(test, result) if test.edited or test.checks != requirement.checks else test
    if not (shown.evidence(shown.looks[-1]).size or result.reasons):
        return result  # its cases are new, so there is nothing to compare
    is_blocked = all(map(context.may_block, test.checks)) and any(one.level == "block" for one in result.reasons)
    if not is_blocked and (doubts := context.uncalibrated(test.checks).values()):
        # A judge that has not earned trust can neither pass nor block.
        result = Evaluation(reasons=[_reason(test, "uncalibrated_judge", why, need=need) for why, need in doubts])
    result.row = context.row(requirement, result.reasons, **_figures(shown, result.reasons))
    return result
