"""Whether one list of requirements implies another. An edit is a loosening unless the new list implies the old."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import Any

from evreg.gating.requirements import STAGES, Requirement, active_policies, requirements_of, scope_of
from evreg.models.policy import AnyRule, Comparison, Policy, Tolerance
from evreg.models.project import Definitions
from evreg.models.suite import UNLABELLED, Suite

RULES = ("gates", "comparisons", "preferences")
PROSE = ("decision", "population", "rationale")
# These only decide where the rest of a policy applies.
REACH = ("suites", "stage", "anchor")
ANY_OTHER_SUITE = "any other suite"
_NOISE = ("pass", "review", "block")
# What was lost: a policy's rule or setting, or a requirement that no policy states.
Loss = tuple[str, AnyRule | str] | Requirement


def _tolerance(old: Tolerance | None, new: Tolerance | None) -> bool:
    if old is None or new is None:
        return old is new
    return new.amount == 0 or (new.relative == old.relative and new.amount <= old.amount)


def _at_least(old: Any, new: Any) -> bool:
    return old is None or (new is not None and bool(new >= old))


def _at_most(old: Any, new: Any) -> bool:
    return old is None or (new is not None and bool(new <= old))


# Whether a field's new value is as strict as its old one. A field that is not here must stay the same.
AS_STRICT: dict[str, Callable[[Any, Any], bool]] = {
    **dict.fromkeys(("max_drop", "max_rise", "detect"), _tolerance),
    **dict.fromkeys(("min", "holdout", "review_when.model_changed"), _at_least),
    **dict.fromkeys(("calibration.min_labels", "calibration.min_kappa"), _at_least),
    **dict.fromkeys(("sampling.max_runs", "sampling.max_calls"), _at_least),
    **dict.fromkeys(("max", "max_gap", "floor", "advisory", "max_error_rate"), _at_most),
    **dict.fromkeys(("calibration.max_false_pass", "calibration.max_age_days"), _at_most),
    # A requirement holds its own suite, cases and owners, and they are compared there.
    **dict.fromkeys(("suite", "where", "by", "owner", "rationale"), lambda old, new: True),
    "on_noise": lambda old, new: _NOISE.index(new) >= _NOISE.index(old),
    "trusted_runners": lambda old, new: not old or (bool(new) and {*new} <= {*old}),
    "review_when.paths": lambda old, new: (
        not old or ({*new} >= {*old} and not any(path.startswith("!") for path in {*new} - {*old}))
    ),
}


def fields_of(item: AnyRule | Policy) -> dict[str, Any]:
    """Flat, and with each default that depends on other fields filled in."""
    if isinstance(item, Policy):
        nested = {name: value for name, value in item if hasattr(value, "model_fields_set")}
        flat = {name: value for name, value in item if name not in (*nested, *RULES)}
        flat |= {f"{name}.{key}": value for name, inner in nested.items() for key, value in inner}
        return {name: tuple(sorted({*value})) if isinstance(value, tuple) else value for name, value in flat.items()}
    filled = {"on_noise": getattr(item, "noise", "review"), "floor": getattr(item, "jitter", None)}
    return {name: filled.get(name, value) for name, value in item}


def is_as_strict(name: str, old: Any, new: Any) -> bool:
    return AS_STRICT[name](old, new) if name in AS_STRICT else bool(old == new)


def _rule_implies(new: Requirement, old: Requirement) -> bool:
    if old.owners and not (new.owners and {*new.owners} <= {*old.owners}):
        return False
    if old.rule is None or new.rule is None:
        return old.rule is new.rule
    before, after = fields_of(old.rule), fields_of(new.rule)
    other_end = "max" if old.worse < 0 else "min"  # a floor and a ceiling in one rule are two requirements
    return all(is_as_strict(name, value, after[name]) for name, value in before.items() if name != other_end)


def _is_implied(old: Requirement, candidates: Sequence[Requirement]) -> bool:
    strict = [new for new in candidates if _rule_implies(new, old)]
    if old.rule is None:
        return any({*new.cases} >= {*old.cases} for new in strict)
    if any(new.cases == old.cases and (new.slice == old.slice or (old.cases and not new.policy)) for new in strict):
        return True
    # If no part may drop at all, neither may the whole.
    parts = [{*new.cases} for new in strict if {*new.cases} <= {*old.cases}]
    is_zero = isinstance(old.rule, Comparison) and old.rule.tolerance.amount == 0
    return is_zero and bool(old.cases) and set().union(*parts) == {*old.cases}


def _kin(item: Requirement) -> tuple[object, ...]:
    return item.scope.suite.label, item.kind, item.metric, item.worse, item.anchor, bool(item.groups)


def unimplied(old: Iterable[Requirement], new: Iterable[Requirement]) -> Iterator[Requirement]:
    kin = defaultdict(list)
    for item in new:
        kin[_kin(item)].append(item)
    # A limit on errors comes from a setting, and is compared there.
    binding = (item for item in old if not item.advisory and item.kind != "errors")
    return (item for item in binding if not _is_implied(item, kin[_kin(item)]))


def compiled(definitions: Definitions, suites: Iterable[Suite], stage: str) -> list[Requirement]:
    """As on a day when no failure is excused any more."""
    scopes = (scope_of(definitions, replace(suite, stage="merge"), stage, date.max) for suite in suites)
    return [item for scope in scopes for item in requirements_of(scope, stage)]


def escaped_cases(base: Definitions, before: Suite, after: Suite, relabelled: Collection[str]) -> dict[str, str]:
    """The cases whose new labels take them out of a rule or its slice, each with the requirement that it leaves."""
    moved = {name: replace(before.cases[name], labels=after.cases[name].labels) for name in relabelled}
    found: dict[str, str] = {}
    for stage in STAGES if moved else ():
        kin = defaultdict[object, list[tuple[Requirement, Sequence[str]]]](list)
        for new in compiled(base, [replace(before, cases={**before.cases, **moved})], stage):
            for part, cases in (new.groups or {new.slice: new.cases}).items():
                kin[_kin(new), part].append((new, cases))
                kin[_kin(new), None].append((new, cases))  # any slice can stand in for a default
        for old in (item for item in compiled(base, [before], stage) if item.rule and not item.advisory):
            for part, cases in (old.groups or {old.slice: old.cases}).items():
                alike = kin[_kin(old), part if old.policy and not part.endswith(UNLABELLED) else None]
                kept = {case for new, its_cases in alike if _rule_implies(new, old) for case in its_cases}
                found |= dict.fromkeys((moved.keys() & cases) - kept, old.subject)
    return found


def _lost_settings(old: Mapping[str, Policy], new: Mapping[str, Policy]) -> Iterator[tuple[str, str]]:
    """Of several policies over one suite the strictest counts, so any one of the new may stand for an old one."""
    before, after = (
        {name: fields_of(policy) for name, policy in (side or {"": Policy()}).items()} for side in (old, new)
    )
    for setting in fields_of(Policy()).keys() - {*PROSE, *REACH}:
        was, now = ({name: fields[setting] for name, fields in side.items()} for side in (before, after))
        if setting == "self_approval":  # in a team of one any policy allows it, and else all must
            lost = any(test(now.values()) > test(was.values()) for test in (any, all))
        elif setting in ("owner", "ci_signers"):
            lost = set().union(*was.values()) != set().union(*now.values())
        elif setting in AS_STRICT:
            lost = not all(any(is_as_strict(setting, one, other) for other in now.values()) for one in was.values())
        else:
            lost = {*was.values()} != {*now.values()}
        if lost:
            yield from ((name, setting) for name in {*was, *now} - {""} if was.get(name) != now.get(name))


def losses(old: Definitions, new: Definitions) -> list[Loss]:
    """What the old policies ask and the new ones do not, both put to the old suites and to any yet to come."""
    names = sorted(
        {*old.named_suites, *new.named_suites, ANY_OTHER_SUITE, *(suite.name for suite in old.suites.values())}
    )
    blanks = (Suite(name, "", {}, {}, holdout=holdout) for name in names for holdout in (False, True))
    suites = [old.suites.get(blank.label, blank) for blank in blanks]
    found: list[Loss] = []
    for stage in STAGES:
        for item in unimplied(*(compiled(side, suites, stage) for side in (old, new))):
            found.append((item.policy, item.rule) if item.policy and item.rule else item)
        for name in names:
            found += _lost_settings(*(active_policies(side, stage, name) for side in (old, new)))
    return found
