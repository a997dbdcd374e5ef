"""Floors on the win rate that `evreg prefer` records."""

from collections.abc import Iterator

from evreg.gating import judges
from evreg.gating.rules import active_policies, authority_policies, max_error_rate, owners_for, sides
from evreg.gating.trial import Ruling, Trial
from evreg.models.judging import Preference
from evreg.models.metrics import EPSILON
from evreg.models.policy import PreferenceRule
from evreg.models.suite import Judged
from evreg.models.verdict import Reason, RuleResult, worst


def _judges(trial: Trial, rule: PreferenceRule) -> list[Judged]:
    """The candidate's, then the baseline's."""
    defined = (side.preference_judges.get(rule.rubric) for side in (trial.facts.candidate, trial.facts.baseline))
    return list(filter(None, defined))


def _counted(trial: Trial, rule: PreferenceRule) -> Preference | None:
    """As with runs, the first healthy one by the committed rubric and judge. Failing that, the latest."""
    committed = [judge.hash for judge in _judges(trial, rule)[:1]]
    recorded = [item for item in trial.suite_facts.preferences if item.judge.hash in committed]
    limit = max_error_rate(authority_policies(trial.facts, trial.suite.name))
    healthy = [item for item in recorded if item.errors <= limit * item.n + EPSILON]
    return next(iter(healthy or reversed(recorded)), None)


def _reason(trial: Trial, rule: PreferenceRule, found: Preference | None, owners: tuple[str, ...]) -> Reason | None:
    subject = f"win rate by {rule.rubric} min {rule.min:g}"
    command = f"evreg prefer {trial.facts.pair} --rubric {rule.rubric}"
    if found is None:
        return trial.reason(
            "missing_preference",
            "refused",
            subject,
            f"no win rate by {rule.rubric} is recorded",
            owners=owners,
            command=command,
        )
    short_by = max(0.0, rule.min - found.win_rate)
    more = {"owners": owners, "severity": short_by}
    labels = {judge.labels_hash for judge in _judges(trial, rule)}
    standing = judges.standing(trial.facts, found.judge, found.served_models, trial.policies, labels)
    if standing.problem:
        message = f"the judge of {rule.rubric} may not gate: {standing.problem}"
        return trial.reason("uncalibrated_judge", "review", subject, message, command=standing.command, **more)
    told = f"the win rate by {rule.rubric} is {found.win_rate:.4g} and fails min {rule.min:g}"
    if short_by <= EPSILON:
        return None
    if short_by <= (found.errors + found.uncertain) / found.n + EPSILON:
        message = f"{told}, unless unscored pairs are wins"
        return trial.reason("uncertain", "review", subject, message, command=command if found.errors else None, **more)
    return trial.reason("gate_failed", "block", subject, told, **more)


def rule_on_preferences(trial: Trial) -> Iterator[Ruling]:
    seen = set()
    for side, from_baseline in sides(trial.facts):
        for name, policy in active_policies(side, trial.facts.stage).items():
            for rule in policy.preferences:
                key = rule.rubric, rule.min, rule.advisory
                if key in seen or trial.suite.holdout or not policy.reaches(rule, trial.suite.name):
                    continue
                seen.add(key)
                found = _counted(trial, rule)
                reason = _reason(
                    trial, rule, found, owners_for(trial.facts, name, rule.owner, trial.suite.name, from_baseline)
                )
                calibrations = trial.facts.calibrations.get(found.judge.hash, ()) if found else ()
                row = RuleResult(
                    suite=trial.label,
                    policy=name,
                    kind="preference",
                    metric=f"win rate by {rule.rubric}",
                    limit=f"min {rule.min:g}",
                    advisory=rule.advisory,
                    verdict=worst([reason.level] if reason else []),
                    candidate=found.win_rate if found else None,
                    interval=found.interval if found else None,
                    n=found.n if found else 0,
                    agreement=judges.agreement(calibrations[-1] if calibrations else None),
                )
                yield Ruling(row, [reason] if reason else [])
