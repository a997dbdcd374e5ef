"""Edits to suites and their checks."""

from collections.abc import Iterator
from datetime import date

from evreg.describe import count, describe_edits
from evreg.gating.edits.cases import case_changes
from evreg.gating.edits.implication import STAGES
from evreg.gating.requirements import scope_of
from evreg.models.changes import Change, Edit
from evreg.models.policy import Comparison
from evreg.models.project import Definitions
from evreg.models.suite import Instrument, Suite


def _instrument_edits(name: str, old: Instrument, new: Instrument) -> Iterator[tuple[str, Edit]]:
    if old.hash != new.hash:
        words = f"{name} is scored differently: its {', '.join(new.differences(old)) or 'definition'} changed"
        yield (
            "rubric" if old.judge and new.judge and old.judge.hash != new.judge.hash else "check",
            ("breaks_series", words),
        )
    if old.required != new.required:
        yield (
            "check",
            ("tightens", f"{name} is now required") if new.required else ("loosens", f"{name} is no longer required"),
        )
    if old.judge and new.judge and old.judge.labels_hash != new.judge.labels_hash:
        if old.judge.labels_hash is None:
            yield "labels", ("neutral", f"the judge of {name} now has calibration labels")
        else:
            yield "labels", ("loosens", f"the labels that calibrate the judge of {name} were edited")


def _setting_edits(old: Suite, new: Suite, owned: bool) -> Iterator[tuple[str, Edit]]:
    if old.repeats != new.repeats:
        yield (
            "repeats",
            (
                "loosens" if new.repeats < old.repeats else "tightens",
                f"repeats is now {new.repeats}, was {old.repeats}",
            ),
        )
    if old.stage != new.stage:
        yield "stage", ("loosens" if new.stage == "release" else "tightens", f"its stage is now {new.stage}")
    if old.cluster != new.cluster:
        yield "cluster", ("loosens", f"cases now cluster by {new.cluster or 'nothing'}, was {old.cluster or 'nothing'}")
    if set(old.owners) != set(new.owners):
        now, was = (", ".join(suite.owners) or "nobody" for suite in (new, old))
        yield "owner", ("loosens" if old.owners or owned else "neutral", f"it is now owned by {now}, was {was}")
    if old.version != new.version:
        yield "version", ("neutral", f"its version is now {new.version or 'unset'}, was {old.version or 'unset'}")


def _edits(base: Definitions, old: Suite, new: Suite) -> Iterator[Change]:
    label, owners = new.label, base.owners_of(new.name)
    advisory = (
        {
            check
            for check in old.instruments
            if all(check in scope_of(base, old, stage, date.max).advisory for stage in STAGES)
        }
        if old.instruments != new.instruments
        else set()
    )

    def change(kind: str, subject: str, edit: Edit, details: tuple[str, ...] = (), flagged: bool = False) -> Change:
        return Change(
            kind=kind,
            subject=f"{label}/{subject}",
            effect=edit[0],
            message=f"{label}: {edit[1]}",
            details=details,
            suite=label,
            owners=owners,
            flagged=flagged,
            binds=subject not in advisory,
        )

    yield from (change("suite", subject, edit) for subject, edit in _setting_edits(old, new, bool(owners)))
    for name, was in old.instruments.items():
        now = new.instruments.get(name)
        if now is None:
            yield change("check", name, ("loosens", f"the check {name} was removed"))
            continue
        for kind, edit in _instrument_edits(name, was, now):
            settings = (suite.settings.get(name, {}) for suite in (old, new))
            yield change(kind, name, edit, describe_edits(*settings) if edit[0] == "breaks_series" else ())
        if was.judge and now.judge and was.judge.rubric_hash != now.judge.rubric_hash:
            if now.judge.rubric_version and was.judge.rubric_version == now.judge.rubric_version:
                words = f"the rubric of {name} changed, but is still labelled version {now.judge.rubric_version}"
                yield change("same_version", name, ("neutral", words), flagged=True)
    for name in new.instruments.keys() - old.instruments.keys():
        yield change("check", name, ("tightens", f"new check: {name} ({new.instruments[name].type})"))
    if old.hash != new.hash:
        policies = base.policies.values()
        rules = [rule for policy in policies for rule in policy.rules if policy.reaches(rule, new.name)]
        yield from case_changes(
            old,
            new,
            [rule for rule in rules if rule.where or rule.by or isinstance(rule, Comparison)],
            base.case_owners_of(new.name),
        )
        if new.version and new.version == old.version:
            words = f"its content changed, but it is still labelled version {new.version}"
            yield change("same_version", "version", ("neutral", words), flagged=True)


def suite_changes(base: Definitions, candidate: Definitions) -> Iterator[Change]:
    for label, old in base.suites.items():
        if label in candidate.suites:
            yield from _edits(base, old, candidate.suites[label])
        else:
            message = f"{label}: the suite was removed, with its {count(len(old.cases), 'case')}"
            yield Change(
                kind="suite",
                subject=label,
                effect="loosens",
                message=message,
                suite=label,
                owners=base.owners_of(old.name),
            )
    for label, new in candidate.suites.items():
        if label not in base.suites:
            message = (
                f"{label}: new suite with {count(len(new.cases), 'case')} and {count(len(new.instruments), 'check')}"
            )
            yield Change(kind="suite", subject=label, effect="tightens", message=message, suite=label)
