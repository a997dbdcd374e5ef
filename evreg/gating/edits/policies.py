"""Edits to policies and signers."""

from collections.abc import Iterator

from evreg.describe import some
from evreg.gating.edits.rules import AnyRule, Edit, describe_rule, distance, is_kin, rule_edits, subject_of
from evreg.models.changes import Change, Effect
from evreg.models.paths import join
from evreg.models.policy import Comparison, Gate, Policy, default_rule
from evreg.models.project import Definitions
from evreg.models.suite import Suite

_PROSE = ("decision", "population", "rationale")
_RULES = ("gates", "comparisons", "preferences")
_BOOTSTRAP = ("owner", "self_approval")
# A floor this low does not stand in for the default of no drop at all.
_TOKEN_FLOOR = 0.5


def _effect(stricter: bool) -> Effect:
    return "tightens" if stricter else "loosens"


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(value) or "none"
    return (
        f"{value:g}"
        if isinstance(value, float)
        else "none"
        if value is None
        else str(value).lower()
        if isinstance(value, bool)
        else str(value)
    )


def _settings(policy: Policy) -> dict[str, object]:
    flat = policy.model_dump(exclude={*_RULES, "calibration", "review_when"})
    flat |= {f"calibration.{name}": value for name, value in policy.calibration}
    flat |= {f"review_when.{name}": value for name, value in policy.review_when}
    return {name: tuple(sorted(set(value))) if isinstance(value, tuple) else value for name, value in flat.items()}


def _is_stricter(name: str, old: object, new: object) -> bool:
    if isinstance(old, tuple) and isinstance(new, tuple):
        return {
            "suites": bool(old) and (not new or {*new} > {*old}),
            "review_when.paths": {*new} > {*old} and not any(path.startswith("!") for path in {*new} - {*old}),
            "trusted_runners": bool(new) and (not old or {*new} < {*old}),
            "ci_signers": False,
        }.get(name, False)
    if isinstance(old, int | float) and isinstance(new, int | float):
        lower_is_stricter = name == "self_approval" or "max_" in name
        return new < old if lower_is_stricter else new > old
    return (name, new) == ("stage", "merge") or (name, old) == ("anchor", None)


def _setting_edits(old: Policy, new: Policy) -> Iterator[tuple[str, Edit]]:
    before, after = _settings(old), _settings(new)
    for name, value in after.items():
        if value == before[name]:
            continue
        if name in _PROSE:
            yield name, ("neutral", f"its {name} was reworded")
        else:
            words = f"{name} is now {_shown(value)}, was {_shown(before[name])}"
            yield name, (_effect(_is_stricter(name, before[name], value)), words)


def _all_rules(policy: Policy) -> list[AnyRule]:
    return [*policy.rules, *policy.preferences]


def _rule_changes(old: Policy, new: Policy) -> Iterator[tuple[AnyRule, Edit]]:
    current = _all_rules(new)
    unchanged = [
        rule for rule in current if any(is_kin(was, rule) and not rule_edits(was, rule) for was in _all_rules(old))
    ]
    added = [rule for rule in current if rule not in unchanged]
    for was in _all_rules(old):
        kin = [(rule_edits(was, rule), rule) for rule in current if is_kin(was, rule)]
        # A rule that was there all along is this one's successor only if it is as strict.
        options = [(edits, rule) for edits, rule in kin if rule in added or not distance(edits)[0]]
        if not options:
            yield was, ("neutral" if was.advisory else "loosens", f"the rule '{describe_rule(was)}' was removed")
            continue
        edits, successor = min(options, key=lambda option: distance(option[0]))
        if successor in added:
            added.remove(successor)
        yield from ((was, (effect, f"{subject_of(was)} {words}")) for effect, words in edits)
    for rule in added:
        yield rule, ("neutral" if rule.advisory else "tightens", f"new rule: {describe_rule(rule)}")


def _edits(name: str, old: Policy | None, new: Policy, owners: tuple[str, ...], bootstrap: bool) -> Iterator[Change]:
    def change(kind: str, subject: str, edit: Edit, own: tuple[str, ...] = ()) -> Change:
        return Change(
            kind=kind, subject=subject, effect=edit[0], message=f"policy {name}: {edit[1]}", owners=own or owners
        )

    if old is None:
        yield change("policy", name, ("tightens", "it is new"))
        # What a new policy covers is its own affair; how it departs from the defaults is not.
        old = Policy(**{field: getattr(new, field) for field in (*_PROSE, "owner", "suites", "stage")})
    for setting, (effect, words) in _setting_edits(old, new):
        yield change(
            "policy", f"{name}/{setting}", ("neutral" if bootstrap and setting in _BOOTSTRAP else effect, words)
        )
    for rule, edit in _rule_changes(old, new):
        yield change("rule", f"{name}/{describe_rule(rule)}", edit, rule.owner if rule in _all_rules(old) else ())


