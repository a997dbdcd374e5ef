"""Edits to suites and their checks."""

from collections.abc import Iterator
from datetime import date
from functools import partial

from evreg.describe import count, describe_edits
from evreg.gating.edits.cases import case_changes
from evreg.gating.edits.topic import Topic, loosens_if, tightens_if
from evreg.gating.requirements import STAGES, scope_of
from evreg.models.changes import Change
from evreg.models.project import Definitions
from evreg.models.suite import Suite


def _check_changes(topic: Topic, base: Definitions, old: Suite, new: Suite, name: str) -> Iterator[Change]:
    binds = not all(name in scope_of(base, old, stage, date.max).advisory for stage in STAGES)
    change = partial(topic.change, name, kind="check", binds=binds)
    was, now = old.instruments[name], new.instruments.get(name)
    if now is None:
        yield change("loosens", f"the check {name} was removed")
        return
    if was.hash != now.hash:
        words = f"{name} is scored differently: its {', '.join(now.differences(was)) or 'definition'} changed"
        details = describe_edits(old.settings.get(name, {}), new.settings.get(name, {}))
        kind = "rubric" if was.judge and now.judge and was.judge.hash != now.judge.hash else "check"
        yield change("breaks_series", words, details=details, kind=kind)
    if was.required != now.required:
        yield change(tightens_if(now.required), f"{name} is {'now' if now.required else 'no longer'} required")
    if not ((before := was.judge) and (after := now.judge)):
        return
    if before.labels_hash is None and after.labels_hash:
        yield change("neutral", f"the judge of {name} now has calibration labels", kind="labels")
    elif before.labels_hash != after.labels_hash:
        yield change("loosens", f"the labels that calibrate the judge of {name} were edited", kind="labels")
    if before.rubric_hash != after.rubric_hash and before.rubric_version == after.rubric_version != "":
        words = f"the rubric of {name} changed, but is still labelled version {after.rubric_version}"
        yield change("neutral", words, kind="same_version", flagged=True)


def _edits(topic: Topic, base: Definitions, old: Suite, new: Suite) -> Iterator[Change]:
    change = topic.change
    if old.repeats != new.repeats:
        words = f"repeats is now {new.repeats}, was {old.repeats}"
        yield change("repeats", tightens_if(new.repeats > old.repeats), words)
    if old.stage != new.stage:
        yield change("stage", tightens_if(new.stage == "merge"), f"its stage is now {new.stage}")
    if old.cluster != new.cluster:
        words = f"cases now cluster by {new.cluster or 'nothing'}, was {old.cluster or 'nothing'}"
        yield change("cluster", "loosens", words)
    if set(old.owners) != set(new.owners):
        now, was = (", ".join(suite.owners) or "nobody" for suite in (new, old))
        yield change("owner", loosens_if(old.owners or topic.owners), f"it is now owned by {now}, was {was}")
    if old.version != new.version:
        yield change("version", "neutral", f"its version is now {new.version or 'unset'}, was {old.version or 'unset'}")
    for name, instrument in old.instruments.items():
        if instrument != new.instruments.get(name):
            yield from _check_changes(topic, base, old, new, name)
    for name in sorted(new.instruments.keys() - old.instruments.keys()):
        yield change(name, "tightens", f"new check: {name} ({new.instruments[name].type})", kind="check")
    if old.hash != new.hash:
        yield from case_changes(topic._replace(kind="case", owners=base.case_owners_of(new.name)), base, old, new)
        if old.version == new.version != "":
            words = f"its content changed, but it is still labelled version {new.version}"
            yield change("version", "neutral", words, kind="same_version", flagged=True)


def suite_changes(base: Definitions, candidate: Definitions) -> Iterator[Change]:
    for label, suite in {**base.suites, **candidate.suites}.items():
        topic, cases = Topic("suite", label, label, base.owners_of(suite.name), label), count(len(suite.cases), "case")
        if label not in base.suites:
            words = f"new suite with {cases} and {count(len(suite.instruments), 'check')}"
            yield topic.change("", "tightens", words, owners=())
        elif label not in candidate.suites:
            yield topic.change("", "loosens", f"the suite was removed, with its {cases}")
        else:
            yield from _edits(topic, base, base.suites[label], suite)
