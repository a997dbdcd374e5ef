"""Edits to a suite's cases."""

from collections.abc import Iterator, Sequence
from datetime import date

from evreg.describe import count, describe_edits, some
from evreg.gating.edits.policies import describe_rule
from evreg.models.changes import Change, Edit
from evreg.models.policy import Comparison, Gate
from evreg.models.suite import GROUPS, Case, Suite

# Beyond this many, edited cases are still listed, but without their before and after.
MOST_DETAILED = 200


def _edited(old: dict[str, object], new: dict[str, object], part: str) -> str:
    names = sorted(name for name in {*old, *new} if old.get(name) != new.get(name))
    return f"its {part} was edited" + (f" ({', '.join(names)})" if names else "")


def _escaped_rule(old: Case, new: Case, rules: Sequence[Gate | Comparison]) -> str | None:
    """What the case's new labels take it out of: a rule, or the default that a comparison now replaces."""
    for rule in rules:
        was_in, is_in = old.matches(rule.where), new.matches(rule.where)
        same_slice = not rule.by or {*old.values(rule.by)} <= {*new.values(rule.by)}
        if was_in and not rule.advisory and not (is_in and same_slice):
            return f"out of '{describe_rule(rule)}'"
        if (
            is_in
            and not was_in
            and isinstance(rule, Comparison)
            and (rule.tolerance.amount or rule.advisory or rule.noise == "pass")
        ):
            if not any(
                isinstance(other, Comparison) and other.metric == rule.metric and old.matches(other.where)
                for other in rules
            ):
                return f"from the default of max drop 0 into '{describe_rule(rule)}'"
    return None


def _label_edits(old: Case, new: Case, rules: Sequence[Gate | Comparison], cluster: str | None) -> Iterator[Edit]:
    if old.group != new.group:
        stricter = GROUPS.index(new.group) > GROUPS.index(old.group)
        yield "tightens" if stricter else "loosens", f"it moved from {old.group} to {new.group}"
    until, before = new.excused_until or date.min, old.excused_until or date.min
    if until != before:
        words = f"it is a known failure until {until}" if new.excused_until else "it is no longer a known failure"
        yield "loosens" if until > before else "tightens", words
    if old.high_impact != new.high_impact:
        yield ("tightens", "it is now high-impact") if new.high_impact else ("loosens", "it is no longer high-impact")
    if cluster and old.values(cluster) != new.values(cluster):
        yield "loosens", "it moved to another cluster"
    if escaped := _escaped_rule(old, new, rules):
        yield "loosens", f"it was relabelled {escaped}"


def _case_edits(
    old: Case, new: Case, before: Suite, after: Suite, rules: Sequence[Gate | Comparison]
) -> Iterator[Edit]:
    if old.stimulus_hash != new.stimulus_hash:
        yield "loosens", _edited(dict(old.stimulus), dict(new.stimulus), "stimulus")
    if old.key_hash != new.key_hash:
        yield "loosens", _edited(dict(old.key), dict(new.key), "answer key")
    if lost := [check for check in old.metrics if check not in new.metrics and check in after.instruments]:
        yield "loosens", f"it is no longer checked by {some(lost)}"
    if gained := [check for check in new.metrics if check not in old.metrics and check in before.instruments]:
        yield "tightens", f"it is now also checked by {some(gained)}"
    if before.repeats <= after.repeats and after.repeats_of(new) < before.repeats_of(old):
        yield "loosens", "it is no longer repeated"
    if old.labels != new.labels:
        yield from _label_edits(old, new, rules, before.cluster)


def _details(old: Case, new: Case) -> tuple[str, ...]:
    if old.holdout or new.holdout:
        return ()
    return describe_edits(*({**case.labels, **case.stimulus, **case.key, "input_length": ""} for case in (old, new)))


def case_changes(
    before: Suite, after: Suite, rules: Sequence[Gate | Comparison], owners: tuple[str, ...]
) -> Iterator[Change]:
    """`rules` are the base's rules over this suite."""
    label = after.label

    def change(subject: str, edit: Edit, details: tuple[str, ...] = ()) -> Change:
        message = f"{label}: {edit[1]}"
        return Change(
            kind="case",
            subject=f"{label}/{subject}",
            effect=edit[0],
            message=message,
            details=details,
            suite=label,
            owners=owners,
        )

    relabelled, detailed = [], 0
    for name, old in sorted(before.cases.items()):
        new = after.cases.get(name)
        if new is None:
            yield change(name, ("loosens", f"case {name} was removed"))
        elif edits := list(_case_edits(old, new, before, after, rules)):
            detailed += 1
            effect = edits[0][0] if all(effect == edits[0][0] for effect, _ in edits) else "loosens"
            words = f"case {name}: {'; '.join(words for _, words in edits)}"
            yield change(name, (effect, words), _details(old, new) if detailed <= MOST_DETAILED else ())
        elif old.labels != new.labels:
            relabelled.append(name)
    if relabelled:
        details = tuple(
            f"{name}: {line}" for name in relabelled[:10] for line in _details(before.cases[name], after.cases[name])
        )
        yield change(
            some(relabelled),
            ("neutral", f"labels changed on {count(len(relabelled), 'case')}: {some(relabelled)}"),
            details,
        )
    if added := sorted(after.cases.keys() - before.cases.keys()):
        shown = [] if after.holdout else added[: MOST_DETAILED // 10]
        details = tuple(
            f"{name}: {line}"
            for name in shown
            for line in describe_edits({}, {**after.cases[name].stimulus, **after.cases[name].key})
        )
        yield change(some(added), ("tightens", f"{count(len(added), 'case')} added: {some(added)}"), details)
