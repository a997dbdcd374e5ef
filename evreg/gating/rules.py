"""Which rules bind a change, and which cases each one reaches."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date

from evreg.models.facts import Facts
from evreg.models.policy import Comparison, Gate, Policy, default_rule
from evreg.models.project import Definitions
from evreg.models.suite import GROUPS, Case, Suite, describe_where
from evreg.stats.summary import split_by


@dataclass(frozen=True)
class Bound:
    """A rule as one side's policy states it. `policy` is None for the default rule of an unnamed check."""

    rule: Gate | Comparison
    policy: str | None
    from_baseline: bool
    owners: tuple[str, ...]
    anchor: str | None = None

    @property
    def key(self) -> str:
        """Equal for rules that would decide alike."""
        return self.rule.model_dump_json(exclude={"owner", "rationale", "suite"})


def sides(facts: Facts) -> Iterator[tuple[Definitions, bool]]:
    """The baseline first, so that a rule which both sides state is attributed to it."""
    if facts.baseline.initialised:
        yield facts.baseline, True
    yield facts.candidate, False


def active_policies(definitions: Definitions, stage: str, suite: str | None = None) -> dict[str, Policy]:
    return {
        name: policy
        for name, policy in definitions.policies.items()
        if policy.applies_at(stage) and (suite is None or policy.covers(suite))
    }


def policies_over(facts: Facts, suite: str | None = None) -> list[Policy]:
    return [policy for side, _ in sides(facts) for policy in active_policies(side, facts.stage, suite).values()]


def authority_policies(facts: Facts, suite: str) -> list[Policy]:
    """For limits that decide which record counts, which a change must not be able to move."""
    return list(active_policies(facts.authority, facts.stage, suite).values())


def max_error_rate(policies: Sequence[Policy]) -> float:
    return min((policy.max_error_rate for policy in policies), default=Policy().max_error_rate)


def owners_for(
    facts: Facts, policy: str, own: tuple[str, ...], suite: str | None, from_baseline: bool
) -> tuple[str, ...]:
    """Owners are the baseline's, also for a rule that only the candidate has."""
    known = facts.authority.policies.get(policy)
    if known is None:
        return facts.authority.owners_of(suite)
    return (own if from_baseline or not facts.baseline.initialised else ()) or known.owner


def bound_rules(facts: Facts, suite: Suite, baseline_suite: Suite | None) -> list[Bound]:
    bound = []
    for side, from_baseline in sides(facts):
        named = set()
        for name, policy in active_policies(side, facts.stage).items():
            for rule in policy.rules:
                if policy.reaches(rule, suite.name) and (policy.holdout or not suite.holdout):
                    named.add(rule.metric)
                    owners = owners_for(facts, name, rule.owner, suite.name, from_baseline)
                    bound.append(Bound(rule, name, from_baseline, owners, policy.anchor))
        checks = (baseline_suite.instruments if baseline_suite else {}) if from_baseline else suite.instruments
        owners = facts.authority.owners_of(suite.name)
        anchors = {policy.anchor for policy in active_policies(side, facts.stage, suite.name).values()} or {None}
        bound += [
            Bound(default_rule(check), None, from_baseline, owners, anchor)
            for check in checks
            if check not in named
            for anchor in anchors
        ]
    return bound


def _strictest(own: Case, other: Case | None, today: date) -> Case:
    """Of two groups the stricter applies, and a failure is known only if both sides say so."""
    if other is None or own.labels == other.labels:
        return own
    labels = dict(own.labels)
    labels["group"] = max(own.group, other.group, key=GROUPS.index)
    labels["high_impact"] = own.high_impact or other.high_impact
    if not other.is_excused(today):
        labels.pop("known_failure", None)
    return replace(own, labels=labels)


class Reach:
    """The candidate's cases that rules apply to, under each side's labels."""

    def __init__(self, suite: Suite, baseline_suite: Suite | None, today: date) -> None:
        earlier = baseline_suite.cases if baseline_suite else {}
        ours = (_strictest(case, earlier.get(case.id), today) for case in suite.cases.values())
        self.cases = {case.id: case for case in ours if case.is_ruled(today)}
        # Relabelling must not take a case out of the baseline's rules.
        self._as_baseline = {
            name: _strictest(earlier[name], suite.cases[name], today) if name in earlier else case
            for name, case in self.cases.items()
        }
        # The cases that the baseline's rules reached too.
        self.inherited = {name: case for name, case in earlier.items() if name in self.cases and case.is_ruled(today)}

    def slices(self, bound: Bound) -> Mapping[str, list[str]]:
        """Case ids by the label of their slice: one slice, unless the rule has `by`.

        A comparison then has all of its cases as a slice too, since small slices cannot show even a collapse.
        """
        rule = bound.rule
        labelled = self._as_baseline if bound.from_baseline else self.cases
        chosen = [case for case in labelled.values() if case.matches(rule.where)] if rule.where else labelled.values()
        where = describe_where(rule.where)
        together = {where: [case.id for case in chosen]}
        if not rule.by:
            return together
        if not any(case.values(rule.by) for case in chosen):
            return {}
        apart = {", ".join(filter(None, (where, label))): ids for label, ids in split_by(rule.by, chosen).items()}
        return together | apart if isinstance(rule, Comparison) and len(apart) > 1 else apart
