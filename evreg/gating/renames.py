"""Telling a renamed suite or check from a removed one and a new one."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from evreg.models.facts import Measured
from evreg.models.metrics import check_of
from evreg.models.policy import Policy
from evreg.models.project import Definitions
from evreg.models.suite import Suite, suite_label

T = TypeVar("T")


def grading(suite: Suite, check: str) -> str:
    """Equal for checks that grade alike.

    The checks inside cases have nothing but a name to be known by. Nor have imported ones: a results file says so
    little about its metrics that two unlike ones often have one hash.
    """
    instrument = suite.instruments[check]
    return instrument.hash if instrument.parts and not suite.imported else f"{instrument.hash} {check}"


def renamed_checks(old: Suite, new: Suite) -> dict[str, str]:
    """Old name -> new name."""
    differing = {
        name
        for name in {*old.instruments, *new.instruments}
        if name not in old.instruments or name not in new.instruments or grading(old, name) != grading(new, name)
    }
    arrived = {grading(new, name): name for name in new.instruments if name in differing}
    left = (name for name in old.instruments if name in differing)
    names = {name: arrived.pop(grading(old, name)) for name in left if grading(old, name) in arrived}
    # A name that an old check keeps is not free.
    return {was: now for was, now in names.items() if now not in old.instruments or now in names}


def renamed_suites(old: Definitions, new: Definitions) -> dict[str, str]:
    """Old name -> new name, for a suite that is gone while a new one has most of its questions in common with it."""

    def questions(suites: Mapping[str, Suite], others: Mapping[str, Suite]) -> dict[str, set[tuple[str, str]]]:
        kept, found = {suite.name for suite in others.values()}, dict[str, set[tuple[str, str]]]()
        for suite in suites.values():
            if suite.name not in kept:
                found.setdefault(suite.name, set()).update((c.id, c.stimulus_hash) for c in suite.cases.values())
        return found

    def has_same_system(was: str, now: str) -> bool:
        """One set of cases may be put to several systems."""
        return was in old.systems and now in new.systems and old.systems[was].name == new.systems[now].name

    gone, added, names = questions(old.suites, new.suites), questions(new.suites, old.suites), dict[str, str]()
    shared = [(len(gone[was] & added[now]), has_same_system(was, now), was, now) for was in gone for now in added]
    for size, _, was, now in sorted(shared, reverse=True):
        if size * 2 >= min(len(gone[was]), len(added[now])) > 0 and was not in names and now not in names.values():
            names[was] = now
    return names


def _rekeyed(values: Mapping[str, T], names: Mapping[str, str]) -> dict[str, T]:
    return {names.get(name, name): value for name, value in values.items()}


def _with_check_names(suite: Suite, names: Mapping[str, str]) -> Suite:
    if not names:
        return suite
    cases = {
        name: replace(case, metrics=tuple(sorted(names.get(check, check) for check in case.metrics)))
        for name, case in suite.cases.items()
    }
    settings = _rekeyed(suite.settings, names)
    return replace(suite, cases=cases, instruments=_rekeyed(suite.instruments, names), settings=settings)


def with_renames(run: Measured, like: Suite) -> Measured:
    """A run under another suite's names for its checks."""
    if not (names := renamed_checks(run.suite, like)):
        return run
    results = {
        case: tuple(replace(s, scores=_rekeyed(s.scores, names), classes=_rekeyed(s.classes, names)) for s in samples)
        for case, samples in run.results.items()
    }
    record = run.run.model_copy(update={"served_judges": _rekeyed(run.run.served_judges, names)})
    return replace(run, run=record, suite=_with_check_names(run.suite, names), results=results)


def _renamed_policy(policy: Policy, suites: Mapping[str, str], checks: Mapping[str, Mapping[str, str]]) -> Policy:
    """`checks` maps each old suite's checks to their new names. A rule follows if all of its suites agree."""
    update: dict[str, object] = {"suites": tuple(suites.get(name, name) for name in policy.suites)}
    for kind in ("gates", "comparisons", "preferences"):
        rules = []
        for rule in getattr(policy, kind):
            edit = {"suite": suites.get(rule.suite, rule.suite)}
            check = check_of(getattr(rule, "metric", ""))
            now = {names[check] for suite, names in checks.items() if check in names and policy.reaches(rule, suite)}
            if len(now) == 1:
                edit["metric"] = now.pop() + rule.metric.removeprefix(check)
            rules.append(rule.model_copy(update=edit))
        update[kind] = tuple(rules)
    return policy.model_copy(update=update)


def under_new_names(old: Definitions, new: Definitions) -> tuple[Definitions, list[str]]:
    """The old definitions with the new ones' names for suites, checks and policies; and each rename in words."""
    names = renamed_suites(old, new)
    told = [f"{was}: renamed to {now}" for was, now in names.items()]
    suites, systems, checks = {}, {}, dict[str, dict[str, str]]()
    for label, suite in old.suites.items():
        name = names.get(suite.name, suite.name)
        now = suite_label(name, suite.holdout)
        own = renamed_checks(suite, new.suites[now]) if now in new.suites else {}
        checks.setdefault(suite.name, {}).update({check: own.get(check, check) for check in suite.instruments})
        told += [f"{now}: the check {was} was renamed to {check}" for was, check in own.items()]
        suites[now] = replace(_with_check_names(suite, own), name=name)
        if label in old.systems:
            systems[now] = old.systems[label]
    policies = {name: _renamed_policy(policy, names, checks) for name, policy in old.policies.items()}
    for was in sorted(policies.keys() - new.policies.keys()):
        if same := [name for name, policy in new.policies.items() if name not in policies and policy == policies[was]]:
            policies[same[0]] = policies.pop(was)
            told.append(f"policy {was}: renamed to {same[0]}")
    return replace(old, suites=suites, systems=systems, policies=policies), told
