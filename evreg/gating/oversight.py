"""Reasons that no single rule gives: health, and changes that need a person even when green."""

from collections.abc import Iterator

from evreg.describe import some
from evreg.gating import noise
from evreg.gating.pairing import Pairing
from evreg.gating.readings import Assume
from evreg.gating.rules import active_policies, max_error_rate, owners_for, sides
from evreg.gating.trial import Trial
from evreg.hashing import short
from evreg.models.changes import Change
from evreg.models.facts import Facts, Measured, SuiteFacts
from evreg.models.metrics import EPSILON
from evreg.models.paths import matcher
from evreg.models.suite import Case, Suite, suite_label
from evreg.models.verdict import Reason
from evreg.stats.summary import value_of


def error_rate_reasons(trial: Trial) -> Iterator[Reason]:
    cells, limit = trial.readings.column("error_rate"), max_error_rate(trial.policies)
    # Also on the baseline's cases alone, so that easy new ones cannot water errors down.
    rate = max(
        value_of("error_rate", [cells[case] for case in ids]) or 0.0
        for ids in (trial.reach.cases, trial.reach.inherited)
    )
    if rate > limit + EPSILON:
        message = f"{rate:.1%} of the cases errored, above the max_error_rate of {limit:.1%}"
        yield trial.reason("error_rate", "block", "errors", message, severity=rate, command=trial.retry())


def high_impact_reasons(trial: Trial, pairing: Pairing) -> Iterator[Reason]:
    watched = [case.id for case in trial.reach.cases.values() if case.high_impact]
    changes: dict[str, list[str]] = {}
    for check in pairing.checks if watched else ():
        for pair in pairing.paired(check, watched).pairs:
            if abs(pair.change) > EPSILON:
                changes.setdefault(pair.id, []).append(f"{check} {pair.before.value:.4g} to {pair.after.value:.4g}")
    for case, moved in changes.items():
        told = f"high-impact case {case} changed: {', '.join(moved)}"
        yield trial.reason("high_impact", "review", told, told)


def repeat_reasons(trial: Trial, pairing: Pairing) -> Iterator[Reason]:
    """Replayed rows can be repeats that no suite declares, so no edit to a suite shows that some were dropped."""
    now, before = pairing.candidate, pairing.baseline
    thinned = [
        name
        for name in trial.reach.cases
        if name in pairing.cases
        and len(before.results[name]) > max(len(now.results[name]), before.suite.repeats_of(before.suite.cases[name]))
    ]
    if thinned:
        message = f"these cases have fewer repeats than on {trial.facts.baseline_name}: {some(thinned)}"
        yield trial.reason("fewer_repeats", "review", "repeats", message, severity=len(thinned))


def _has(suite: Suite, case: Case) -> bool:
    own = suite.cases.get(case.id)
    return own is not None and own.pairs_with(case) and {*case.metrics} <= {*own.metrics}


def behind_reasons(trial: Trial) -> Iterator[Reason]:
    """Safety cases that the baseline gained, edited or gave a check after this branch left it were never run on it."""
    baseline_suite, forked = trial.suite_facts.baseline_suite, trial.facts.merge_base.suites.get(trial.label)
    if trial.facts.behind and baseline_suite:
        today, known = trial.facts.now.date(), [trial.suite, *filter(None, [forked])]
        unseen = [
            case.id
            for case in baseline_suite.cases.values()
            if case.group == "safety" and case.is_ruled(today) and not any(_has(suite, case) for suite in known)
        ]
        if unseen:
            message = f"this branch has not run {trial.facts.baseline_name}'s version of safety cases {some(unseen)}"
            yield trial.reason("behind", "refused", "safety cases", message)


def displaced_reasons(trial: Trial, pairing: Pairing) -> Iterator[Reason]:
    """A poor baseline recorded under the candidate's environment, after the fact, must not flatter it."""
    if (first := trial.suite_facts.displaced) is None:
        return
    drift = Pairing(pairing.baseline, first)
    for check in drift.checks:
        paired = drift.paired(check, drift.cases, Assume.NO_ERRORS)
        if paired.pairs and noise.find(paired.loss, 0, paired.p_worse, trial.deterministic) == "established":
            message = (
                f"{trial.facts.baseline_name}'s run {short(pairing.baseline.id)} "
                "was recorded after the candidate's, and "
                f"scores {paired.candidate:.4g} on {check} where its first run "
                f"{short(first.id)} scored {paired.baseline:.4g}"
            )
            yield trial.reason("baseline_disputed", "review", check, message, severity=paired.loss)


def _model_change(facts: Facts, suite: SuiteFacts) -> str | None:
    label = suite_label(suite.name, suite.holdout)
    forked, ours, theirs = (side.systems.get(label) for side in (facts.merge_base, facts.candidate, facts.baseline))
    if forked and ours and forked.model_hash != ours.model_hash:
        return "the model's id, parameters or files changed"
    baseline = suite.baseline.original if suite.baseline else None
    if not isinstance(suite.candidate, Measured) or not isinstance(baseline, Measured):
        return None
    if ours and theirs and ours.model_hash != theirs.model_hash:
        return None  # a colleague changed it on the baseline
    new, old = suite.candidate.run, baseline.run
    if new.model_hash != old.model_hash:
        return "the model or its declared environment changed"
    if old.served_models and set(new.served_models) != set(old.served_models):
        return (
            f"the served model changed from {'+'.join(old.served_models)} to {'+'.join(new.served_models) or 'unknown'}"
        )
    return None


def review_when_reasons(facts: Facts) -> Iterator[Reason]:
    if not facts.baseline.initialised:
        return
    before, after = facts.merge_base.files, facts.candidate.files
    changed = sorted(path for path in {*before, *after} if before.get(path) != after.get(path))
    for side, from_baseline in sides(facts):
        for name, policy in active_policies(side, facts.stage).items():
            owners = owners_for(facts, name, (), None, from_baseline)
            if touched := list(filter(matcher(policy.review_when.paths, side.root), changed)):
                message = f"policy {name} asks for review when these change: {some(touched)}"
                yield Reason(
                    code="review_when", level="review", subject=f"{name}: paths", message=message, owners=owners
                )
            for suite in facts.suites if policy.review_when.model_changed else ():
                if policy.covers(suite.name) and (what := _model_change(facts, suite)):
                    message = f"{suite.name}: {what}, and policy {name} asks for review of that"
                    subject = f"{name}: {suite.name}: {what}"
                    yield Reason(code="model_changed", level="review", subject=subject, message=message, owners=owners)


def _current_owners(facts: Facts, change: Change) -> tuple[str, ...]:
    """Changes are measured from the merge base, but whoever has since lost ownership must not approve them."""
    then, now = facts.merge_base.all_owners, facts.authority.all_owners
    if then == now:
        return change.owners
    return tuple(owner for owner in change.owners if owner in now) or facts.authority.owners_of()


def change_reasons(facts: Facts) -> Iterator[Reason]:
    for change in facts.changes:
        if change.effect == "loosens" or change.flagged:
            yield Reason(
                code="loosening" if change.effect == "loosens" else change.kind,
                level="review" if change.effect == "loosens" else "pass",
                subject=f"{change.kind}: {change.subject}",
                message=change.message,
                suite=change.suite,
                owners=_current_owners(facts, change),
            )
