"""Metrics and slices as rows, each with the interval that is drawn beside it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from evreg.features.audit.cards.wording import reading, span
from evreg.gating.judges import agreement
from evreg.models.metrics import AMOUNTS, BUILT_IN, EPSILON, LATENCY, higher_is_better
from evreg.models.records import Metric
from evreg.models.verdict import Movement
from evreg.render.charts import Axis, round_up
from evreg.render.text import unscored
from evreg.stats.means import Interval
from evreg.stats.summary import summarise_column
from evreg.web.views import SuiteView

_MOST_SLICES = 200


@dataclass(frozen=True)
class Row:
    metric: str
    slice: str  # empty for the whole suite
    cells: Sequence[str]
    note: str = ""
    value: float | None = None
    interval: Interval | None = None
    tone: str = "plain"  # better or worse once the interval leaves no change out


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Row]
    axis: Axis | None = None
    ticks: Sequence[str] = ()


def change(metric: str, delta: float | None, *, unit: bool = True) -> str:
    if delta is None:
        return ""
    size = reading(metric, abs(delta)) if metric in AMOUNTS else f"{abs(delta) * 100:.1f} points"
    sign = "" if abs(delta) <= EPSILON else "+" if delta > 0 else "\N{MINUS SIGN}"
    return sign + (size if unit else size.split()[0])


def change_span(metric: str, bounds: Interval | None) -> str:
    return " to ".join(change(metric, bound, unit=False) for bound in bounds) if bounds else ""


def _level_row(metric: str, slice_: str, level: Metric, note: str = "") -> Row:
    cells = (reading(metric, level.value), span(metric, level.interval) if level.interval else "", f"{level.n:,}")
    return Row(metric, slice_, cells, "; ".join(filter(None, (unscored(level), note))), level.value, level.interval)


def _level_table(title: str, rows: Sequence[Row], *, drawn: bool = True) -> Table:
    axis = Axis(0, 1, 0.5) if drawn else None
    return Table(title, ("Value", "95% interval", "Cases"), rows, axis, ("0%", "50%", "100%"))


def _change_row(view: SuiteView, metric: str, slice_: str, moved: Movement) -> Row:
    why_alone = _why_not_compared(view, metric, moved)
    notes = (why_alone or unscored(moved), moved.agreement and not slice_ and f"judge: {moved.agreement}")
    note, now = "; ".join(note for note in notes if note), reading(metric, moved.candidate)
    if why_alone or moved.delta is None or moved.baseline is None:
        return Row(metric, slice_, ("", now, "", "", f"{moved.n:,}"), note)
    bounds = change_span(metric, moved.interval)
    cells = (reading(metric, moved.baseline), now, change(metric, moved.delta), bounds, f"{moved.n:,}")
    # Amounts have different units, so they are drawn as a share of the baseline.
    if not (scale := moved.baseline if metric in AMOUNTS else 1):
        return Row(metric, slice_, cells, note)
    low, high = moved.interval or (0, 0)
    settled = low > EPSILON or high < -EPSILON
    tone = "plain" if not settled else "better" if (moved.delta > 0) == higher_is_better(metric) else "worse"
    return Row(metric, slice_, cells, note, moved.delta / scale, moved.interval and (low / scale, high / scale), tone)


def _change_table(title: str, rows: Sequence[Row], unit: str) -> Table:
    sizes = [abs(value) for row in rows for value in (row.value or 0, *(row.interval or ()))]
    reach = round_up(max([0.01, *sizes]))
    ticks = (f"\N{MINUS SIGN}{reach * 100:g}{unit}", "0", f"+{reach * 100:g}{unit}")
    columns = ("Baseline", "Candidate", "Change", "95% interval", "Cases")
    return Table(title, columns, rows, Axis(-reach, reach, reach), ticks)


def _why_not_compared(view: SuiteView, metric: str, moved: Movement) -> str:
    assert view.pairing
    ours, theirs = view.pairing.candidate.run, view.pairing.baseline.run
    if metric in view.pairing.breaks:
        return f"series break: its {view.pairing.breaks[metric]} changed, so it is not compared"
    if metric in LATENCY and ours.environment != theirs.environment:
        return f"not compared: measured in {ours.environment}, and the baseline in {theirs.environment}"
    return "" if moved.delta is not None else "not compared: the baseline has no value for these cases"


def _in_order(metrics: Mapping[str, Metric | Movement]) -> list[str]:
    """Checks first. The pass rate is left out where it only repeats the one check."""
    checks = [figures for name, figures in metrics.items() if name not in BUILT_IN]
    names = (name for name in metrics if name != "pass_rate" or checks != [metrics[name]])
    return sorted(names, key=lambda name: (BUILT_IN.index(name) if name in BUILT_IN else -1, name))


def metric_tables(view: SuiteView) -> Iterator[Table]:
    run = view.candidate.measured.run
    for title, amounts in (("Scores", False), ("Cost and latency", True)):
        if view.baseline:
            moves = view.movements
            names = (name for name in _in_order(moves) if (name in AMOUNTS) == amounts)
            rows = [_change_row(view, name, "", moves[name]) for name in names if moves[name].candidate is not None]
            table = _change_table(title, rows, "%" if amounts else " pt")
        else:
            judged = (name for name, instrument in run.instruments.items() if instrument.judge)
            notes = {name: f"judge: {agreement(view.calibrations.get(name))}" for name in judged}
            rows = [
                _level_row(name, "", run.metrics[name], notes.get(name, ""))
                for name in _in_order(run.metrics)
                if (name in AMOUNTS) == amounts and run.metrics[name].value is not None
            ]
            table = _level_table(title, rows, drawn=not amounts)
        if rows:
            yield table


def _level_slices(view: SuiteView, metric: str) -> Iterator[Row]:
    measured = view.candidate.measured
    cells = view.columns.of(metric, measured.suite.pass_marks)
    for label, ids in islice(view.slices.items(), _MOST_SLICES):
        if chosen := {case: cells[case] for case in ids if case in cells}:
            yield _level_row(metric, label, summarise_column(metric, chosen, measured.suite))


def slice_tables(view: SuiteView) -> Iterator[Table]:
    """One for each check, led by the pass rate where there are several."""
    checks = view.candidate.measured.suite.instruments
    cut = f" (the first {_MOST_SLICES} of {len(view.slices):,} slices)" if len(view.slices) > _MOST_SLICES else ""
    for metric in [*(["pass_rate"] if len(checks) > 1 else []), *sorted(checks)]:
        if view.baseline and view.result:
            moves = ((label, moved[metric]) for label, moved in view.result.slices.items() if metric in moved)
            rows = [_change_row(view, metric, label, moved) for label, moved in moves]
            table = _change_table(metric + cut, rows, " pt")
        else:
            table = _level_table(metric + cut, list(_level_slices(view, metric)))
        if table.rows:
            yield table
