"""One side's files, compiled to a flat list of requirements."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from typing import Literal

from evreg.models.metrics import BUILT_IN, OVER_ALL_CHECKS, check_of
from evreg.models.policy import MAX_ERROR_RATE, AnyRule, Comparison, Gate, Policy, PreferenceRule, default_rule
from evreg.models.project import Definitions
from evreg.models.suite import Case, Suite, describe_where
from evreg.stats.summary import split_by

STAGES = ("merge", "release")
Kind = Literal["comparison", "gate", "preference", "safety", "errors", "high_impact"]


def active_policies(definitions: Definitions, stage: str, suite: str | None = None) -> dict[str, Policy]:
    return {
        name: policy
        for name, policy in definitions.policies.items()
        if policy.applies_at(stage) and (suite is None or policy.covers(suite))
    }


def max_error_rate(policies: Sequence[Policy]) -> float:
    return min((policy.max_error_rate for policy in policies), default=MAX_ERROR_RATE)


def health_limit(definitions: Definitions, stage: str, suite: str) -> float:
    return max_error_rate(list(active_policies(definitions, stage, suite).values()))


def is_demanded(suite: Suite, stage: str, policies: Sequence[Policy]) -> bool:
    return suite.stage in ("merge", stage) and (not suite.holdout or any(policy.holdout for policy in policies))


@dataclass(frozen=True, eq=False, repr=False)
class Scope:
    """A suite under one side's policies: what all of its requirements share."""

    suite: Suite
    policies: Mapping[str, Policy]
    today: date
    deterministic: bool = False
    owners: tuple[str, ...] = ()
    _graded: dict[str, tuple[str, ...]] = field(default_factory=dict, init=False)

    @cached_property
    def rules(self) -> list[tuple[str, Policy, AnyRule]]:
        return [
            (name, policy, rule)
            for name, policy in self.policies.items()
            for rule in (policy.rules if self.suite.holdout else policy.every_rule)
            if policy.reaches(rule, self.suite.name) and (policy.holdout or not self.suite.holdout)
        ]

    @cached_property
    def cases(self) -> dict[str, Case]:
        """Those that rules apply to."""
        return {name: case for name, case in self.suite.cases.items() if case.is_ruled(self.today)}

    @cached_property
    def most_sample_calls(self) -> int:
        run = sum(map(self.suite.repeats_of, self.suite.cases.values()))
        return max(policy.sampling.calls(run) for policy in self.policies.values() or [Policy()])

    @cached_property
    def key(self) -> tuple[object, ...]:
        """Equal for scopes in which equal requirements decide alike."""
        settings = [(policy.calibration, policy.max_error_rate, policy.sampling) for policy in self.policies.values()]
        return self.suite.hash, self.deterministic, *settings

    def graded_by(self, check: str) -> tuple[str, ...]:
        """The ruled cases that a check applies to."""
        if check not in self._graded:
            cases = self.cases.items()
            self._graded[check] = tuple([name for name, case in cases if check in case.metrics or check in BUILT_IN])
        return self._graded[check]

    def rules_on(self, check: str) -> list[Gate | Comparison]:
        rules = (rule for *_, rule in self.rules if not isinstance(rule, PreferenceRule))
        return [rule for rule in rules if check_of(rule.metric) == check]

    def uncovered(self, check: str) -> tuple[str, ...]:
        """The cases on which no comparison has replaced the check's default."""
        covering = [rule.where for rule in self.rules_on(check) if isinstance(rule, Comparison)]
        graded = () if {} in covering else self.graded_by(check)
        return tuple(n for n in graded if not any(map(self.cases[n].matches, covering))) if covering else graded

    @cached_property
    def advisory(self) -> set[str]:
        """The checks that only advisory rules name. A judge starts that way under a floor too."""
        return {
            check
            for check, instrument in self.suite.instruments.items()
            if (rules := self.rules_on(check))
            and all(rule.advisory for rule in rules)
            and (not self.uncovered(check) or (instrument.judge and not any(rule.where for rule in rules)))
        }

    def checks_behind(self, metric: str) -> tuple[str, ...]:
        if metric not in BUILT_IN:
            return (check_of(metric),)
        binding = tuple(check for check in self.suite.instruments if check not in self.advisory)
        if metric in OVER_ALL_CHECKS:
            return binding or tuple(self.suite.instruments)
        return binding if metric == "error_rate" else ()


