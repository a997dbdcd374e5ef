"""The newest run of some inputs against the earlier ones.

Each run in turn is tried as the one at which things changed. So runs that have already drifted
never become the norm, and a drop too small to show in one run shows in several.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import compress
from statistics import fmean

from evreg.describe import some
from evreg.features.drift.findings import DriftedSuite, Examination, Shift, evaluate_limits, is_breached
from evreg.gating import errors
from evreg.gating.context import Evaluation, SuiteContext
from evreg.gating.decision import evaluate
from evreg.gating.pairing import Pairing, too_few
from evreg.gating.requirements import Requirement
from evreg.hashing import short
from evreg.models.facts import Measured
from evreg.models.metrics import AMOUNTS, EPSILON, LATENCY
from evreg.models.suite import Suite
from evreg.models.verdict import Reason
from evreg.stats import sequential
from evreg.stats.columns import Cell, Column, column
from evreg.stats.paired import Paired
from evreg.stats.shifts import p_later_higher
from evreg.stats.summary import value_of

# With this many runs that vary at one point only, the step is no accident.
_RUNS_TO_SETTLE = 4


def _pooled(cells: Sequence[Cell]) -> Cell:
    return Cell(fmean(cell.value or 0.0 for cell in cells), tuple(point for cell in cells for point in cell.points))


def _differ(values: Sequence[float]) -> bool:
    return max(values) - min(values) > EPSILON


class Series:
    """One metric on some cases, run by run. A case that errored in any run is left out of all, and counted."""

    def __init__(self, metric: str, worse: int, columns: Sequence[Column], ids: Sequence[str], suite: Suite) -> None:
        self.metric, self.worse, self.count = metric, worse, len(columns)
        self.suite = suite
        self.cells: dict[str, list[Cell]] = {}
        self.left_out = self.lost = 0
        for case in ids:
            cells = [run[case] for run in columns if case in run]
            if len(cells) < len(columns):
                continue
            if metric != "error_rate" and any(cell.errored for cell in cells):
                self.left_out += 1
            elif all(cell.value is not None for cell in cells):
                self.cells[case] = cells
            else:
                self.lost += cells[0].value is not None and cells[-1].value is None
        self.values = {case: [cell.value or 0.0 for cell in cells] for case, cells in self.cells.items()}
        self.levels = [value_of(metric, run) or 0.0 for run in zip(*self.cells.values(), strict=True)]

    def paired(self, split: int) -> Paired:
        before = [_pooled(cells[:split]) for cells in self.cells.values()]
        after = [_pooled(cells[split:]) for cells in self.cells.values()]
        return Paired(self.metric, self.worse, self.suite, list(self.cells), before, after, self.left_out)

    @cached_property
    def _losses_by_cluster(self) -> list[list[float]]:
        totals: dict[str, list[float]] = {}
        for case, values in self.values.items():
            total = totals.setdefault(self.suite.cluster_of(self.suite.cases[case]), [0.0] * self.count)
            total[:] = (so_far + value * self.worse for so_far, value in zip(total, values, strict=True))
        return list(totals.values())

    def p_worse(self, split: int) -> float:
        return self.paired(split).p_worse if self.metric in LATENCY else p_later_higher(self._losses_by_cluster, split)

    def is_breached(self, limit: Requirement, split: int) -> bool:
        before, after = self.levels[:split], self.levels[split:]
        if self.metric in LATENCY:
            # A busy machine slows every case of one run alike, which no pairing of cases can see through.
            return all(is_breached(limit, old, new) for old in before for new in after)
        old, new = fmean(before), fmean(after)
        recovered = (after[-1] - (old + new) / 2) * self.worse < 0
        return is_breached(limit, old, new) and not recovered

    def is_one_step(self, split: int) -> bool:
        """Whether nothing varies but at the split. Two runs always look so, unless cases moved both ways."""
        if self.metric in LATENCY or any(_differ(cell.points) for cells in self.cells.values() for cell in cells):
            return False
        if self.count == 2:
            return len({new > old for old, new in self.values.values() if _differ((old, new))}) < 2
        return not any(_differ(values[:split]) or _differ(values[split:]) for values in self.values.values())


class Reruns:
    """`earlier` holds healthy runs, oldest first. The context's candidate is the newest run."""

    def __init__(self, context: SuiteContext, earlier: Sequence[Measured]) -> None:
        self.context, self.first, self.newest = context, earlier[0], context.suite.candidate.records[-1]
        pairings = [Pairing(self.newest, run) for run in earlier]
        self.pairing = pairings[0]
        alike = [
            pairing.baseline
            for pairing in pairings
            if {*self.pairing.checks} <= {*pairing.checks} and self.pairing.cases.keys() <= pairing.cases.keys()
        ]
        self.runs = [*alike, self.newest]
        self._columns: dict[str, list[Column]] = {}

    def _series(self, metric: str, worse: int, ids: Sequence[str]) -> Series:
        if metric not in self._columns:
            scope, here = self.context.scope, self.newest.run.environment
            marks = {c: scope.suite.pass_marks[c] for c in scope.checks_behind(metric) if c in self.pairing.checks}
            found = [
                column(metric, run.results, marks)
                for run in self.runs
                if metric not in LATENCY or run.run.environment == here
            ]
            # One run without costs must not make every case's cost unknown.
            known = [sum(cell.value is not None for cell in cells.values()) for cells in found]
            enough = (metric not in AMOUNTS or size * 2 >= known[-1] for size in known)
            self._columns[metric] = list(compress(found, enough))
        shared = [case for case in ids if case in self.pairing.cases]
        return Series(metric, worse, self._columns[metric], shared, self.first.suite)

    @cached_property
    def _is_quiet(self) -> bool:
        """Two runs say little about one check's noise, so every check is heard."""
        return all(self._series(check, -1, list(self.pairing.cases)).is_one_step(1) for check in self.pairing.checks)

    def _shift(self, limit: Requirement, series: Series) -> Shift:
        splits = range(1, series.count)
        breaches = {split: series.p_worse(split) for split in splits if series.is_breached(limit, split)}
        split = min(breaches, key=lambda at: (not series.is_one_step(at), breaches[at]), default=splits[-1])
        p = min(1.0, min(breaches.values()) * len(splits)) if breaches else series.p_worse(split)
        movement = series.paired(split).movement().model_copy(update={"p_worse": p})
        one_step, later = bool(breaches) and series.is_one_step(split), series.count - split
        timed = series.metric in LATENCY and self.newest.run.system_kind != "replay"
        certain = ""
        if self.context.scope.deterministic and not timed:
            certain = "the system is deterministic"
        elif one_step and series.count >= _RUNS_TO_SETTLE and later > 1:
            certain = "nothing else has varied between runs"
        return Shift(
            movement,
            breached=bool(breaches),
            told=f"in the newest {f'{later} runs' if later > 1 else 'run'}",
            certain=certain,
            quiet="these runs show no noise" if one_step and (series.count > 2 or self._is_quiet) else "",
            if_unsure=None if self.newest.run.imported else "evreg run" + " --holdout" * self.newest.run.holdout,
            if_drifted=f"evreg show {short(self.newest.id)}",
        )

    def _test(self, limit: Requirement) -> Shift | Reason | None:
        metric, reason = limit.metric, self.context.reason
        if cause := self.pairing.breaks.get(metric):
            return reason("series_break", metric, f"{metric} cannot be compared: its {cause} changed")
        series = self._series(metric, limit.worse, limit.cases)
        if series.count < 2:
            message = f"{metric} is not compared: no earlier run in '{self.newest.run.environment}' measured it"
            return reason("unknown_values", metric, message, "pass")
        shift = self._shift(limit, series) if series.cells else None
        if shift and shift.breached and not series.lost:
            return shift
        if series.lost:
            return reason("unknown_values", metric, f"{metric} has become unknown on {series.lost} cases")
        if series.left_out > len(series.cells) and limit.share == 1:
            return reason("unknown_values", metric, f"most cases of {metric} errored in one run or another")
        return shift

    def _error_reasons(self) -> Iterator[Reason]:
        context = self.context
        series = self._series("error_rate", 1, list(context.scope.cases))
        checks = context.scope.checks_behind("error_rate")
        if new := [case for case, values in series.values.items() if values[-1] > values[0] + EPSILON]:
            splits = range(1, series.count)
            if context.scope.deterministic or min(map(series.p_worse, splits)) * len(splits) <= sequential.ALPHA:
                what = f"cases that used to be answered ({some(new)}) now fail"
                failed = context.look.candidate.errors(new, checks)
                yield errors.through_errors(context, failed, checks, "errors", what)
            else:
                yield context.reason("errors", "errors", f"errored, and not compared: {some(new)}", "pass")

    def _served_reasons(self) -> Iterator[Reason]:
        old, new = self.first.run.served_models, self.newest.run.served_models
        if old and not (new and {*new} <= {*old}):
            message = (
                f"the served model changed from {'+'.join(old)} to {'+'.join(new) or 'unknown'}; "
                "pin the old one in the config's model id, or name the new one there and gate that change"
            )
            yield self.context.reason("model_changed", "served model", message)

    def _regressed(self) -> list[str]:
        pairing, cases = self.pairing, self.context.scope.cases
        pairs = (pair for check in pairing.checks for pair in pairing.paired(check, cases).pairs)
        return sorted({pair.id for pair in pairs if pair.change < -EPSILON})

    def examine(self) -> Examination:
        context = self.context
        reasons = [*self._error_reasons(), *self._served_reasons()]
        evaluations = list[Evaluation]()
        if too_few(len(self.pairing.cases), len(self.first.results)):
            message = f"only {len(self.pairing.cases)} of the first run's {len(self.first.results)} cases pair up"
            reasons.append(context.reason("too_few_pairs", "pairs", message))
        else:
            evaluations += evaluate_limits(context, self._test)
        if gone := sorted(self.first.suite.instruments.keys() - self.newest.suite.instruments.keys()):
            reasons.append(context.reason("unknown_values", "checks", f"no longer scored: {some(gone)}"))
        evaluations += (evaluate(context, item) for item in context.requirements if item.kind in ("safety", "errors"))
        summary = DriftedSuite(
            suite=context.suite.name,
            holdout=context.suite.holdout,
            baseline_run=self.first.id,
            candidate_run=self.newest.id,
            candidate_created=self.newest.run.created,
            runs=[run.id for run in self.runs],
            regressed=self._regressed(),
        )
        return summary, [*evaluations, Evaluation(reasons=reasons)]
