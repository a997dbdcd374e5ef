"""A run, or two runs of one suite, with all that a page shows of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from evreg.gating.pairing import Pairing
from evreg.gating.renames import with_renames
from evreg.models.facts import Measured
from evreg.models.judging import Calibration
from evreg.models.metrics import EPSILON
from evreg.models.records import Run, Stored
from evreg.models.verdict import Movement, SuiteResult
from evreg.stats.columns import Columns
from evreg.stats.paired import Paired
from evreg.stats.summary import reported_slices
from evreg.workflows.outputs import why_scores_only
from evreg.workflows.session import Session


class RunView:
    def __init__(self, session: Session, measured: Measured, reveal: bool, containing: bytes = b"") -> None:
        self.measured, self.stored = measured, measured.stored
        self.withheld = why_scores_only(session, self.stored, reveal)
        # It can be read once.
        self.evidence = () if self.withheld else session.evidence.rows(self.stored, containing=containing)


@dataclass(frozen=True)
class SuiteView:
    """`result` is the gate's. Two runs that it does not judge, such as experiments, are compared on all their cases."""

    candidate: RunView
    baseline: RunView | None = None
    result: SuiteResult | None = None
    calibrations: Mapping[str, Calibration] = field(default_factory=dict)  # by check
    peers: Sequence[Stored[Run]] = ()  # other models on the same suite

    @property
    def sides(self) -> list[RunView]:
        return [self.baseline, self.candidate] if self.baseline else [self.candidate]

    @property
    def label(self) -> str:
        return self.candidate.stored.record.label

    @cached_property
    def slices(self) -> Mapping[str, list[str]]:
        return reported_slices(self.candidate.measured.suite)

    @cached_property
    def columns(self) -> Columns:
        return Columns(self.candidate.measured.results)

    @cached_property
    def pairing(self) -> Pairing | None:
        ours = self.candidate.measured
        return Pairing(ours, with_renames(self.baseline.measured, ours.suite)) if self.baseline else None

    @cached_property
    def ungated(self) -> set[str]:
        """Challenge cases and known failures, which the gate does not count."""
        cases = self.candidate.measured.suite.cases.values()
        challenges = {case.id for case in cases if case.group == "challenge"}
        return {*challenges, *self.result.known_failures} if self.result else set()

    @cached_property
    def paired(self) -> dict[str, Paired]:
        """By check."""
        pairing = self.pairing
        return {check: pairing.paired(check, pairing.cases) for check in pairing.checks} if pairing else {}

    def _moved(self, direction: int) -> Iterator[tuple[str, str]]:
        for check, paired in self.paired.items():
            for case, change in zip(paired.ids, paired.changes, strict=True):
                if change * direction > EPSILON and case not in self.ungated:
                    yield case, check

    @cached_property
    def regressed(self) -> dict[str, list[str]]:
        """For each case that scores lower than on the baseline, the checks on which it does."""
        return _by_case(((item.id, item.metric) for item in self.result.regressed) if self.result else self._moved(-1))

    @cached_property
    def regressed_elsewhere(self) -> set[str]:
        """The gate pools all of a side's runs, so the two that are shown may not be where a case got worse."""
        return self.regressed.keys() - {case for case, _ in self._moved(-1)}

    @cached_property
    def improved(self) -> dict[str, list[str]]:
        return _by_case((case, check) for case, check in self._moved(1) if check not in self.regressed.get(case, ()))

    def moves(self, check: str, slice_: str = "") -> dict[str, int]:
        """The counts that a page shows, taken from what its case filters use, so that the two cannot differ."""
        return {
            status: sum(check in moved.get(case, ()) for case in (self.slices.get(slice_, ()) if slice_ else moved))
            for status, moved in (("regressed", self.regressed), ("improved", self.improved))
        }

    @cached_property
    def movements(self) -> Mapping[str, Movement]:
        if self.result:
            return self.result.metrics
        assert self.pairing
        pairing, levels = self.pairing, self.candidate.stored.record.metrics
        paired = {
            name: pairing.paired(name, pairing.cases)
            for name in levels
            if name in pairing.baseline.run.metrics and name not in pairing.breaks
        }
        alone = {name: Movement(candidate=level.value, n=level.n) for name, level in levels.items()}
        return alone | {name: pairs.movement() for name, pairs in paired.items() if pairs.pairs}


def _by_case(found: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    checks: dict[str, list[str]] = {}
    for case, check in found:
        checks.setdefault(case, []).append(check)
    return checks
