"""The number behind a citation, from the case results alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

from evreg.errors import UsageError, suggest
from evreg.features.audit.cards.citations import Citation
from evreg.hashing import short
from evreg.models.facts import Measured
from evreg.models.judging import Calibration
from evreg.models.metrics import OVER_ALL_CHECKS
from evreg.models.records import Metric, Run, Stored
from evreg.models.suite import Judged, Where, describe_where
from evreg.stats.columns import Column, Columns
from evreg.stats.summary import split_by, summarise_column


@dataclass(frozen=True)
class Figure:
    """What a citation stands for."""

    citation: Citation
    run: Run
    metric: Metric
    cells: Column
    judges: Mapping[str, Stored[Calibration] | None]  # for each judged check behind the metric


def judges_behind(run: Run, metric: str) -> dict[str, Judged]:
    return {
        check: instrument.judge
        for check, instrument in sorted(run.instruments.items())
        if instrument.judge and (check == metric or metric in OVER_ALL_CHECKS)
    }


def why_not_citable(run: Run) -> list[str]:
    if run.status != "complete":
        return [f"it is a {run.status} run, which is never a card's source"]
    return [] if run.purpose in ("measure", "retry") else [f"it is a {run.purpose} record, not a commit's own result"]


class Figures:
    """The figures of one run. `measured.suite` must be its own manifest, so that every clone gets the same ones."""

    def __init__(self, measured: Measured, calibrations: Sequence[Stored[Calibration]] = ()) -> None:
        self.measured, self.run, self.calibrations = measured, measured.run, calibrations
        # Both are kept, since a card may have a row for each of thousands of slices.
        self._column = cache(partial(Columns(measured.results).of, marks=measured.suite.pass_marks))
        self.slices = cache(self._slices)

    def _slices(self, field: str) -> dict[str, list[str]]:
        """Each value of a field, with its cases."""
        cases = self.measured.suite.cases.values()
        if not any(field in case.labels for case in cases):
            nearest = suggest(field, {label for case in cases for label in case.labels})
            raise UsageError(
                f"no case of {self.run.label} is labelled with '{field}'",
                fix=f"{nearest} A field of your own must be listed under the suite's `slices`.",
            )
        return {label[len(field) + 1 :]: ids for label, ids in split_by(field, cases).items()}

    def cells(self, metric: str, where: Where) -> Column:
        if metric not in self.run.metrics:
            what = f"run {short(self.measured.id)} of {self.run.label} has no metric '{metric}'"
            raise UsageError(what, fix=suggest(metric, self.run.metrics))
        cells = self._column(metric)
        for field, values in where.items():
            chosen = {case for value in values for case in self.slices(field).get(value, ())}
            cells = {case: cells[case] for case in sorted(chosen) if case in cells}
        return cells

    def _cited_calibrations(self, citation: Citation) -> dict[str, Stored[Calibration] | None]:
        cited = [stored for stored in self.calibrations if stored.id.startswith(citation.calibrations)]
        found = {
            check: next((stored for stored in cited if stored.record.instrument == judge.hash), None)
            for check, judge in judges_behind(self.run, citation.metric).items()
        }
        for prefix in citation.calibrations:
            if not any(stored and stored.id.startswith(prefix) for stored in found.values()):
                raise UsageError(f"{prefix} is not a calibration of a judge behind {citation.metric}")
        return found

    def of(self, citation: Citation) -> Figure:
        if not (cells := self.cells(citation.metric, citation.where)):
            raise UsageError(
                f"{citation.metric} applies to no case of {self.run.label} with {describe_where(citation.where)}",
                fix=f"See its slices: evreg show {short(self.measured.id)}",
            )
        metric = summarise_column(citation.metric, cells, self.measured.suite)
        return Figure(citation, self.run, metric, cells, self._cited_calibrations(citation))

    def cite(self, metric: str, where: Where) -> Figure:
        """A new citation's figure, with the calibration of each judge behind it."""
        judges = {judge.hash for judge in judges_behind(self.run, metric).values()}
        used = {short(stored.id) for stored in self.calibrations if stored.record.instrument in judges}
        figure = self.of(Citation(short(self.measured.id), metric, where, tuple(sorted(used))))
        if figure.metric.value is None:
            fix = "Have the system report it, or leave the claim out."
            raise UsageError(f"{metric} is unknown in run {figure.citation.run}", fix=fix)
        return figure
