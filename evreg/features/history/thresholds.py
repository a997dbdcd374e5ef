"""Who changed a metric's thresholds along a branch, when, and why."""

from collections.abc import Iterator, Mapping

from evreg.errors import DefinitionError, InputUnavailable
from evreg.features.history.placement import Commit, first_parents
from evreg.gating.edits.policies import policy_changes
from evreg.models.base import Result
from evreg.models.changes import Effect
from evreg.models.paths import join
from evreg.models.policy import Policy
from evreg.models.project import Definitions
from evreg.workflows.session import Session

Policies = Mapping[str, Policy]
# The settings of a whole policy that decide whether, or against what, its rules apply.
_REACH = ("stage", "suites", "holdout", "anchor")


class ThresholdChange(Result):
    commit: str
    date: str
    authors: list[str]
    subject: str
    policy: str
    effect: Effect
    message: str
    rationale: str
    rationale_changed: bool


def _about(policy: Policy, metric: str, suite: str | None) -> Policy:
    rules = (rule for rule in (*policy.gates, *policy.comparisons) if rule.metric == metric)
    wanted = [rule for rule in rules if not suite or policy.reaches(rule, suite)]
    kept = {kind: tuple(rule for rule in getattr(policy, kind) if rule in wanted) for kind in ("gates", "comparisons")}
    return policy.model_copy(update={**kept, "preferences": ()})


def _rationale(policy: Policy | None) -> str:
    own = dict.fromkeys(rule.rationale for rule in policy.rules if rule.rationale) if policy else {}
    return (" ".join(own) or (policy.rationale if policy else "")).strip()


def _authors(session: Session, commit: Commit, policy: str) -> list[str]:
    """Those who made the edit, where the commit only merged it."""
    first, *merged = commit.parents.split() or [""]
    if not merged:
        return [commit.author]
    path = join(session.root, f"policies/{policy}.*")
    options = ("--no-show-signature", "--no-merges", "--format=%aN <%aE>")
    names = session.history.git.text("log", *options, f"{first}..{commit.id}", "--", path).splitlines()
    return list(dict.fromkeys(reversed(names))) or [commit.author]


def _edits(session: Session, commit: Commit, old: Policies, new: Policies, metric: str) -> Iterator[ThresholdChange]:
    renamed = [policy for name, policy in new.items() if name not in old]
    # A policy that was removed takes each of its rules with it.
    emptied = {
        name: policy.model_copy(update={"gates": (), "comparisons": (), "rationale": ""})
        for name, policy in old.items()
        if name not in new and policy not in renamed
    }
    after = {**new, **emptied}
    for change in policy_changes(Definitions(True, policies=old), Definitions(True, policies=after)):
        name, _, setting = change.subject.partition("/")
        reaches = setting in _REACH and name in old and old[name].rules
        if change.kind == "rule" or reaches or (metric, setting) == ("error_rate", "max_error_rate"):
            yield ThresholdChange(
                commit=commit.id,
                date=commit.date,
                authors=_authors(session, commit, name),
                subject=commit.subject,
                policy=name,
                effect=change.effect,
                message=change.message,
                rationale=_rationale(after[name]),
                rationale_changed=_rationale(after[name]) != _rationale(old.get(name)),
            )


def threshold_changes(session: Session, tip: str, metric: str, suite: str | None) -> list[ThresholdChange]:
    changes: list[ThresholdChange] = []
    old: Policies = {}
    for commit in first_parents(session, tip, join(session.root, "policies"), join(session.root, ".evreg")):
        try:
            policies = session.load_project(commit.id).policies
        except (DefinitionError, InputUnavailable):
            continue  # its edits are seen at the commit that mends it
        new = {name: _about(policy, metric, suite) for name, policy in policies.items()}
        changes += _edits(session, commit, old, new, metric)
        old = new
    return changes
