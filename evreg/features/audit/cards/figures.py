"""The number behind a citation, from the case results alone."""

from collections.abc import Sequence

from evreg.errors import UsageError, suggest
from evreg.hashing import short
from evreg.models.claims import Citation, Figure
from evreg.models.facts import Measured
from evreg.models.judging import Calibration
from evreg.models.metrics import OVER_ALL_CHECKS
from evreg.models.records import Run, Stored
from evreg.models.suite import Judged, describe_where
from evreg.stats.columns import column
from evreg.stats.summary import summarise_column


def judges_behind(run: Run, metric: str) -> dict[str, Judged]:
    return {
        check: instrument.judge
        for check, instrument in sorted(run.instruments.items())
        if instrument.judge and (check == metric or metric in OVER_ALL_CHECKS)
    }


def why_not_citable(run: Run) -> str | None:
    if run.status != "complete":
        return f"it is a {run.status} run, which is never a card's source"
    if run.purpose not in ("measure", "retry"):
        return f"it is a {run.purpose} record, not a commit's own result"
    return None


def require_field(measured: Measured, name: str) -> None:
    known = {label for case in measured.suite.cases.values() for label in case.labels}
    if name not in known:
        raise UsageError(
            f"no case of {measured.run.label} is labelled with '{name}'",
            fix=f"{suggest(name, known)} A field of your own must be listed under the suite's `slices`.",
        )


def _calibrations(
    run: Run, citation: Citation, known: Sequence[Stored[Calibration]]
) -> dict[str, Stored[Calibration] | None]:
    cited = [filed for filed in known if filed.id.startswith(citation.calibrations)]
    found = {
        check: next((filed for filed in cited if filed.record.instrument == judge.hash), None)
        for check, judge in judges_behind(run, citation.metric).items()
    }
    for prefix in citation.calibrations:
        if not any(filed and filed.id.startswith(prefix) for filed in found.values()):
            raise UsageError(f"{prefix} is not a calibration of a judge behind {citation.metric}")
    return found


def figure_of(measured: Measured, citation: Citation, calibrations: Sequence[Stored[Calibration]]) -> Figure:
    """`measured.suite` must be the run's own manifest, so that every clone gets the same figure."""
    run, suite = measured.run, measured.suite
    if citation.metric not in run.metrics:
        raise UsageError(
            f"run {short(measured.id)} of {run.label} has no metric '{citation.metric}'",
            fix=suggest(citation.metric, run.metrics),
        )
    for name in citation.where:
        require_field(measured, name)
    results = {case: samples for case, samples in measured.results.items() if suite.cases[case].matches(citation.where)}
    cells = column(citation.metric, results, suite.pass_marks)
    if not cells:
        raise UsageError(
            f"{citation.metric} applies to no case of {run.label} with {describe_where(citation.where)}",
            fix=f"See its slices: evreg show {short(measured.id)}",
        )
    return Figure(
        citation=citation,
        run=run,
        metric=summarise_column(citation.metric, cells, suite),
        cases={case: cell.value for case, cell in cells.items()},
        judges=_calibrations(run, citation, calibrations),
    )
