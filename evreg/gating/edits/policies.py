"""Edits to policies and signers, in words. `implication` says which of them loosen."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from evreg.describe import differing, some
from evreg.gating.edits.implication import PROSE, REACH, Loss, fields_of, losses
from evreg.gating.edits.topic import Topic, loosens_if
from evreg.gating.requirements import Requirement
from evreg.models.changes import Change, Effect
from evreg.models.paths import join
from evreg.models.policy import AnyRule, Policy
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
    if isinstance(value, float):
        return f"{value:g}"
    return str(value).lower() if isinstance(value, bool | None) else str(value)


def _described(rule: AnyRule) -> str:
    where, by = describe_where(getattr(rule, "where", {})), getattr(rule, "by", None)
    extras = (where, by and f"by {by}", rule.suite and f"in {rule.suite}", rule.advisory and "advisory")
    return f"{rule.metric} {rule.limit}" + "".join(f", {extra}" for extra in extras if extra)


def _differences(old: AnyRule, new: AnyRule) -> list[str]:
    before, after = fields_of(old), fields_of(new)
    return [
        f"{_WORDS.get(name, f'now has {name}')} {_shown(value)}, was {_shown(before[name])}"
        for name, value in after.items()
        if value != before[name] and name != "rationale"
    ]


def _rule_edits(old: Policy, new: Policy) -> Iterator[tuple[AnyRule, AnyRule | None, str]]:
    """Each old rule that differs, with the new one most like it; then each new rule, with itself."""
    added = [rule for rule in new.every_rule if rule not in old.every_rule]
    for was in (rule for rule in old.every_rule if rule not in new.every_rule):
        kin = [rule for rule in added if type(rule) is type(was) and rule.metric == was.metric]
        if not kin:
            yield was, None, f"the rule '{_described(was)}' was removed"
            continue
        added.remove(now := min(kin, key=lambda rule: len(_differences(was, rule))))
        if words := _differences(was, now):
            yield was, now, f"{was.metric} {'; '.join(words)}"
    yield from ((rule, rule, f"new rule: {_described(rule)}") for rule in added)


def _effect(lost: bool, gained: bool) -> Effect:
    return "loosens" if lost else "tightens" if gained else "neutral"


def _topic(base: Definitions, name: str) -> Topic:
    owners = base.policies[name].owner if name in base.policies else base.owners_of()
    return Topic("policy", name, f"policy {name}", owners)


def _file_edits(topic: Topic, old: Policy | None, new: Policy | None, *both: Sequence[Loss]) -> Iterator[Change]:
    """`both` are what all the edits together lose, and what they gain."""
    lost, gained = ([loss[1] for loss in side if isinstance(loss, tuple) and loss[0] == topic.name] for side in both)
    if new is None:
        yield topic.change("", loosens_if(lost), "it was removed")
        return
    if is_new := old is None:
        yield topic.change("", "tightens", "it is new")
    old = old or Policy(**{field: getattr(new, field) for field in (*PROSE, "suites", "stage")})
    before, after, edits = fields_of(old), fields_of(new), list(_rule_edits(old, new))
    settings = [setting for setting in after if after[setting] != before[setting]]
    is_unexplained = any(item not in (*settings, *(was for was, _, _ in edits)) for item in lost)
    for setting in settings:
        takes_the_rest = setting in (*REACH, "holdout")  # of the policy with it
        effect = _effect(setting in lost or (takes_the_rest and is_unexplained), takes_the_rest or setting in gained)
        if setting in PROSE:
            yield topic.change(setting, effect, f"its {setting} was reworded")
        elif not (is_new and setting == "owner") or effect == "loosens":
            words = f"{setting} is now {_shown(after[setting])}, was {_shown(before[setting])}"
            yield topic.change(setting, effect, words)
    for was, now, words in edits:
        effect, owners = _effect(was in lost, now in gained), (was is not now and was.owner) or topic.owners
        yield topic.change(_described(was), effect, words, kind="rule", owners=owners)


def _untold(base: Definitions, lost: Sequence[Loss], told: Sequence[Change]) -> Iterator[Change]:
    """Whatever was lost is a loosening, whether or not one edit can be named for it."""
    blamed = {change.subject.partition("/")[0] for change in told if change.effect == "loosens"}
    for loss in lost:
        if isinstance(loss, Requirement) and not (blamed and (loss.anchor or loss.scope.suite.holdout)):
            suite, against = loss.scope.suite, f" against {loss.anchor}" if loss.anchor else ""
            topic = Topic("rule", suite.label, suite.label, base.owners_of(suite.name), suite.label)
            what = loss.rule and f"had the default of {loss.rule.limit}, which a looser rule replaces"
            yield topic.change(loss.metric, "loosens", f"{loss.metric}{against} {what or 'is no longer required'}")
        elif isinstance(loss, tuple) and loss[0] not in blamed:
            name, item = loss
            part = item if isinstance(item, str) else _described(item)
            words = f"it changes {part} for a suite" if isinstance(item, str) else f"'{part}' is weaker"
            yield _topic(base, name).change(part, "loosens", words)


def _only_adds_first_signers(base: Definitions, candidate: Definitions) -> bool:
    if base.signer_entries or not candidate.signer_entries:
        return False
    allowed = join(base.root, ".evreg/allowed_signers"), join(base.root, "policies") + "/"
    return all(path == allowed[0] or path.startswith(allowed[1]) for path in differing(base.files, candidate.files))


def _signer_changes(base: Definitions, candidate: Definitions, bootstrap: bool) -> Iterator[Change]:
    # Owners who hold no key yet could never approve the change that gives them one.
    topic = Topic("signers", "", "signers", tuple(owner for owner in base.owners_of() if owner in base.signer_names))
    old, new = base.signer_entries, candidate.signer_entries
    alone = "" if bootstrap or old or not base.initialised else "; the first signers pass only in a change of their own"
    for verb, entries in (("added", new - old), ("removed", old - new)):
        if names := some(sorted({entry.split()[0] for entry in entries})):
            yield topic.change(f"{verb} {names}", loosens_if(not bootstrap), f"a key was {verb} for {names}{alone}")


def policy_changes(base: Definitions, candidate: Definitions) -> Iterator[Change]:
    bootstrap = _only_adds_first_signers(base, candidate)
    yield from _signer_changes(base, candidate, bootstrap)
    if base.policies == candidate.policies:
        return
    edited, excused = replace(base, policies=candidate.policies), _BOOTSTRAP if bootstrap else ()
    lost = [loss for loss in losses(base, edited) if not (isinstance(loss, tuple) and loss[1] in excused)]
    gained, told = losses(edited, base), list[Change]()
    for name in differing(base.policies, candidate.policies):
        told += _file_edits(_topic(base, name), base.policies.get(name), candidate.policies.get(name), lost, gained)
    yield from told
    yield from {change.subject: change for change in _untold(base, lost, told)}.values()
