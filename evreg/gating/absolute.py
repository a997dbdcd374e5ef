"""Gates: limits on the candidate alone."""

from collections.abc import Iterator, Mapping, Sequence

from evreg.describe import figure
from evreg.gating.readings import Assume, Readings
from evreg.gating.rules import Bound
from evreg.gating.trial import Ruling, Trial
from evreg.models.metrics import BUILT_IN, EPSILON, OVER_REPEATS, higher_is_better
from evreg.models.policy import Gate
from evreg.models.verdict import Reason, RuleResult, worst
from evreg.stats.summary import summarise_column, value_of

Slices = Mapping[str, Sequence[str]]


class _GateTrial:
    """One gate on one slice or, for `max_gap`, on all of its slices together."""

    def __init__(self, trial: Trial, bound: Bound, label: str, slices: Slices, readings: Readings) -> None:
        assert isinstance(bound.rule, Gate)
        self.trial, self.bound, self.gate, self.label, self.slices = trial, bound, bound.rule, label, slices
        self.readings = readings
        recorded = readings.column(self.gate.metric)
        self.cells = {case: recorded[case] for ids in slices.values() for case in ids if case in recorded}
        self.name = f"{self.gate.metric} [{label}]" if label else self.gate.metric

    def values(self, assume: Assume, worse: int) -> dict[str, float]:
        cells = self.readings.column(self.gate.metric, assume, worse)
        values = {
            label: value_of(self.gate.metric, [cells[c] for c in ids if c in cells])
            for label, ids in self.slices.items()
        }
        return {label: value for label, value in values.items() if value is not None}

    def _gap(self, assume: Assume) -> float:
        """Errors must neither widen a gap by chance nor close one by lowering the best slice."""
        kinds = (Assume.WORST, Assume.ALL_WELL) if assume is Assume.WORST else (assume,)
        worse = -1 if higher_is_better(self.gate.metric) else 1
        spreads = (self.values(kind, worse).values() for kind in kinds)
        return max(max(values, default=0) - min(values, default=0) for values in spreads)

    def excess(self, assume: Assume) -> float:
        """How far beyond its limit the metric lies; 0 if within."""
        gate, excesses = self.gate, [0.0]
        if gate.max_gap is not None:
            excesses.append(self._gap(assume) - gate.max_gap)
        if gate.min is not None:
            excesses += [gate.min - value for value in self.values(assume, -1).values()]
        if gate.max is not None:
            excesses += [value - gate.max for value in self.values(assume, 1).values()]
        return max(excesses) if max(excesses) > EPSILON else 0.0

    def _shown(self) -> tuple[float | None, str]:
        values = self.values(Assume.RECORDED, 0)
        if self.gate.max_gap is None or not values:
            return next(iter(values.values()), None), ""
        low, high = min(values, key=values.__getitem__), max(values, key=values.__getitem__)
        return values[high] - values[low], f"{high} {figure(values[high])}, {low} {figure(values[low])}"

    def _reasons(self) -> list[Reason]:
        trial, subject = self.trial, f"{self.name} {self.gate.limit}"
        if doubts := trial.uncalibrated(trial.readings.checks_behind(self.gate.metric), self.bound):
            return [
                doubt.model_copy(
                    update={"subject": f"{doubt.subject} {subject}", "severity": self.excess(Assume.WORST)}
                )
                for doubt in doubts
            ]
        value, gap = self._shown()
        shown = "unknown" if value is None else figure(value)
        state = f"has a gap of {shown} ({gap})" if gap else f"is {shown}"
        what = f"{self.name} {state} and fails {self.gate.limit}"
        more = {"owners": self.bound.owners, "severity": self.excess(Assume.WORST)}
        if self.excess(Assume.WORST):
            if not self.excess(Assume.NO_ERRORS):
                return [trial.through_errors(subject, what, **more)]
            if not self.excess(Assume.ALL_WELL):
                return [trial.reason("uncertain", "review", subject, f"{what}, unless uncertain verdicts pass", **more)]
            return [trial.reason("gate_failed", "block", subject, what, **more)]
        if unknown := sum(cell.value is None and not cell.errored for cell in self.cells.values()):
            message = f"{self.name} is unknown for {unknown} of {len(self.cells)} cases"
            return [
                trial.reason("unknown_values", "review", subject, message, owners=self.bound.owners, severity=unknown)
            ]
        return [trial.through_errors(subject, what, **more)] if value is None else []

    def ruling(self) -> Ruling | None:
        if not self.cells:
            return None
        summary = summarise_column(self.gate.metric, self.cells, self.trial.suite)
        reasons = self._reasons()
        value, gap = self._shown()
        row = RuleResult(
            suite=self.trial.label,
            policy=self.bound.policy,
            kind="gate",
            metric=self.gate.metric,
            slice=self.label,
            limit=self.gate.limit,
            advisory=self.gate.advisory,
            verdict=worst(reason.level for reason in reasons),
            candidate=value,
            n=summary.n,
            errors=summary.errors,
            uncertain=summary.uncertain,
            interval=None if gap else summary.interval,
            agreement=self.trial.agreement(self.gate.metric),
            note=gap,
        )
        return Ruling(row, reasons)


def _parts(gate: Gate, slices: Slices) -> Iterator[tuple[str, Slices]]:
    if gate.max_gap is None:
        yield from ((label, {label: ids}) for label, ids in slices.items())
    elif len(slices) > 1:
        yield f"by {gate.by}", slices


def rule_on_gate(trial: Trial, bound: Bound, slices: Slices) -> Iterator[Ruling]:
    assert isinstance(bound.rule, Gate)
    metric = bound.rule.metric
    measured = {name for name, case in trial.reach.inherited.items() if metric in BUILT_IN or metric in case.metrics}
    readings = trial.readings_like_baseline if metric in OVER_REPEATS else trial.readings
    for label, part in _parts(bound.rule, slices):
        ruling = _GateTrial(trial, bound, label, part, trial.readings).ruling()
        if ruling is None:
            continue
        yield ruling
        # Easy cases or further tries must not lift a suite over a gate that it fails as the baseline measured it.
        inherited = {name: [case for case in ids if case in measured] for name, ids in part.items()}
        if bound.from_baseline and ruling.row.verdict != "block" and (inherited != part or metric in OVER_REPEATS):
            old_cases = ", ".join(filter(None, (label, f"{trial.facts.baseline_name}'s cases")))
            again = _GateTrial(trial, bound, old_cases, inherited, readings).ruling()
            if again and worst((again.row.verdict, ruling.row.verdict)) != ruling.row.verdict:
                yield again
