"""The gate's verdict: the worst of every reason that no approval has cleared."""

from collections.abc import Iterator, Sequence

from evreg.errors import suggest
from evreg.gating import oversight
from evreg.gating.approvals import apply_approvals
from evreg.gating.comparisons import form_families
from evreg.gating.hearing import Hearing
from evreg.gating.rules import Bound, active_policies, owners_for, sides
from evreg.gating.trial import Trial
from evreg.models.facts import Absent, Facts, Measured, SuiteFacts
from evreg.models.metrics import BUILT_IN
from evreg.models.policy import Comparison, Gate, Policy
from evreg.models.suite import describe_where, suite_label
from evreg.models.verdict import GateResult, Reason, RuleResult, SuiteResult, Verdict, rank, worst


def _absent_reasons(facts: Facts, suite: SuiteFacts) -> Iterator[Reason]:
    label, owners = suite_label(suite.name, suite.holdout), facts.authority.owners_of(suite.name)

    def reason(code: str, level: Verdict, subject: str, message: str, command: str | None = None) -> Reason:
        subject, message = f"{label}: {subject}", f"{label}: {message}"
        return Reason(
            code=code, level=level, subject=subject, message=message, suite=label, owners=owners, command=command
        )

    if isinstance(suite.candidate, Absent):
        yield reason(suite.candidate.code, "refused", "the candidate", suite.candidate.message, suite.candidate.command)
        if suite.baseline and isinstance(lacking := suite.baseline.original, Absent):
            yield reason(lacking.code, "refused", "the baseline", lacking.message, lacking.command)
    elif suite.baseline_suite and label not in facts.merge_base.suites:
        named = any(
            suite.name in policy.named_suites for policy in active_policies(facts.baseline, facts.stage).values()
        )
        binding = named or any(case.group == "safety" for case in suite.baseline_suite.cases.values())
        message = f"{facts.baseline_name} gained this suite after the branch left it, so it was not run"
        yield reason("behind", "refused" if binding else "pass", "suite", message)


def _unmatched_reason(facts: Facts, bound: Bound, hearings: Sequence[Hearing]) -> Reason:
    rule = bound.rule
    metrics = {*BUILT_IN, *(name for hearing in hearings for name in hearing.trial.suite.instruments)}
    scope = ", ".join(filter(None, (describe_where(rule.where), f"by {rule.by}" if rule.by else "")))
    if rule.metric not in metrics:
        problem = f"names no metric of its suites. {suggest(rule.metric, metrics)}"
    else:
        problem = f"matches no case with a known value{f' ({scope})' if scope else ''}"
    # The baseline's rule may be the very one that this change mends or retires, or one that the branch has yet to meet.
    forked = facts.merge_base.policies.get(bound.policy or "")
    level: Verdict = "block" if not bound.from_baseline else "review" if forked and rule in forked.rules else "refused"
    return Reason(
        code="rule_unmatched",
        level="pass" if rule.advisory else level,
        subject=f"{bound.policy}: {rule.metric} {rule.limit} {scope}",
        message=f"policy {bound.policy}: the rule on {rule.metric} {problem}",
        owners=bound.owners,
    )


def _only_excused(rule: Gate | Comparison, hearings: Sequence[Hearing]) -> bool:
    """Whether the rule has cases, but all of them are known failures for now."""
    return any(
        rule.metric in case.metrics and case.matches(rule.where) and case.is_excused(hearing.trial.facts.now.date())
        for hearing in hearings
        for case in hearing.trial.suite.cases.values()
    )


def _unmatched_rules(
    facts: Facts, name: str, policy: Policy, from_baseline: bool, hearings: Sequence[Hearing]
) -> Iterator[Reason]:
    unheard = [suite.name for suite in facts.suites if isinstance(suite.candidate, Absent)]
    for rule in policy.rules:
        bound = Bound(rule, name, from_baseline, owners_for(facts, name, rule.owner, rule.suite, from_baseline))
        reached = [hearing for hearing in hearings if policy.reaches(rule, hearing.trial.suite.name)]
        if any((name, bound.key, from_baseline) in hearing.matched for hearing in reached):
            continue
        heard = {hearing.trial.suite.name for hearing in reached}
        scope = {rule.suite} if rule.suite else set(policy.suites) or {s.name for s in facts.candidate.suites.values()}
        if any(policy.reaches(rule, suite) for suite in unheard) or (
            facts.selective and not (scope and scope <= heard)
        ):
            continue
        if not _only_excused(rule, reached):
            yield _unmatched_reason(facts, bound, reached)