def _naming(definitions: Definitions, suite: Suite, check: str, stage: str) -> list[Gate | Comparison]:
    policies = [p for p in definitions.policies.values() if (p.holdout if suite.holdout else p.applies_at(stage))]
    return [
        rule
        for policy in policies
        for rule in policy.rules
        if rule.metric == check and policy.reaches(rule, suite.name)
    ]


def _keeps_guard(rule: Gate | Comparison) -> bool:
    if isinstance(rule, Gate):
        return not (rule.advisory or rule.where) and (rule.min or 0) >= _TOKEN_FLOOR
    plain = rule.model_copy(update={"suite": None, "owner": ()})
    return not distance(rule_edits(default_rule(rule.metric), plain))[0]


def _displacing(base: Definitions, candidate: Definitions, suite: Suite, check: str) -> Gate | Comparison | None:
    for stage in ("merge", "release"):
        now, before = (_naming(side, suite, check, stage) for side in (candidate, base))
        if now and not before and not any(map(_keeps_guard, now)):
            return now[0]
    return None


def _displaced_defaults(base: Definitions, candidate: Definitions) -> Iterator[Change]:
    """Naming a check in any rule ends its default of max_drop 0."""
    for label, suite in candidate.suites.items():
        for check in suite.instruments.keys() & base.suites[label].instruments.keys() if label in base.suites else ():
            if rule := _displacing(base, candidate, suite, check):
                yield Change(
                    kind="rule",
                    subject=f"{label}/{check}",
                    effect="loosens",
                    message=f"{label}: {check} had the default of max drop 0, which '{describe_rule(rule)}' replaces",
                    suite=label,
                    owners=base.owners_of(suite.name),
                )


def _new_owners(base: Definitions, candidate: Definitions) -> Iterator[Change]:
    """Any owner of a suite's policies may approve edits to it, so a new or wider policy can hand out that right."""
    for name, policy in candidate.policies.items():
        if name in base.policies and base.policies[name].owner != policy.owner:
            continue  # reported as an edit of its own
        covered = sorted({suite.name for suite in base.suites.values() if policy.covers(suite.name)})
        for suite in (*covered, None):
            if (owners := base.owners_of(suite)) and (gained := sorted({*policy.owner} - {*owners})):
                message = f"policy {name}: {some(gained)} may now approve changes to {suite or 'signers and settings'}"
                yield Change(kind="policy", subject=f"{name}/owner", effect="loosens", message=message, owners=owners)
                break


def _only_adds_first_signers(base: Definitions, candidate: Definitions) -> bool:
    if base.signer_entries or not candidate.signer_entries:
        return False
    changed = {path for path in {*base.files, *candidate.files} if base.files.get(path) != candidate.files.get(path)}
    changed.discard(join(base.root, ".evreg/allowed_signers"))
    return all(path.startswith(join(base.root, "policies") + "/") for path in changed)


def _signer_changes(base: Definitions, candidate: Definitions, bootstrap: bool) -> Iterator[Change]:
    # Owners who hold no key yet could never approve the change that gives them one.
    owners = tuple(owner for owner in base.owners_of() if owner in base.signer_names)
    for verb, entries in (
        ("added", candidate.signer_entries - base.signer_entries),
        ("removed", base.signer_entries - candidate.signer_entries),
    ):
        if names := sorted({entry.split()[0] for entry in entries}):
            alone = (
                ""
                if bootstrap or base.signer_entries or not base.initialised
                else "; the first signers pass only in a change of their own"
            )
            message = f"signers: a key was {verb} for {some(names)}{alone}"
            yield Change(
                kind="signers",
                subject=f"{verb} {some(names)}",
                effect="neutral" if bootstrap else "loosens",
                message=message,
                owners=owners,
            )


def policy_changes(base: Definitions, candidate: Definitions) -> Iterator[Change]:
    bootstrap = _only_adds_first_signers(base, candidate)
    new_names = [name for name in candidate.policies if name not in base.policies]
    for name, old in base.policies.items():
        renamed = next((other for other in new_names if candidate.policies[other] == old), None)
        if name in candidate.policies:
            yield from _edits(name, old, candidate.policies[name], old.owner, bootstrap)
        elif renamed:
            new_names.remove(renamed)
            yield Change(kind="policy", subject=name, effect="neutral", message=f"policy {name}: renamed to {renamed}")
        else:
            yield Change(
                kind="policy",
                subject=name,
                effect="loosens",
                message=f"policy {name}: it was removed",
                owners=old.owner,
            )
    for name in new_names:
        yield from _edits(name, None, candidate.policies[name], base.owners_of(), bootstrap)
    yield from _displaced_defaults(base, candidate)
    if not bootstrap:
        yield from _new_owners(base, candidate)
    yield from _signer_changes(base, candidate, bootstrap)
