"""What a change did to the definitions, for both `gate` and `diff`."""

from collections.abc import Iterator

from evreg.gating.edits.policies import policy_changes
from evreg.gating.edits.suites import suite_changes
from evreg.gating.edits.systems import system_changes
from evreg.gating.renames import under_new_names
from evreg.models.changes import Change
from evreg.models.project import Definitions

_FOR_REVIEW = ("loosens", "breaks_series")
_MOST_URGENT_FIRST = (*_FOR_REVIEW, "tightens", "neutral")


def _preference_judges(base: Definitions, candidate: Definitions) -> Iterator[Change]:
    for name in sorted(base.preference_judges.keys() & candidate.preference_judges.keys()):
        old, new = base.preference_judges[name], candidate.preference_judges[name]
        if old.hash != new.hash or old.labels_hash not in (None, new.labels_hash):
            what = "rubric or judge" if old.hash != new.hash else "calibration labels"
            message = f"the floor on the win rate by {name} now rests on an edit to its {what}"
            yield Change(kind="rubric", subject=name, effect="loosens", message=message, owners=base.owners_of())


def _introduction(base: Definitions, candidate: Definitions) -> Iterator[Change]:
    for path in base.files:
        if f"/{path}".endswith("/.evreg/config.yaml") and path not in candidate.files:
            message = f"{path} was moved or removed, which leaves its policies and runs behind"
            yield Change(kind="config", subject=path, effect="loosens", message=message)
    for change in (*suite_changes(base, candidate), *policy_changes(base, candidate)):
        yield change.model_copy(update={"effect": "neutral"}) if change.effect == "loosens" else change


def _concern(change: Change) -> str | None:
    """Rules, signers and checks are named by what they are compared with, so those of a kind go together."""
    if change.kind in ("policy", "rule", "signers"):
        return None
    return change.subject if change.kind == "case" else change.suite or change.subject


def _is_unknown_to(baseline: Definitions, candidate: Definitions, change: Change) -> bool:
    """Whether the baseline lacks the edited suite or case. It may hold it under another name, without the edit."""
    if (ours := candidate.suites.get(change.suite or "")) is None:
        return False
    if ours.imported or (theirs := baseline.suites.get(ours.label)) is None:
        return True
    case = change.subject.removeprefix(f"{ours.label}/")
    return change.kind == "case" and case in ours.cases and case not in theirs.cases


def without_merged(changes: list[Change], baseline: Definitions, candidate: Definitions) -> list[Change]:
    """Without the edits for review that the baseline has too, as after a squash merge."""
    if not any(change.effect in _FOR_REVIEW for change in changes):
        return changes
    still = {_concern(change) for change in classify(baseline, candidate) if change.effect in _FOR_REVIEW}
    theirs = under_new_names(baseline, candidate)[0]
    return [
        one
        for one in changes
        if one.effect not in _FOR_REVIEW or _concern(one) in still or _is_unknown_to(theirs, candidate, one)
    ]


def classify(base: Definitions, candidate: Definitions) -> list[Change]:
    """`base` is the merge base, so that nobody is blamed for a colleague's edit."""
    if base.initialised:
        base, renames = under_new_names(base, candidate)
        finders = (suite_changes, policy_changes, system_changes, _preference_judges)
        changes = [change for find in finders for change in find(base, candidate)]
        changes += [Change(kind="rename", subject=words, effect="neutral", message=words) for words in renames]
    else:
        changes = list(_introduction(base, candidate))
    return sorted(changes, key=lambda change: (_MOST_URGENT_FIRST.index(change.effect), not change.flagged))
