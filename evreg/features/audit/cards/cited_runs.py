"""The runs that a template's numbers come from."""

from dataclasses import dataclass, field

from evreg.errors import DamagedRecord, UsageError, suggest
from evreg.features.audit.cards.citations import Source, Sources
from evreg.features.audit.cards.figures import Figures, why_not_citable
from evreg.features.audit.consistency import metric_mismatches
from evreg.hashing import short
from evreg.ledger.contents import read_measured
from evreg.models.judging import Calibration
from evreg.models.records import Run, Stored
from evreg.models.suite import suite_label
from evreg.workflows.overrides import Overrides
from evreg.workflows.session import Session
from evreg.workflows.sides import Side, open_side
from evreg.workflows.trail import calibrations_for


def run_by_id(session: Session, prefix: str) -> Stored[Run]:
    if not (stored := session.ledger.by_prefix(Run, prefix)):
        session.refuse_if_never_fetched(f"run {prefix}")
        raise UsageError(f"the ledger has no run {prefix}; the citation was edited, or the run never pushed")
    return stored


def _run_to_cite(side: Side, suite: str, holdout: bool) -> Stored[Run]:
    if side.is_workspace:
        raise UsageError("a card cannot cite the workspace, whose runs are drafts", fix="Commit, and run again.")
    if side.pinned and (reason := why_not_citable(side.pinned.record)):
        raise UsageError(f"run {short(side.pinned.id)} cannot be cited: {reason}", fix="Commit, and run again.")
    keys = side.suite_keys(holdout=True)
    if (suite, holdout) not in keys:
        names = {name for name, _ in keys}
        fix = f"Write holdout={str(not holdout).lower()}." if suite in names else suggest(suite, names)
        raise UsageError(f"{side.name} has no suite '{suite_label(suite, holdout)}'", fix=fix)
    return side.counted((suite, holdout))


@dataclass
class CitedRuns:
    """Answers from `pinned` where it can and from the repository otherwise, and notes what was asked."""

    session: Session
    pinned: Sources
    _suites: list[str] | None = None
    _asked: dict[tuple[str, str, bool], tuple[Source, Figures]] = field(default_factory=dict)

    def suites(self) -> list[str]:
        at = self.pinned.at
        if self._suites is None:
            self._suites = self.pinned.suites or [name for name, _ in open_side(self.session, at).suite_keys()]
        if not self._suites:
            raise UsageError(f"{at} has no suite", fix="Commit one; `evreg init` writes an example.")
        return self._suites

    def _source(self, suite: str, at: str, holdout: bool) -> Source:
        for source in self.pinned.runs:
            if (source.suite, source.at, source.holdout) == (suite, at, holdout):
                return source
        return source_of(open_side(self.session, at), suite, holdout)

    def figures(self, suite: str, at: str | None, holdout: bool) -> Figures:
        if (key := (str(suite), str(at or self.pinned.at), holdout)) not in self._asked:
            source = self._source(*key)
            measured = read_measured(self.session.ledger, run_by_id(self.session, source.run))
            if mismatch := next(metric_mismatches(measured), None):
                raise DamagedRecord(f"run {source.run} is damaged: {mismatch}", fix="Inspect it: evreg verify")
            found = (self.session.ledger.by_prefix(Calibration, prefix) for prefix in source.calibrations.values())
            self._asked[key] = source, Figures(measured, list(filter(None, found)))
        return self._asked[key][1]

    def sources(self) -> Sources:
        return self.pinned.model_copy(
            update={"suites": self._suites, "runs": [source for source, _ in self._asked.values()]}
        )


def source_of(side: Side, suite: str, holdout: bool) -> Source:
    """What a card that was rendered now would cite."""
    stored = _run_to_cite(side, suite, holdout)
    calibrations = {check: short(item.id) for check, item in sorted(calibrations_for(side, stored.record).items())}
    overrides = [short(item.id) for item in Overrides(side.session).of(stored.record, side.commit, later=True)]
    return Source(
        suite=suite, at=side.name, holdout=holdout, run=short(stored.id), calibrations=calibrations, overrides=overrides
    )
