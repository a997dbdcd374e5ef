"""Edits to policies and signers, in words. `implication` says which of them loosen."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from evreg.describe import some
from evreg.gating.edits.implication import PROSE, REACH, Loss, fields_of, losses
from evreg.gating.requirements import AnyRule, Requirement
from evreg.models.changes import Change, Effect
from evreg.models.paths import join
from evreg.models.policy import Policy, PreferenceRule
from evreg.models.project import Definitions
from evreg.models.suite import describe_where

_BOOTSTRAP = ("owner", "self_approval")
_WORDS = {
    "max_drop": "may now drop",
    "max_rise": "may now rise",
    "min": "must now be at least",
    "max": "must now be at most",
    "max_gap": "may now differ between slices by",
    "where": "now applies to",
    "by": "is now sliced by",
    "suite": "now applies in",
    "owner": "is now owned by",
}


def _shown(value: object) -> str:
    if isinstance(value, dict):
        return describe_where(value) or "all cases"
    if isinstance(value, tuple):
        return ", ".join(value) or "none"
    return (
        f"{value:g}" if isinstance(value, float) else str(value).lower() if value in (None, True, False) else str(value)
    )


def _metric(rule: AnyRule) -> str:
    return f"win rate by {rule.rubric}" if isinstance(rule, PreferenceRule) else rule.metric


def describe_rule(rule: AnyRule) -> str:
    where, by = describe_where(getattr(rule, "where", {})), getattr(rule, "by", None)
    extras = (where, by and f"by {by}", rule.suite and f"in {rule.suite}", rule.advisory and "advisory")
    return f"{_metric(rule)} {rule.limit}" + "".join(f", {extra}" for extra in extras if extra)


def _differences(old: AnyRule, new: AnyRule) -> list[str]:
    before, after = fields_of(old), fields_of(new)
    return [
        f"{_WORDS.get(name, f'now has {name}')} {_shown(value)}, was {_shown(before[name])}"
        for name, value in after.items()
        if value != before[name] and name != "rationale"
    ]


def _rule_edits(old: Policy, new: Policy) -> Iterator[tuple[AnyRule | None, AnyRule | None, str]]:
    """Each old rule that differs with the new one most like it, then the new rules."""
    before, after = ([*policy.rules, *policy.preferences] for policy in (old, new))
    added = [rule for rule in after if rule not in before]
    for was in (rule for rule in before if rule not in after):
        kin = [rule for rule in added if type(rule) is type(was) and _metric(rule) == _metric(was)]
        if now := min(kin, key=lambda rule: len(_differences(was, rule)), default=None):
            added.remove(now)
        if now is None:
            yield was, None, f"the rule '{describe_rule(was)}' was removed"
        elif words := _differences(was, now):
            yield was, now, f"{_metric(was)} {'; '.join(words)}"
    yield from ((None, rule, f"new rule: {describe_rule(rule)}") for rule in added)


def _effect(lost: bool, gained: bool) -> Effect:
    return "loosens" if lost else "tightens" if gained else "neutral"


def _file_edits(
    name: str, base: Definitions, candidate: Definitions, lost: Sequence[Loss], gained: Sequence[Loss]
) -> Iterator[Change]:
    old, new = base.policies.get(name), candidate.policies.get(name)
    owners = old.owner if old else base.owners_of()

    def change(kind: str, subject: str, effect: Effect, words: str, own: tuple[str, ...] = ()) -> Change:
        return Change(
            kind=kind, subject=subject, effect=effect, message=f"policy {name}: {words}", owners=own or owners
        )

    ours, theirs = (
        [loss[1] for loss in side if isinstance(loss, tuple) and loss[0] == name] for side in (lost, gained)
    )
    if old is None or new is None:
        loosens = bool(ours) if old else False
        yield change("policy", name, _effect(loosens, not old), "it was removed" if old else "it is new")
        if new is None:
            return
        old = Policy(**{field: getattr(new, field) for field in (*PROSE, "suites", "stage")})
    before, after, edits = fields_of(old), fields_of(new), list(_rule_edits(old, new))
    edited = [*(name for name in after if after[name] != before[name]), *(was for was, _, _ in edits)]
    for setting in (setting for setting in after if after[setting] != before[setting]):
        words = (
            f"its {setting} was reworded"
            if setting in PROSE
            else f"{setting} is now {_shown(after[setting])}, was {_shown(before[setting])}"
        )
        if setting in (*REACH, "holdout"):  # these take the rest of the policy with them
            effect = _effect(setting in ours or any(item not in edited for item in ours), True)
        else:
            effect = _effect(setting in ours, setting in theirs)
        if name in base.policies or setting != "owner" or effect == "loosens":
            yield change("policy", f"{name}/{setting}", effect, words)
    for was, now, words in edits:
        rule = was or now
        assert rule
        yield change(
            "rule",
            f"{name}/{describe_rule(rule)}",
            _effect(was in ours, now in theirs),
            words,
            was.owner if was else (),
        )


def _untold(base: Definitions, lost: Sequence[Loss], told: Sequence[Change]) -> Iterator[Change]:
    """Whatever was lost is a loosening, whether or not one edit can be named for it."""
    blamed = {change.subject.partition("/")[0] for change in told if change.effect == "loosens"}
    for loss in lost:
        if isinstance(loss, Requirement):
            suite = loss.scope.suite
            what = (
                f"had the default of {loss.rule.limit}, which a looser rule replaces"
                if loss.rule
                else "is no longer required"
            )
            if not (loss.anchor and blamed):
                message = f"{suite.label}: {loss.metric}{f' against {loss.anchor}' if loss.anchor else ''} {what}"
                yield Change(
                    kind="rule",
                    subject=f"{suite.label}/{loss.metric}",
                    effect="loosens",
                    message=message,
                    suite=suite.label,
                    owners=base.owners_of(suite.name),
                )
        elif loss[0] not in blamed:
            name, item = loss
            what = item if isinstance(item, str) else describe_rule(item)
            message = (
                f"policy {name}: it changes {what} for a suite"
                if isinstance(item, str)
                else f"policy {name}: '{what}' is weaker"
            )
            owners = base.policies[name].owner if name in base.policies else base.owners_of()
            yield Change(kind="policy", subject=f"{name}/{what}", effect="loosens", message=message, owners=owners)


def _only_adds_first_signers(base: Definitions, candidate: Definitions) -> bool:
    if base.signer_entries or not candidate.signer_entries:
        return False
    changed = {path for path in {*base.files, *candidate.files} if base.files.get(path) != candidate.files.get(path)}
    changed.discard(join(base.root, ".evreg/allowed_signers"))
    return all(path.startswith(join(base.root, "policies") + "/") for path in changed)


def _signer_changes(base: Definitions, candidate: Definitions, bootstrap: bool) -> Iterator[Change]:
    # Owners who hold no key yet could never approve the change that gives them one.
    owners = tuple(owner for owner in base.owners_of() if owner in base.signer_names)
    old, new = base.signer_entries, candidate.signer_entries
    alone = "" if bootstrap or old or not base.initialised else "; the first signers pass only in a change of their own"
    for verb, entries in (("added", new - old), ("removed", old - new)):
        if names := some(sorted({entry.split()[0] for entry in entries})):
            message = f"signers: a key was {verb} for {names}{alone}"
            effect = _effect(not bootstrap, False)
            yield Change(kind="signers", subject=f"{verb} {names}", effect=effect, message=message, owners=owners)


def policy_changes(base: Definitions, candidate: Definitions) -> Iterator[Change]:
    bootstrap = _only_adds_first_signers(base, candidate)
    yield from _signer_changes(base, candidate, bootstrap)
    if base.policies == candidate.policies:
        return
    edited = replace(base, policies=candidate.policies)
    lost = [
        loss for loss in losses(base, edited) if not (bootstrap and isinstance(loss, tuple) and loss[1] in _BOOTSTRAP)
    ]
    gained, names = losses(edited, base), dict.fromkeys((*base.policies, *candidate.policies))
    differing = (name for name in names if base.policies.get(name) != candidate.policies.get(name))
    told = [change for name in differing for change in _file_edits(name, base, candidate, lost, gained)]
    yield from told
    yield from {change.subject: change for change in _untold(base, lost, told)}.values()
