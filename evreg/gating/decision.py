"""The verdict: each side's requirements are evaluated apart, and the worst reason that no approval clears wins."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from evreg.gating import baseline_coverage, coverage, needs, oversight
from evreg.gating.approvals import apply_approvals
from evreg.gating.context import Evaluation, SuiteContext
from evreg.gating.errors import evaluate_error_rate
from evreg.gating.inputs import GateInput
from evreg.gating.limits import evaluate_limit
from evreg.gating.overview import overview
from evreg.gating.preferences import evaluate_preference
from evreg.gating.reasons import APPROVE, reason
from evreg.gating.requirements import Requirement, requirements_of, scope_of
from evreg.gating.safety import evaluate_high_impact, evaluate_safety
from evreg.gating.sampling import OpenQuestion
from evreg.gating.unmatched import unmatched_reasons
from evreg.models.project import Definitions
from evreg.models.verdict import BASELINE, CANDIDATE, GateResult, Need, Reason, RuleResult, rank, worst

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
    note = {"level": "pass", "need": None}
    advice = [item.model_copy(update=note | {"message": f"advisory: {item.message}"}) for item in result.reasons]
    return Evaluation(result.row, advice)


def contexts_of(gate: GateInput, definitions: Definitions, author: str) -> list[SuiteContext]:
    """One side's flat list of requirements, suite by suite."""
    contexts = []
    for suite in gate.suites:
        if defined := suite.side(author).suite:
            recorded = any(record.run.deterministic for record in suite.side(author).records[:1])
            scope = scope_of(definitions, defined, gate.stage, gate.now.date(), recorded)
            if requirements := requirements_of(scope, gate.stage):
                contexts.append(SuiteContext(gate, suite, scope, author, requirements))
    tests = {(context.label, item.anchor, item.name) for context in contexts for item in context.comparisons}
    for context in contexts:
        context.family = max(1, len(tests))
    return contexts


@dataclass
class Findings:
    """All that was found, before approvals."""

    reasons: list[Reason] = field(default_factory=list)
    rows: list[RuleResult] = field(default_factory=list)
    open: list[tuple[Need, OpenQuestion]] = field(default_factory=list)
    measured: dict[str, SuiteContext] = field(default_factory=dict)  # the candidate's own suites, by label
    used: set[str] = field(default_factory=set)  # the ids of the records that were pooled
    own: set[tuple[object, ...]] = field(default_factory=set)  # the keys of the candidate's requirements
    evaluated: set[tuple[object, ...]] = field(default_factory=set)  # so that what both sides ask is done once


def _as_baselines(context: SuiteContext, result: Evaluation) -> Evaluation:
    """The baseline's version of an edited suite is shown only where it stops the change."""
    cases, row = f"{context.gate.baseline_name}'s cases", None
    if result.row and result.row.verdict != "pass":
        row = result.row.model_copy(update={"slice": ", ".join(filter(None, (result.row.slice, cases)))})
    stops = [
        item.model_copy(update={"message": f"{item.message}, on {cases}"}) if item.code == "gate_failed" else item
        for item in result.reasons
        if item.level != "pass"
    ]
    return Evaluation(row, stops, result.open)


def _for_a_person(result: Evaluation) -> Evaluation:
    """The baseline fails its own rule, and the change drops that rule. With the same system, that hides nothing."""
    update = {"level": "review", "need": APPROVE}
    reasons = [item.model_copy(update=update) if item.level == "block" else item for item in result.reasons]
    row = result.row and result.row.model_copy(update={"verdict": worst(item.level for item in reasons)})
    return Evaluation(row, reasons, result.open)


def evaluate_suite(context: SuiteContext, found: Findings) -> None:
    if context.author == BASELINE:
        found.reasons += coverage.gaps_under_baselines_suite(context)
    if not context.timeline().last.candidate.records:
        return
    for anchor in dict.fromkeys(item.anchor for item in context.requirements):
        found.reasons += baseline_coverage.gaps(context, anchor)
    is_unchanged = context.author == BASELINE and context.has_same_system
    for requirement in context.requirements:
        key = context.key_of(requirement)
        if key in found.evaluated or not requirement.cases:
            continue
        found.evaluated.add(key)
        result = evaluate(context, requirement)
        if is_unchanged and key not in found.own:
            result = _for_a_person(result)
        if context.is_edited:
            result = _as_baselines(context, result)
        found.reasons += result.reasons
        found.rows += filter(None, [result.row])
        found.open += filter(None, [result.open])


