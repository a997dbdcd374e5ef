"""Two single runs, side by side."""

from collections.abc import Iterable

from evreg.gating.renames import grading
from evreg.models.facts import Measured
from evreg.stats.columns import Column, column
from evreg.stats.paired import RESAMPLES, Paired, pair_up


def too_few(paired: int, size: int) -> bool:
    return paired * 2 < size


def series_break(candidate: Measured, baseline: Measured, check: str) -> str | None:
    """What changed about a check that both runs have, if its scores can no longer be compared."""
    if grading(candidate.suite, check) != grading(baseline.suite, check):
        changed = candidate.suite.instruments[check].differences(baseline.suite.instruments[check])
        return ", ".join(changed) or "definition"
    served = [measured.run.served_judges.get(check) for measured in (baseline, candidate)]
    if all(served) and served[0] != served[1]:
        return f"served judge model ({' to '.join('+'.join(models or ()) for models in served)})"
    return None


class Pairing:
    """Two single runs of one suite as they were recorded, on the cases and checks that can be compared."""

    def __init__(self, candidate: Measured, baseline: Measured) -> None:
        self.candidate, self.baseline = candidate, baseline
        common = [name for name in candidate.suite.instruments if name in baseline.suite.instruments]
        self.breaks = {name: cause for name in common if (cause := series_break(candidate, baseline, name))}
        self.checks = [name for name in common if name not in self.breaks]
        earlier = baseline.suite.cases
        self.cases = {
            name: case
            for name, case in candidate.suite.cases.items()
            if name in baseline.results and case.pairs_with(earlier[name])
        }
        self._columns: dict[str, list[Column]] = {}

    def paired(self, metric: str, ids: Iterable[str], resamples: int = RESAMPLES) -> Paired:
        if metric not in self._columns:
            marks = {name: self.candidate.suite.pass_marks[name] for name in self.checks}
            self._columns[metric] = [column(metric, run.results, marks) for run in (self.baseline, self.candidate)]
        before, after = self._columns[metric]
        return pair_up(metric, before, after, filter(self.cases.__contains__, ids), self.baseline.suite, 0, resamples)