def _policy_reasons(facts: Facts, hearings: Sequence[Hearing]) -> Iterator[Reason]:
    present = {suite.name for suite in facts.suites if suite.candidate is not None}
    held_out = {suite.name for suite in facts.suites if suite.holdout and suite.candidate is not None}
    for side, from_baseline in sides(facts):
        for name, policy in active_policies(side, facts.stage).items():
            yield from _unmatched_rules(facts, name, policy, from_baseline, hearings)
            if from_baseline or facts.selective:
                continue
            owners = owners_for(facts, name, (), None, from_baseline)
            for suite in sorted(policy.named_suites - present):
                message = (
                    f"policy {name} names the suite '{suite}', which has no definition "
                    f"and no run. {suggest(suite, present)}"
                )
                yield Reason(
                    code="rule_unmatched", level="block", subject=f"{name}: {suite}", message=message, owners=owners
                )
            if policy.holdout and not any(map(policy.covers, held_out)):
                message = f"policy {name} demands held-out cases, and its suites have none"
                yield Reason(
                    code="rule_unmatched", level="block", subject=f"{name}: holdout", message=message, owners=owners
                )


def _distinct(reasons: Sequence[Reason]) -> list[Reason]:
    """Both sides' policies often give one reason twice. The worst level stands, with the baseline's owners."""
    kept: dict[tuple[str, str], Reason] = {}
    for reason in reasons:
        first = kept.setdefault((reason.code, reason.subject), reason)
        if rank(reason.level) > rank(first.level):
            kept[reason.code, reason.subject] = reason.model_copy(update={"owners": first.owners})
    return sorted(kept.values(), key=lambda reason: -rank(reason.level))


def _next_commands(facts: Facts, standing: Sequence[Reason], suites: Sequence[SuiteResult]) -> list[str]:
    if not standing:
        return []
    level = standing[0].level
    urgent = [reason for reason in standing if reason.level == level]
    commands = [f"git merge {facts.baseline_name}"] if facts.behind else []
    shown = [reason.command for reason in urgent if reason.command and reason.command.startswith("evreg show")]
    commands += [reason.command for reason in urgent if reason.command and reason.command not in shown[1:]]
    if level == "block" and not shown:
        blocked = {reason.suite for reason in urgent}
        runs = [s.candidate_run for s in suites if s.candidate_run and suite_label(s.suite, s.holdout) in blocked]
        commands += [f"evreg show {run[:12]}" for run in runs[:1]]
    if level == "review" and any(reason.code != "unconfirmed" or not reason.command for reason in urgent):
        stage = " --stage release" if facts.stage == "release" else ""
        approve = f"evreg approve {facts.pair}{stage} --reason TEXT --key FILE"
        commands.append(
            approve if facts.authority.signer_entries else "evreg init --key FILE  # first, in a change of its own"
        )
    return list(dict.fromkeys(commands))


def hear(facts: Facts) -> list[Hearing]:
    trials = [Trial(facts, suite, suite.candidate) for suite in facts.suites if isinstance(suite.candidate, Measured)]
    hearings = [Hearing(trial) for trial in trials]
    form_families([contest for hearing in hearings for contest in hearing.contests])
    return hearings


def decide(facts: Facts) -> GateResult:
    hearings = hear(facts)
    rows: list[RuleResult] = []
    found: list[Reason] = []
    suites: list[SuiteResult] = []
    for hearing in hearings:
        suite_rows, suite_reasons, result = hearing.close()
        rows += suite_rows
        found += suite_reasons
        suites.append(result)
    for suite in facts.suites:
        if not isinstance(suite.candidate, Measured):
            found += _absent_reasons(facts, suite)
            baseline_run = getattr(suite.baseline and suite.baseline.original, "id", None)
            suites.append(SuiteResult(suite=suite.name, holdout=suite.holdout, baseline_run=baseline_run))
    if not any(suite.candidate for suite in facts.suites):
        message = f"{facts.candidate_name} has no suite and no recorded run, so nothing was measured"
        found.append(
            Reason(code="missing_run", level="refused", subject="suites", message=message, command="evreg run")
        )
    found += [
        *_policy_reasons(facts, hearings),
        *oversight.change_reasons(facts),
        *oversight.review_when_reasons(facts),
    ]
    distinct = _distinct(found)
    reasons, approvals = apply_approvals(facts, [reason for reason in distinct if reason.level != "pass"])
    standing = [reason for reason in reasons if not reason.cleared_by]
    notes = [reason for reason in distinct if reason.level == "pass"]
    if standing and facts.behind:
        message = (
            f"this branch is behind {facts.baseline_name}: merge it and run "
            "again, since its newer work may be the cause"
        )
        notes.insert(0, Reason(code="behind", level="pass", message=message))
    return GateResult(
        verdict=worst(reason.level for reason in standing),
        candidate=facts.candidate_name,
        baseline=facts.baseline_name,
        candidate_commit=facts.candidate_commit,
        baseline_commit=facts.baseline_commit,
        reasons=reasons,
        notes=notes,
        rules=rows,
        suites=suites,
        changes=list(facts.changes),
        approvals=approvals if reasons else [],
        overridden=any(reason.cleared_by and reason.level != "review" for reason in reasons),
        next_commands=_next_commands(facts, standing, suites),
    )
