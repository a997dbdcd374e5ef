"""The verdict: each side's requirements are evaluated apart, and the worst reason that no approval clears wins."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from evreg.gating import coverage, needs, oversight
from evreg.gating.approvals import apply_approvals
from evreg.gating.context import Evaluation, SuiteContext
from evreg.gating.errors import evaluate_error_rate
from evreg.gating.inputs import GateInput
from evreg.gating.limits import evaluate_limit
from evreg.gating.overview import overview
from evreg.gating.preferences import evaluate_preference
from evreg.gating.requirements import Requirement, requirements_of, scope_of
from evreg.gating.safety import evaluate_high_impact, evaluate_safety
from evreg.gating.sampling import OpenQuestion
from evreg.gating.unmatched import unmatched_reasons
from evreg.models.project import Definitions
from evreg.models.verdict import (
    BASELINE,
    CANDIDATE,
    GateResult,
    Movement,
    Need,
    Reason,
    RuleResult,
    SuiteResult,
    rank,
    worst,
)

Evaluator = Callable[[SuiteContext, Requirement], Evaluation]
EVALUATORS: dict[str, Evaluator] = {
    "comparison": evaluate_limit,
    "gate": evaluate_limit,
    "preference": evaluate_preference,
    "safety": evaluate_safety,
    "errors": evaluate_error_rate,
    "high_impact": evaluate_high_impact,
}


def evaluate(context: SuiteContext, requirement: Requirement, evaluator: Evaluator | None = None) -> Evaluation:
    """It holds, fails, or is undecided with a need. An advisory one is only reported."""
    result = (evaluator or EVALUATORS[requirement.kind])(context, requirement)
    if not requirement.advisory:
        return result
    advice = ({"level": "pass", "message": f"advisory: {reason.message}", "need": None} for reason in result.reasons)
    return Evaluation(
        result.row, [reason.model_copy(update=edit) for reason, edit in zip(result.reasons, advice, strict=True)]
    )


def contexts_of(gate: GateInput, definitions: Definitions, author: str) -> list[SuiteContext]:
    """One side's flat list of requirements, suite by suite."""
    contexts = []
    for suite in gate.suites:
        if defined := suite.side(author).suite:
            recorded = any(record.run.deterministic for record in suite.side(author).records[:1])
            scope = scope_of(definitions, defined, gate.stage, gate.now.date(), recorded)
            if requirements := requirements_of(scope, gate.stage):
                contexts.append(SuiteContext(gate, suite, scope, author, requirements))
    tests = {
        (context.label, item.anchor, item.name)
        for context in contexts
        for item in context.requirements
        if item.kind == "comparison" and item.cases and not item.advisory
    }
    for context in contexts:
        context.family = max(1, len(tests))
    return contexts


@dataclass
class Findings:
    """All that was found, before approvals."""

    reasons: list[Reason]
    rows: list[RuleResult]
    open: list[tuple[Need, OpenQuestion]]
    own: list[SuiteContext]  # under the candidate's suites


def _evaluate_suite(context: SuiteContext, done: set[tuple[object, ...]], found: Findings) -> None:
    """`done` holds what was evaluated under another side's files in just the same way."""
    scope, suite = context.scope, context.suite
    if context.author == BASELINE:
        found.reasons += coverage.candidate_gaps(context)
    anchors = dict.fromkeys(item.anchor for item in context.requirements)
    gaps = {
        anchor: list(coverage.reference_gaps(context, anchor))
        for anchor in anchors
        if context.timeline().last.candidate.records
    }
    found.reasons += (reason for reasons in gaps.values() for reason in reasons)
    for requirement in context.requirements if gaps else ():
        settings = [(policy.calibration, policy.max_error_rate, policy.sampling) for policy in scope.policies.values()]
        key = context.label, scope.suite.hash, scope.deterministic, tuple(settings), requirement.key
        if key in done or not requirement.cases:
            continue
        done.add(key)
        stops = [reason for reason in gaps[requirement.anchor] if reason.code in ("series_break", "too_few_pairs")]
        if requirement.kind == "comparison":
            if requirement.metric in scope.suite.instruments and any(
                reason.subject.startswith(f"{context.label}: {requirement.metric} against") for reason in stops
            ):
                found.rows.append(context.row(requirement, stops, note="series_break"))
                continue
            requirement = replace(
                requirement, checks=context.comparable(requirement.checks, requirement.anchor) or requirement.checks
            )
        result = evaluate(context, requirement)
        if context.author == BASELINE and suite.candidate.suite and suite.candidate.suite.hash != scope.suite.hash:
            result = _as_baselines(context, result)
        found.reasons += result.reasons
        found.rows += filter(None, [result.row])
        found.open += filter(None, [result.open])


def _as_baselines(context: SuiteContext, result: Evaluation) -> Evaluation:
    """The baseline's version of an edited suite is shown only where it stops the change."""
    cases = f"{context.gate.baseline_name}'s cases"
    row = result.row if result.row and result.row.verdict != "pass" else None
    row = row and row.model_copy(update={"slice": ", ".join(filter(None, (row.slice, cases)))})
    stops = [reason for reason in result.reasons if reason.level != "pass"]
    told = [
        r.model_copy(update={"message": f"{r.message}, on {cases}"}) if r.code in ("regression", "gate_failed") else r
        for r in stops
    ]
    return Evaluation(row, told, result.open)


