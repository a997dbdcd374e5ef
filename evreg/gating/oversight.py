"""Changes that need a person even when every result is green."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from evreg.describe import differing, some
from evreg.gating.context import SuiteContext
from evreg.gating.inputs import GateInput
from evreg.gating.pooling import Pool
from evreg.gating.reasons import reason
from evreg.gating.requirements import active_policies
from evreg.models.changes import Change
from evreg.models.paths import matcher
from evreg.models.project import Definitions
from evreg.models.verdict import Reason


def _served(pool: Pool) -> set[str]:
    runs = {result.record.id: result.record.run for results in pool.counted().values() for result in results}
    return {model for run in runs.values() for model in run.served_models}


def _model_change(context: SuiteContext, since: Definitions) -> str | None:
    gate, suite = context.gate, context.suite
    sides = since, gate.candidate, gate.baseline
    suites = zip(sides, (suite.forked, suite.candidate.suite, suite.baseline.suite), strict=True)
    forked, ours, theirs = (side.systems.get(defined.label) if defined else None for side, defined in suites)
    if forked and ours and forked.model_hash != ours.model_hash:
        return "the model's id, parameters or files changed"
    look = context.look
    by_colleague = ours and theirs and ours.model_hash != theirs.model_hash
    if by_colleague or not (look.candidate.records and look.baseline.records):
        return None
    if look.candidate.records[-1].run.model_hash != look.baseline.records[0].run.model_hash:
        return "the model or its declared environment changed"
    now, before = (_served(pool) for pool in (look.candidate, look.baseline))
    if look.candidate.callers <= look.baseline.callers:
        return None  # every reply is the baseline's own
    if before and not (now and now <= before):
        return f"the served model changed from {'+'.join(sorted(before))} to {'+'.join(sorted(now)) or 'unknown'}"
    return None


def _touches(patterns: Sequence[str], root: str, changed: Sequence[str]) -> list[str]:
    """A submodule or a DVC folder changes as one path, so a pattern that reaches inside it counts too."""
    matches, inside = matcher(patterns, root), [f"{root}/{pattern}".lstrip("/") for pattern in patterns]
    return [path for path in changed if matches(path) or any(pattern.startswith(f"{path}/") for pattern in inside)]


def review_when_reasons(gate: GateInput, side: Definitions, contexts: Sequence[SuiteContext]) -> Iterator[Reason]:
    for name, policy in active_policies(side, gate.stage).items() if gate.baseline.initialised else ():
        owners, patterns = gate.policy_owners(name), policy.review_when.paths
        # What was merged has not yet been put to a policy that waits for the release.
        since = gate.baseline if gate.default_branch and policy.stage == "release" else gate.merge_base
        changed = differing(since.files, gate.candidate.files) if patterns else []
        if touched := _touches(patterns, side.root, changed):
            message = f"policy {name} asks for review when these change: {some(touched)}"
            yield reason("review_when", f"{name}: paths", message, owners=owners)
        for context in contexts if policy.review_when.model_changed else ():
            if name in context.scope.policies and (what := _model_change(context, since)):
                message = f"{context.suite.name}: {what}, and policy {name} asks for review of that"
                yield reason("model_changed", f"{name}: {context.suite.name}: {what}", message, owners=owners)


def _current_owners(gate: GateInput, change: Change) -> tuple[str, ...]:
    """Changes are measured from the merge base, but whoever has since lost ownership must not approve them."""
    then, now = gate.merge_base.all_owners, gate.trusted_definitions.all_owners
    if then == now:
        return change.owners
    return tuple(owner for owner in change.owners if owner in now) or gate.trusted_definitions.owners_of()


def change_reasons(gate: GateInput, broken: Collection[str | None]) -> Iterator[Reason]:
    """`broken` are the suites with a series break. A check that was edited is reviewed once it can be compared."""
    if gate.default_branch and not gate.baseline.initialised:
        message = f"{gate.baseline_name} holds nothing yet, so there is nothing to compare with"
        yield reason("first_release", "", message)
    if gate.invalid_baseline:
        message = f"{gate.baseline_name} {gate.invalid_baseline}"
        yield reason("invalid_baseline", "the baseline", message, owners=gate.trusted_definitions.owners_of())
    for change in gate.changes:
        about: dict[str, Any] = {"suite": change.suite, "owners": _current_owners(gate, change)}
        if change.effect == "breaks_series" and change.binds and change.suite not in broken:
            message = f"{change.message}, so the yardstick changed"
            yield reason("yardstick_changed", f"{change.suite}: the baseline", message, **about)
        elif change.effect == "loosens" or change.flagged:
            code = change.kind if change.flagged else "loosening"
            yield reason(code, f"{change.kind}: {change.subject}", change.message, **about)
