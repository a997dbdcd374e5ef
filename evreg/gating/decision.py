"""The verdict: each side's requirements are evaluated apart, and the worst reason that no approval clears wins."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from evreg.describe import some
from evreg.gating import baseline_coverage, coverage, needs, oversight
from evreg.gating.approvals import apply_approvals
from evreg.gating.context import Evaluation, SuiteContext, Timelines
from evreg.gating.errors import evaluate_error_rate
from evreg.gating.inputs import GateInput
from evreg.gating.limits import evaluate_limit
from evreg.gating.preferences import evaluate_preference
from evreg.gating.reasons import APPROVE, reason
from evreg.gating.requirements import Requirement, scope_of
from evreg.gating.safety import evaluate_high_impact, evaluate_safety
from evreg.gating.sampling import OpenQuestion
from evreg.gating.unmatched import unmatched_reasons
from evreg.models.project import Definitions
from evreg.models.verdict import BASELINE, CANDIDATE, GateResult, Need, Reason, RuleResult, SuiteResult, rank, worst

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
    advice = [item.but(level="pass", need=None, message=f"advisory: {item.message}") for item in result.reasons]
    return Evaluation(result.row, advice)


def contexts_of(
    gate: GateInput, definitions: Definitions, author: str, timelines: Timelines | None = None
) -> list[SuiteContext]:
    """One side's flat list of requirements, suite by suite."""
    contexts = []
    for suite in gate.suites:
        if defined := suite.side(author).suite:
            recorded = any(record.run.deterministic for record in suite.side(author).records[:1])
            scope = scope_of(definitions, defined, gate.stage, gate.now.date(), recorded)
            contexts.append(SuiteContext(gate, suite, scope, author, {} if timelines is None else timelines))
    tests = {(context.label, item.anchor, item.name) for context in contexts for item in context.comparisons}
    for context in contexts:
        context.family = max(1, len(tests))
    return [context for context in contexts if context.requirements]


@dataclass(eq=False, repr=False)
class Findings:
    """All that was found, before approvals."""

    reasons: list[Reason] = field(default_factory=list)
    rows: list[RuleResult] = field(default_factory=list)
    open: list[tuple[Need, OpenQuestion]] = field(default_factory=list)
    measured: dict[str, SuiteContext] = field(default_factory=dict)  # the candidate's own suites, by label
    timelines: Timelines = field(default_factory=dict)

    def has_pooled(self, run: str) -> bool:
        return any(record.id == run for line in self.timelines.values() for record in (*line.ours, *line.theirs))


def _for_a_person(result: Evaluation) -> Evaluation:
    """The baseline fails its own rule, and the change drops that rule. With the same system, that hides nothing."""
    reasons = [item.but(level="review", need=APPROVE) if item.level == "block" else item for item in result.reasons]
    return Evaluation(result.row and result.row.but(verdict=worst(one.level for one in reasons)), reasons, result.open)


def _as_baselines(result: Evaluation, cases: str) -> Evaluation:
    """The baseline's version of an edited suite is shown only where it stops the change."""
    row = result.row if result.row and result.row.verdict != "pass" else None
    stops = [item for item in result.reasons if item.level != "pass"]
    stops = [item.but(message=f"{item.message}, on {cases}") if item.code == "gate_failed" else item for item in stops]
    return Evaluation(row and row.but(slice=", ".join(filter(None, (row.slice, cases)))), stops, result.open)


def _evaluate_suite(context: SuiteContext, found: Findings, own: set[object], done: set[object]) -> None:
    """`own` are the keys of the candidate's requirements. What both sides ask is `done` once."""
    if context.author == BASELINE:
        found.reasons += coverage.gaps_under_baselines_suite(context)
    if not context.look.candidate.records:
        return
    if context.suite.candidate.suite:  # its own policies may no longer ask for it
        found.measured.setdefault(context.label, context)
    for anchor in dict.fromkeys(item.anchor for item in context.requirements):
        found.reasons += baseline_coverage.Reference(context, anchor).gaps()
    for requirement in context.requirements:
        if (key := context.key_of(requirement)) in done or not requirement.cases:
            continue
        done.add(key)
        result = evaluate(context, requirement)
        if context.author == BASELINE and context.has_same_system and key not in own:
            result = _for_a_person(result)
        if context.is_edited:
            result = _as_baselines(result, f"{context.gate.baseline_name}'s cases")
        found.reasons += result.reasons
        found.rows += filter(None, [result.row])
        found.open += filter(None, [result.open])


def find(gate: GateInput) -> Findings:
    # The baseline's come first, so that a rule which both sides state is attributed to it.
    sides, found = [(gate.baseline, BASELINE)] * gate.baseline.initialised, Findings()
    if gate.default_branch:
        sides.append((replace(gate.default_branch, systems=gate.candidate.systems), CANDIDATE))
    sides.append((gate.candidate, CANDIDATE))
    lists = [(side, contexts_of(gate, side, author, found.timelines)) for side, author in sides]
    _, ours = lists[-1]
    unmeasured = {suite.label: [coverage.not_imported(gate, suite)] for suite in gate.suites if suite.awaits_import}
    for context in ours:
        if missing := coverage.unmeasured(context):
            unmeasured[context.label] = [*filter(None, [baseline_coverage.Reference(context).unmeasured()]), missing]
        else:
            found.measured[context.label] = context
    found.reasons += (item for reasons in unmeasured.values() for item in reasons)
    own, done = {context.key_of(item) for context in ours for item in context.requirements}, set[object]()
    for definitions, contexts in lists:
        measured = [context for context in contexts if context.label not in unmeasured]
        for context in measured:
            _evaluate_suite(context, found, own, done)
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
            kept[item.code, item.subject] = item.but(owners=first.owners)
    return sorted(kept.values(), key=lambda item: (-rank(item.level), item.need is not None))


def conclude(gate: GateInput, found: Findings, suites: Sequence[SuiteResult] = ()) -> GateResult:
    """`suites` are figures to show. They decide nothing."""
    distinct = _distinct([needs.with_way_forward(gate, item) for item in found.reasons])
    reasons, approvals = apply_approvals(gate, [item for item in distinct if item.level != "pass"])
    standing = [item for item in reasons if not item.cleared_by]
    notes = [item for item in distinct if item.level == "pass"]
    is_blocked = any(item.level == "block" for item in standing)
    if gate.behind and is_blocked:
        message = f"this branch is behind {gate.baseline_name}, whose newer work may be the cause: merge it"
        notes.insert(0, reason("behind", "", message, "pass"))
    if is_blocked and any((change.kind, change.effect) == ("rule", "loosens") for change in gate.changes):
        message = f"{gate.baseline_name}'s rules still apply: merge a looser one first, or approve with --override"
        notes.insert(0, reason("looser_rule_waits", "", message))
    if gate.only:
        message = f"this verdict is only on {some([*gate.only])}, as --suite asked"
        notes.insert(0, reason("only_some_suites", "", message))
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
        suites=list(suites),
        changes=list(gate.changes),
        approvals=approvals if reasons else [],
        overridden=any(item.cleared_by and item.level != "review" for item in reasons),
        next_step=step,
        next_commands=commands,
    )