def find(gate: GateInput) -> Findings:
    own = contexts_of(gate, gate.candidate, CANDIDATE)
    lists = [(gate.candidate, own)]
    if gate.default_branch:
        lists.insert(
            0,
            (
                gate.default_branch,
                contexts_of(gate, replace(gate.default_branch, systems=gate.candidate.systems), CANDIDATE),
            ),
        )
    if gate.baseline.initialised:
        lists.insert(0, (gate.baseline, contexts_of(gate, gate.baseline, BASELINE)))
    found, done = Findings([], [], [], []), set[tuple[object, ...]]()
    for context in (context for _, contexts in lists for context in contexts):
        # The same suite under the same advisory checks pools the same results, whoever's it is.
        alike = (
            other
            for other in own
            if other.suite is context.suite and other.scope.suite.hash == context.scope.suite.hash
        )
        context.timelines = next(
            (o.timelines for o in alike if o.scope.advisory == context.scope.advisory), context.timelines
        )
    unmeasured = set()
    for context in own:
        if missing := coverage.unmeasured_candidate(context):
            unmeasured.add(context.label)
            found.reasons += filter(None, (coverage.unmeasured_reference(context, None), missing))
        else:
            found.own.append(context)
    for suite in gate.suites:
        if suite.candidate.imported and suite.candidate.suite is None:
            unmeasured.add(suite.label)
            found.reasons.append(coverage.not_imported(gate, suite))
    for definitions, contexts in lists:
        measured = [context for context in contexts if context.label not in unmeasured]
        for context in measured:
            _evaluate_suite(context, done, found)
        found.reasons += unmatched_reasons(gate, definitions, contexts, unmeasured)
        found.reasons += oversight.review_when_reasons(gate, definitions, measured)
    if not (own or unmeasured or any(suite.candidate.suite for suite in gate.suites)):
        message = f"{gate.candidate_name} has no suite and no recorded run, so nothing was measured"
        found.reasons.append(
            Reason(code="missing_run", level="refused", subject="suites", message=message, need=Need(kind="run"))
        )
    breaks = [reason for reason in found.reasons if reason.code == "series_break" and reason.level != "pass"]
    found.reasons += oversight.change_reasons(gate, breaks)
    return found


def _distinct(reasons: Sequence[Reason]) -> list[Reason]:
    """Both sides' files often give one reason twice. The worst stands, with the baseline's owners."""
    kept: dict[tuple[str, str], Reason] = {}
    for reason in reasons:
        first = kept.setdefault((reason.code, reason.subject), reason)
        if (rank(reason.level), reason.severity) > (rank(first.level), first.severity):
            kept[reason.code, reason.subject] = reason.model_copy(update={"owners": first.owners})
    return sorted(kept.values(), key=lambda reason: (-rank(reason.level), reason.need is not None))


def _suite_results(gate: GateInput, found: Findings) -> Iterator[SuiteResult]:
    contexts = {context.label: context for context in found.own}
    for suite in gate.suites:
        if context := contexts.get(suite.label):
            whole = (
                row
                for row in found.rows
                if row.suite == suite.label and row.kind == "comparison" and row.n and not (row.slice or row.against)
            )
            yield overview(
                context,
                {
                    row.metric: Movement(**row.model_dump(include=set(Movement.model_fields)))
                    for row in whole
                    if row.policy
                },
            )
        else:
            runs = [record.id for record in suite.baseline.records if record.run.purpose != "sample"]
            yield SuiteResult(suite=suite.name, holdout=suite.holdout, baseline_run=next(iter(runs), None))


def conclude(gate: GateInput, found: Findings, *, figures: bool = True) -> GateResult:
    """Without `figures`, the suites' metrics and slices are left out, which is quicker."""
    distinct = _distinct([needs.with_way_forward(gate, reason) for reason in found.reasons])
    reasons, approvals = apply_approvals(gate, [reason for reason in distinct if reason.level != "pass"])
    standing = [reason for reason in reasons if not reason.cleared_by]
    notes = [reason for reason in distinct if reason.level == "pass"]
    if gate.behind and any(reason.level == "block" for reason in standing):
        message = f"this branch is behind {gate.baseline_name}, whose newer work may be the cause: merge it"
        notes.insert(0, Reason(code="behind", level="pass", message=message))
    suites = list(_suite_results(gate, found)) if figures else []
    commands = needs.next_commands(gate, standing, suites)
    return GateResult(
        verdict=worst(reason.level for reason in standing),
        candidate=gate.candidate_name,
        baseline=gate.baseline_name,
        candidate_commit=gate.candidate_commit,
        baseline_commit=gate.baseline_commit,
        reasons=reasons,
        notes=notes,
        rules=found.rows,
        suites=suites,
        changes=list(gate.changes),
        approvals=approvals if reasons else [],
        overridden=any(reason.cleared_by and reason.level != "review" for reason in reasons),
        next_step=needs.next_step(gate, standing, commands),
        next_commands=commands,
    )


def decide(gate: GateInput) -> GateResult:
    return conclude(gate, find(gate))
