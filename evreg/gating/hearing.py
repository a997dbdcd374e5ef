"""All of one suite's rules, put to its runs."""

from collections.abc import Iterator, Mapping

from evreg.gating import oversight
from evreg.gating.absolute import rule_on_gate
from evreg.gating.comparisons import Contest
from evreg.gating.overview import overview
from evreg.gating.preferences import rule_on_preferences
from evreg.gating.readings import Assume
from evreg.gating.references import Footing, footing
from evreg.gating.rules import Bound
from evreg.gating.safety import rule_on_safety
from evreg.gating.trial import Ruling, Trial
from evreg.models.metrics import OVER_ALL_CHECKS
from evreg.models.policy import Gate
from evreg.models.suite import describe_where
from evreg.models.verdict import Movement, Reason, RuleResult, SuiteResult


class Hearing:
    """Gates are ruled on at once. Comparisons wait as `contests`, since Holm's correction spans suites."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        facts = trial.suite_facts
        self.baseline = footing(trial, facts.baseline) if facts.baseline else None
        self.anchors = {reference.anchored_by: footing(trial, reference) for reference in facts.anchors}
        self.breaks = self.baseline.breaks if self.baseline else {}
        self.contests: list[Contest] = []
        self.matched: set[tuple[str | None, str, bool]] = set()
        self._rulings: list[Ruling] = []
        self._heard: set[tuple[object, ...]] = set()
        for bound in trial.rules:
            self._hear(bound)

    def _is_first(self, *key: object) -> bool:
        first = key not in self._heard
        self._heard.add(key)
        return first

    def _hear(self, bound: Bound) -> None:
        metric = bound.rule.metric
        cells = self.trial.readings.column(metric)
        slices = {label: ids for label, ids in self.trial.reach.slices(bound).items() if any(c in cells for c in ids)}
        if len(slices) < (2 if getattr(bound.rule, "max_gap", None) is not None else 1):
            return
        reached = [cells[case] for ids in slices.values() for case in ids if case in cells]
        if any(cell.value is not None for cell in reached) or all(cell.errored for cell in reached):
            self.matched.add((bound.policy, bound.key, bound.from_baseline))
        identity = bound.key, tuple((label, frozenset(ids)) for label, ids in slices.items())
        if metric in self.breaks:
            if self._is_first(bound.key):
                self._rulings.append(self._uncompared(bound, "series_break"))
        elif isinstance(bound.rule, Gate):
            if self._is_first(identity):
                self._rulings += rule_on_gate(self.trial, bound, slices)
        else:
            for against in filter(None, (self.baseline, self.anchors.get(bound.anchor))):
                if self._is_first(identity, against.reference.anchored_by):
                    self.contests += self._contests(bound, against, slices)

    def _uncompared(self, bound: Bound, note: str) -> Ruling:
        rule = bound.rule
        row = RuleResult(
            suite=self.trial.label,
            policy=bound.policy,
            kind="gate" if isinstance(rule, Gate) else "comparison",
            metric=rule.metric,
            limit=rule.limit,
            advisory=rule.advisory,
            verdict="refused",
            note=note,
        )
        return Ruling(row)

    def _contests(self, bound: Bound, against: Footing, slices: Mapping[str, list[str]]) -> Iterator[Contest]:
        metric = bound.rule.metric
        if against.pairing is None or (metric in self.trial.suite.instruments and metric not in against.pairing.checks):
            return
        for label, ids in slices.items():
            contest = Contest(self.trial, bound, against, against.pairing, label, ids)
            paired = contest.paired()
            together = bound.rule.by and label == describe_where(bound.rule.where)
            if together and contest.finding(Assume.WORST) == "within":
                continue
            # A slice made only of new cases has nothing to be compared with.
            if paired.pairs or paired.left_out or paired.unknown:
                yield contest

    def awaiting_samples(self) -> list[Contest]:
        return [contest for contest in self.contests if contest.awaits_samples]

    def _reasons(self) -> Iterator[Reason]:
        yield from oversight.error_rate_reasons(self.trial)
        yield from oversight.behind_reasons(self.trial)
        for against in filter(None, (self.baseline, *self.anchors.values())):
            yield from against.reasons
        if any(bound.rule.metric in OVER_ALL_CHECKS for bound in self.trial.rules):
            for check in sorted(self.trial.on_probation):
                message = f"{check} is advisory and its judge has yet to qualify, so pass_rate leaves it out"
                yield self.trial.reason("on_probation", "pass", check, message)
        if self.baseline is None:
            yield self.trial.reason("new_suite", "pass", "new", "the suite is new, so only absolute gates apply")
        elif self.baseline.pairing:
            yield from oversight.high_impact_reasons(self.trial, self.baseline.pairing)
            yield from oversight.repeat_reasons(self.trial, self.baseline.pairing)
            yield from oversight.displaced_reasons(self.trial, self.baseline.pairing)

    def close(self) -> tuple[list[RuleResult], list[Reason], SuiteResult]:
        rulings = [*filter(None, [rule_on_safety(self.trial, set(self.breaks))]), *self._rulings]
        rulings += [contest.ruling() for contest in self.contests]
        if self.baseline and self.baseline.pairing and self.baseline.pairing.baseline.id != self.trial.candidate.id:
            rulings += rule_on_preferences(self.trial)
        reasons = list(self._reasons())
        for ruling in rulings:
            reasons += map(_as_advice, ruling.reasons) if ruling.row.advisory else ruling.reasons
        rows = [ruling.row for ruling in rulings]
        whole = {
            row.metric: Movement(**row.model_dump(include=set(Movement.model_fields)))
            for row in rows
            if row.kind == "comparison" and not (row.slice or row.against)
        }
        return rows, reasons, overview(self.trial, self.baseline, whole)


def _as_advice(reason: Reason) -> Reason:
    return reason.model_copy(update={"level": "pass", "message": f"advisory: {reason.message}"})
