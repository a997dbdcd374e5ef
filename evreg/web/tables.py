"""Metrics and slices as rows, each with the interval that is drawn beside it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from evreg.features.audit.cards.wording import reading, span
from evreg.gating.judges import agreement
from evreg.models.metrics import AMOUNTS, BUILT_IN, EPSILON, LATENCY, higher_is_better
from evreg.models.records import Metric
from evreg.models.verdict import Movement
from evreg.stats.columns import column
from evreg.stats.means import Interval
from evreg.stats.summary import reported_slices, summarise_column
from evreg.web.charts import Axis, round_up
from evreg.web.content import SuiteView

_MOST_SLICES = 200


@dataclass(frozen=True)
class Row:
    name: str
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


def _counts(*counts: tuple[int | None, str]) -> str:
    return ", ".join(f"{count:,} {word}" for count, word in counts if count)


def _level_row(name: str, metric: str, level: Metric, note: str = "") -> Row:
    apart = _counts((level.errors, "errored"), (level.uncertain, "uncertain"), (level.skipped, "skipped"))
    cells = (reading(metric, level.value), span(metric, level.interval) if level.interval else "", f"{level.n:,}")
    return Row(name, cells, "; ".join(filter(None, (apart, note))), level.value, level.interval)


def _level_table(title: str, rows: Sequence[Row], *, drawn: bool = True) -> Table:
    axis = Axis(0, 1, 0.5) if drawn else None
    return Table(title, ("Value", "95% interval", "Cases"), rows, axis, ("0%", "50%", "100%"))


def _change_row(name: str, metric: str, moved: Movement, why_alone: str) -> Row:
    unscored = [(moved.errors, "errored"), (moved.uncertain, "uncertain"), (moved.left_out, "left out")]
    moves = [] if metric in AMOUNTS else [(moved.improved, "better"), (moved.regressed, "worse")]
    notes = (why_alone or _counts(*moves, *unscored), moved.agreement and f"judge: {moved.agreement}")
    note, now = "; ".join(filter(None, notes)), reading(metric, moved.candidate)
    if why_alone or moved.delta is None or moved.baseline is None:
        return Row(name, ("", now, "", "", f"{moved.n:,}"), note)
    bounds = change_span(metric, moved.interval)
    cells = (reading(metric, moved.baseline), now, change(metric, moved.delta), bounds, f"{moved.n:,}")
    # Amounts have different units, so they are drawn as a share of the baseline.
    if not (scale := moved.baseline if metric in AMOUNTS else 1):
        return Row(name, cells, note)
    low, high = moved.interval or (0, 0)
    settled = low > EPSILON or high < -EPSILON
    tone = "plain" if not settled else "better" if (moved.delta > 0) == higher_is_better(metric) else "worse"
    return Row(name, cells, note, moved.delta / scale, moved.interval and (low / scale, high / scale), tone)


def _change_table(title: str, rows: Sequence[Row], unit: str) -> Table:
    sizes = [abs(value) for row in rows for value in (row.value or 0, *(row.interval or ()))]
    reach = round_up(max([0.01, *sizes]))
    ticks = (f"\N{MINUS SIGN}{reach * 100:g}{unit}", "0", f"+{reach * 100:g}{unit}")
    columns = ("Baseline", "Candidate", "Change", "95% interval", "Cases")
    return Table(title, columns, rows, Axis(-reach, reach, reach), ticks)


def _why_alone(view: SuiteView, metric: str, moved: Movement) -> str:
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
        if view.baseline and view.result:
            moves = view.result.metrics
            names = (name for name in _in_order(moves) if (name in AMOUNTS) == amounts)
            known = ((name, moves[name]) for name in names if moves[name].candidate is not None)
            rows = [_change_row(name, name, moved, _why_alone(view, name, moved)) for name, moved in known]
            table = _change_table(title, rows, "%" if amounts else " pt")
        else:
            judged = (name for name, instrument in run.instruments.items() if instrument.judge)
            notes = {name: f"judge: {agreement(view.calibrations.get(name))}" for name in judged}
            rows = [
                _level_row(name, name, run.metrics[name], notes.get(name, ""))
                for name in _in_order(run.metrics)
                if (name in AMOUNTS) == amounts and run.metrics[name].value is not None
            ]
            table = _level_table(title, rows, drawn=not amounts)
        if rows:
            yield table


def _level_slices(view: SuiteView, metric: str, slices: Mapping[str, list[str]]) -> Iterator[Row]:
    measured = view.candidate.measured
    cells = column(metric, measured.results, measured.suite.pass_marks)
    for label, ids in islice(slices.items(), _MOST_SLICES):
        if chosen := {case: cells[case] for case in ids if case in cells}:
            yield _level_row(label, metric, summarise_column(metric, chosen, measured.suite))


def slice_tables(view: SuiteView) -> Iterator[Table]:
    """One for each check, led by the pass rate where there are several."""
    suite = view.candidate.measured.suite
    slices = reported_slices(suite)
    for metric in [*(["pass_rate"] if len(suite.instruments) > 1 else []), *sorted(suite.instruments)]:
        title = metric + (
            f" (the first {_MOST_SLICES} of {len(slices):,} slices)" if len(slices) > _MOST_SLICES else ""
        )
        if view.baseline and view.result:
            moves = ((label, moved[metric]) for label, moved in view.result.slices.items() if metric in moved)
            rows = [
                _change_row(
                    label, metric, moved.model_copy(update={"agreement": None}), _why_alone(view, metric, moved)
                )
                for label, moved in moves
            ]
            table = _change_table(title, rows, " pt")
        else:
            table = _level_table(title, list(_level_slices(view, metric, slices)))
        if table.rows:
            yield table
