"""Rules that guard nothing. A typo must not pass for a rule that holds."""

from collections.abc import Collection, Iterator, Sequence

from evreg.errors import suggest
from evreg.gating.context import SuiteContext
from evreg.gating.inputs import GateInput
from evreg.gating.reasons import reason
from evreg.gating.requirements import active_policies
from evreg.models.metrics import AMOUNTS, BUILT_IN, check_of
from evreg.models.policy import Comparison, Gate, Policy
from evreg.models.project import Definitions
from evreg.models.suite import describe_where
from evreg.models.verdict import Reason, Verdict


def _matches(rule: Gate | Comparison, context: SuiteContext) -> bool:
    """A known failure counts, since it will be ruled again."""
    suite, check = context.scope.suite, check_of(rule.metric)
    instrument = suite.instruments.get(check)
    if rule.metric != check and instrument and instrument.type not in ("label", "per_case"):
        return False
    cases = {case for item in context.requirements if item.rule is rule for case in item.cases}
    if cases and rule.metric in AMOUNTS and (counted := context.look.candidate.counted()):
        cells = [cell for case, cell in counted.columns.of(rule.metric, {}).items() if case in cases]
        return any(cell.value is not None for cell in cells) or all(cell.errored for cell in cells)
    excused = (case for case in suite.cases.values() if case.is_excused(context.scope.today))
    graded = (case for case in excused if check in BUILT_IN or check in case.metrics)
    return bool(cases) or any(case.matches(rule.where) for case in graded)


def _problems(
    gate: GateInput, policy: Policy, contexts: Sequence[SuiteContext], unmeasured: Collection[str]
) -> Iterator[tuple[str, str, bool]]:
    """The subject, the problem, and whether it is only advice."""
    waiting = {suite.name for suite in gate.candidate.suites.values() if suite.stage not in ("merge", gate.stage)}
    unheard = waiting | {suite.name for suite in gate.suites if suite.label in unmeasured}
    for rule in policy.rules:
        reached = [context for context in contexts if policy.reaches(rule, context.scope.suite.name)]
        if any(policy.reaches(rule, name) for name in unheard) or any(_matches(rule, one) for one in reached):
            continue
        wanted = {rule.suite} if rule.suite else set(policy.suites) or {s.name for s in gate.candidate.suites.values()}
        if gate.selective and not (wanted and wanted <= {context.scope.suite.name for context in reached}):
            continue
        metrics = {*BUILT_IN, *(name for context in reached for name in context.scope.suite.instruments)}
        scope = ", ".join(filter(None, (describe_where(rule.where), rule.by and f"by {rule.by}")))
        problem = f"matches no case with a known value{f' ({scope})' if scope else ''}"
        if rule.metric not in metrics:
            problem = f"names no metric of its suites. {suggest(rule.metric, metrics)}"
        yield f"{rule.metric} {rule.limit} {scope}", f": the rule on {rule.metric} {problem}", rule.advisory
    if gate.selective:
        return
    present = {(side.suite or suite).name for suite in gate.suites for side in (suite.candidate, suite.baseline)}
    for name in sorted(policy.named_suites - present - waiting):
        yield name, f" names the suite '{name}', which has no definition and no run. {suggest(name, present)}", False
    held_out = {one.name for one in gate.suites if one.holdout and (one.candidate.suite or one.candidate.imported)}
    held_out |= {context.scope.suite.name for context in contexts if context.suite.holdout}
    if policy.holdout and not any(map(policy.covers, held_out | waiting)):
        yield "holdout", " demands held-out cases, and its suites have none", False


def unmatched_reasons(
    gate: GateInput, side: Definitions, contexts: Sequence[SuiteContext], unmeasured: Collection[str]
) -> Iterator[Reason]:
    """Another side's rule may be the very one that this change mends or retires, so it only needs a person."""
    for name, policy in active_policies(side, gate.stage).items():
        for subject, problem, advisory in _problems(gate, policy, contexts, unmeasured):
            level: Verdict = "pass" if advisory else "block" if side is gate.candidate else "review"
            message, owners = f"policy {name}{problem}", gate.policy_owners(name)
            yield reason("rule_unmatched", f"{name}: {subject}", message, level, owners=owners)
