"""Edits to a suite's cases."""

from collections.abc import Iterator
from datetime import date

from evreg.describe import count, describe_edits, differing, some
from evreg.gating.edits.implication import escaped_cases
from evreg.gating.edits.topic import Topic, tightens_if
from evreg.models.changes import Change, Effect
from evreg.models.project import Definitions
from evreg.models.suite import GROUPS, Case, Suite

# Beyond this many, edited cases are still listed, but without their before and after.
MOST_DETAILED = 200


def _edits(old: Case, new: Case, before: Suite, after: Suite) -> Iterator[tuple[Effect, str]]:
    parts = (
        ("stimulus", old.stimulus_hash != new.stimulus_hash, old.stimulus, new.stimulus),
        ("answer key", old.key_hash != new.key_hash, old.key, new.key),
    )
    for part, differs, was, now in parts:
        if differs:
            names = ", ".join(differing(was, now))
            yield "loosens", f"its {part} was edited" + (f" ({names})" if names else "")
    if lost := [check for check in old.metrics if check not in new.metrics and check in after.instruments]:
        yield "loosens", f"it is no longer checked by {some(lost)}"
    if gained := [check for check in new.metrics if check not in old.metrics and check in before.instruments]:
        yield "tightens", f"it is now also checked by {some(gained)}"
    if before.repeats <= after.repeats and after.repeats_of(new) < before.repeats_of(old):
        yield "loosens", "it is no longer repeated"
    if old.group != new.group:
        words = f"it moved from {old.group} to {new.group}"
        yield tightens_if(GROUPS.index(new.group) > GROUPS.index(old.group)), words
    if (until := new.excused_until) != old.excused_until:
        words = f"it is a known failure until {until}" if until else "it is no longer a known failure"
        yield tightens_if((until or date.min) < (old.excused_until or date.min)), words
    if old.high_impact != new.high_impact:
        yield tightens_if(new.high_impact), f"it is {'now' if new.high_impact else 'no longer'} high-impact"
    if before.cluster and old.labels != new.labels and old.values(before.cluster) != new.values(before.cluster):
        yield "loosens", "it moved to another cluster"


def _details(old: Case | None, new: Case, prefix: str = "") -> Iterator[str]:
    was = {**old.labels, **old.stimulus, **old.key, "input_length": ""} if old else {}
    now = {**new.labels, **new.stimulus, **new.key, "input_length": ""} if old else {**new.stimulus, **new.key}
    if not (new.holdout or (old and old.holdout)):
        yield from (prefix + line for line in describe_edits(was, now))


def case_changes(topic: Topic, base: Definitions, before: Suite, after: Suite) -> Iterator[Change]:
    kept = before.cases.keys() & after.cases.keys()
    relabelled = {name for name in kept if before.cases[name].labels != after.cases[name].labels}
    escaped, detailed = escaped_cases(base, before, after, relabelled), 0
    for name, old in sorted(before.cases.items()):
        if (new := after.cases.get(name)) is None:
            yield topic.change(name, "loosens", f"case {name} was removed")
            continue
        edits = list(_edits(old, new, before, after))
        if name in escaped and all(effect == "tightens" for effect, _ in edits):
            edits.append(("loosens", f"it was relabelled out of '{escaped[name]}'"))
        if edits:
            relabelled.discard(name)
            effects, words = zip(*edits, strict=True)
            details = _details(old, new) if (detailed := detailed + 1) <= MOST_DETAILED else ()
            told = f"case {name}: {'; '.join(words)}"
            yield topic.change(name, tightens_if("loosens" not in effects), told, details=details)
    if names := sorted(relabelled):
        details = (line for name in names[:10] for line in _details(before.cases[name], after.cases[name], f"{name}: "))
        told = f"labels changed on {count(len(names), 'case')}: {some(names)}"
        yield topic.change(some(names), "neutral", told, details=details)
    if names := sorted(after.cases.keys() - kept):
        details = (line for name in names[:20] for line in _details(None, after.cases[name], f"{name}: "))
        yield topic.change(
            some(names), "tightens", f"{count(len(names), 'case')} added: {some(names)}", details=details
        )
