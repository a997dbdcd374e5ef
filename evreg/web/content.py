"""What a page is made from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from evreg.features.history.series_result import MetricHistory
from evreg.gating.pairing import Pairing
from evreg.models.claims import RunTrail
from evreg.models.facts import Measured
from evreg.models.judging import Calibration
from evreg.models.outcomes import Evidence
from evreg.models.records import Run, Stored
from evreg.models.verdict import GateResult, SuiteResult


@dataclass(frozen=True)
class Shown:
    measured: Measured
    trail: RunTrail
    evidence: Iterable[Evidence]  # can be read once
    withheld: str | None  # why there is no evidence


@dataclass(frozen=True)
class SuiteView:
    candidate: Shown
    calibrations: Mapping[str, Calibration]  # by check
    peers: Sequence[Stored[Run]] = ()
    baseline: Shown | None = None
    result: SuiteResult | None = None

    @property
    def sides(self) -> list[Shown]:
        return [self.baseline, self.candidate] if self.baseline else [self.candidate]

    @cached_property
    def pairing(self) -> Pairing | None:
        return Pairing(self.candidate.measured, self.baseline.measured) if self.baseline else None


@dataclass(frozen=True)
class Page:
    subject: str
    gate: GateResult | None = None
    suites: Sequence[SuiteView] = ()
    histories: Sequence[MetricHistory] = ()
    models: Sequence[Sequence[Stored[Run]]] = ()  # for each suite of a history, its latest run and then its peers
    notes: Sequence[str] = ()
