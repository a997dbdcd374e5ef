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


def without_merged(changes: list[Change], baseline: Definitions, candidate: Definitions) -> list[Change]:
    """Without the edits for review that the baseline has too, as after a squash merge. It has no imported suite."""
    if not any(change.effect in _FOR_REVIEW for change in changes):
        return changes
    still = {_concern(change) for change in classify(baseline, candidate) if change.effect in _FOR_REVIEW}
    imported = {label for label, suite in candidate.suites.items() if suite.imported}
    return [one for one in changes if one.effect not in _FOR_REVIEW or _concern(one) in still or one.suite in imported]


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