@dataclass(frozen=True, eq=False, repr=False)
class Requirement:
    """One limit on one set of cases. A rule that matches nothing gives one requirement without cases."""

    kind: Kind
    scope: Scope
    cases: tuple[str, ...]
    checks: tuple[str, ...]
    rule: AnyRule | None = None
    policy: str | None = None  # None for what holds without any policy
    owners: tuple[str, ...] = ()
    slice: str = ""
    share: float = 1.0  # of its rule's cases
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the slices that `max_gap` compares
    worse: int = -1  # the sign of a change for the worse
    anchor: str | None = None  # compared with this, and not with the baseline

    @property
    def advisory(self) -> bool:
        return bool(self.rule and self.rule.advisory)

    @property
    def limit(self) -> Gate | Comparison:
        assert isinstance(self.rule, Gate | Comparison)
        return self.rule

    @property
    def metric(self) -> str:
        return self.rule.metric if self.rule else self.kind

    @property
    def name(self) -> str:
        return f"{self.metric} [{self.slice}]" if self.slice else self.metric

    @property
    def subject(self) -> str:
        """How approvals name it."""
        limit = f" {self.rule.limit}" if self.rule else ""
        return self.name + limit + (f" against {self.anchor}" if self.anchor else "")

    @cached_property
    def key(self) -> tuple[object, ...]:
        """Equal for requirements that decide alike."""
        rule = self.rule and self.rule.model_dump_json(exclude={"owner", "rationale", "suite"})
        return self.kind, rule, self.slice, self.worse, self.anchor, self.checks, self.cases


def _slices(rule: Gate | Comparison, scope: Scope) -> tuple[dict[str, Sequence[str]], Mapping[str, Sequence[str]]]:
    """The rule's cases together, and apart if it has `by`. Each is keyed by its label."""
    where, ids = describe_where(rule.where), scope.graded_by(check_of(rule.metric))
    ids = tuple(name for name in ids if scope.cases[name].matches(rule.where)) if rule.where else ids
    if not rule.by:
        return {where: ids}, {}
    chosen = [scope.cases[name] for name in ids]
    if not any(case.values(rule.by) for case in chosen):
        return {f"{where} by {rule.by}".strip(): []}, {}
    apart = {", ".join(filter(None, (where, label))): ids for label, ids in split_by(rule.by, chosen).items()}
    return {where: ids}, apart


def _of_rule(scope: Scope, name: str, policy: Policy, rule: AnyRule) -> Iterator[Requirement]:
    owners = rule.owner or policy.owner
    if isinstance(rule, PreferenceRule):
        yield Requirement("preference", scope, tuple(scope.cases), (), rule, name, owners)
        return
    together, apart = _slices(rule, scope)
    (everyone,) = together.values()
    kind: Kind = "comparison" if isinstance(rule, Comparison) else "gate"

    def required(label: str, ids: Sequence[str], worse: int, anchor: str | None = None) -> Requirement:
        checks, share = scope.checks_behind(rule.metric), len(ids) / max(1, len(everyone))
        groups = apart if getattr(rule, "max_gap", None) is not None else {}
        return Requirement(kind, scope, tuple(ids), checks, rule, name, owners, label, share, groups, worse, anchor)

    if isinstance(rule, Comparison):
        # All cases count together too, since many small slices cannot show even a collapse.
        slices = {**together, **apart} if len(apart) > 1 else apart or together
        for anchor in dict.fromkeys((None, policy.anchor)):
            yield from (required(label, ids, rule.worse, anchor) for label, ids in slices.items())
    elif rule.max_gap is not None:
        yield required(f"{describe_where(rule.where)} by {rule.by}".strip(), everyone if len(apart) > 1 else (), 1)
    else:
        signs = [sign for sign, level in ((-1, rule.min), (1, rule.max)) if level is not None]
        yield from (required(label, ids, sign) for label, ids in (apart or together).items() for sign in signs)


def _unwritten(scope: Scope) -> Iterator[Requirement]:
    """What holds without any rule."""
    suite, owners = scope.suite, scope.owners
    anchors = dict.fromkeys((None, *(policy.anchor for policy in scope.policies.values())))
    for check in suite.instruments:
        if cases := scope.uncovered(check):
            rule = default_rule(check).model_copy(update={"advisory": check in scope.advisory})
            for anchor in anchors:
                yield Requirement("comparison", scope, cases, (check,), rule, owners=owners, anchor=anchor)
    binding = scope.checks_behind("error_rate")
    yield Requirement("errors", scope, tuple(scope.cases), binding, owners=owners)
    if safety := [case for case in scope.cases.values() if case.group == "safety"]:
        # An advisory judge has not earned trust, unless a safety case has nothing else.
        untrusted = {check for check in scope.advisory if suite.instruments[check].judge}
        checks = {check for case in safety for check in {*case.metrics} - untrusted or case.metrics}
        yield Requirement("safety", scope, tuple(case.id for case in safety), tuple(sorted(checks)), owners=owners)
    if watched := tuple(name for name, case in scope.cases.items() if case.high_impact):
        yield Requirement("high_impact", scope, watched, binding, owners=owners)


def scope_of(definitions: Definitions, suite: Suite, stage: str, today: date, deterministic: bool = False) -> Scope:
    """`deterministic` is for a suite without a system, which is known only from its runs."""
    system = definitions.systems.get(suite.label)
    policies = active_policies(definitions, stage, suite.name)
    deterministic = system.spec.deterministic if system else deterministic
    return Scope(suite, policies, today, deterministic, definitions.owners_of(suite.name))


def requirements_of(scope: Scope, stage: str) -> list[Requirement]:
    if not is_demanded(scope.suite, stage, list(scope.policies.values())):
        return []
    return [*(item for rule in scope.rules for item in _of_rule(scope, *rule)), *_unwritten(scope)]