def _lists(gate: GateInput) -> list[tuple[Definitions, list[SuiteContext]]]:
    """The baseline's come first, so that a rule which both sides state is attributed to it."""
    sides = [(gate.baseline, BASELINE)] * gate.baseline.initialised
    if gate.default_branch:
        sides.append((replace(gate.default_branch, systems=gate.candidate.systems), CANDIDATE))
    lists = [(side, contexts_of(gate, side, author)) for side, author in (*sides, (gate.candidate, CANDIDATE))]
    shared: dict[tuple[object, ...], SuiteContext] = {}
    for context in (context for _, contexts in lists for context in contexts):
        # The same suite under the same advisory checks pools the same results, whoever's it is.
        key = context.label, context.scope.suite.hash, frozenset(context.scope.advisory)
        context.timelines = shared.setdefault(key, context).timelines
    return lists


def find(gate: GateInput) -> Findings:
    lists, found = _lists(gate), Findings()
    unmeasured = {suite.label: [coverage.not_imported(gate, suite)] for suite in gate.suites if suite.awaits_import}
    for context in lists[-1][1]:
        found.own |= set(map(context.key_of, context.requirements))
        if missing := coverage.unmeasured(context):
            unmeasured[context.label] = list(filter(None, (baseline_coverage.unmeasured(context, None), missing)))
        else:
            found.measured[context.label] = context
    found.reasons += (item for reasons in unmeasured.values() for item in reasons)
    for definitions, contexts in lists:
        measured = [context for context in contexts if context.label not in unmeasured]
        for context in measured:
            evaluate_suite(context, found)
        found.used.update(name for context in contexts for name in context.used_records)
        found.reasons += unmatched_reasons(gate, definitions, contexts, unmeasured)
        found.reasons += oversight.review_when_reasons(gate, definitions, measured)
    if not (unmeasured or any(suite.candidate.suite for suite in gate.suites)):
        message = f"{gate.candidate_name} has no suite and no recorded run, so nothing was measured"
        found.reasons.append(reason("missing_run", "suites", message, need=Need(kind="run")))
    broken = {item.suite for item in found.reasons if item.code == "series_break" and item.level != "pass"}
    found.reasons += oversight.change_reasons(gate, broken)
    return found


def _distinct(reasons: Sequence[Reason]) -> list[Reason]:
    """Both sides' files often give one reason twice. The worst stands, with the baseline's owners."""
    kept: dict[tuple[str, str], Reason] = {}
    for item in reasons:
        first = kept.setdefault((item.code, item.subject), item)
        if (rank(item.level), item.severity) > (rank(first.level), first.severity):
            kept[item.code, item.subject] = item.model_copy(update={"owners": first.owners})
    return sorted(kept.values(), key=lambda item: (-rank(item.level), item.need is not None))


def conclude(gate: GateInput, found: Findings, *, figures: bool = True) -> GateResult:
    """Without `figures`, the suites' metrics and slices are left out, which is quicker."""
    distinct = _distinct([needs.with_way_forward(gate, item) for item in found.reasons])
    reasons, approvals = apply_approvals(gate, [item for item in distinct if item.level != "pass"])
    standing = [item for item in reasons if not item.cleared_by]
    notes = [item for item in distinct if item.level == "pass"]
    if gate.behind and any(item.level == "block" for item in standing):
        message = f"this branch is behind {gate.baseline_name}, whose newer work may be the cause: merge it"
        notes.insert(0, reason("behind", "", message, "pass"))
    suites = [overview(suite, found.measured.get(suite.label), found.rows) for suite in gate.suites if figures]
    step, commands = needs.way_forward(gate, standing, notes, suites)
    return GateResult(
        verdict=worst(item.level for item in standing),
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
        overridden=any(item.cleared_by and item.level != "review" for item in reasons),
        next_step=step,
        next_commands=commands,
    )
