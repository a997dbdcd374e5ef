"""The runs and the ledger that a card's numbers come from, and why they may no longer stand."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from evreg.describe import differing, some
from evreg.errors import DamagedRecord, UnknownRevision, UsageError, suggest
from evreg.features.audit.cards.citations import LedgerState, Source, Sources
from evreg.features.audit.cards.figures import Figures, why_not_citable
from evreg.features.audit.inspection import metric_mismatches
from evreg.gating.edits.suites import suite_changes
from evreg.gating.edits.systems import system_changes
from evreg.hashing import short
from evreg.ledger.contents import read_measured, read_suite
from evreg.ledger.layout import FETCHED, SHARED
from evreg.ledger.sync import Sync
from evreg.models.judging import Calibration
from evreg.models.project import Definitions
from evreg.models.records import Run, Stored
from evreg.models.suite import suite_label
from evreg.project.project import Project
from evreg.workflows.origin import has_inputs, merged_as
from evreg.workflows.outputs import ADD_A_SUITE
from evreg.workflows.overrides import Overrides
from evreg.workflows.session import Session
from evreg.workflows.sides import Side, open_side
from evreg.workflows.trail import calibrations_for


def run_by_id(session: Session, prefix: str) -> Stored[Run]:
    if not (stored := session.ledger.by_prefix(Run, prefix)):
        session.refuse_if_never_fetched(f"run {prefix}")
        raise UsageError(f"the ledger has no run {prefix}; the citation was edited, or the run never pushed")
    return stored


def _suite_names(session: Session, at: str) -> list[str]:
    return [name for name, _ in open_side(session, at).suite_keys()]


def _source_of(side: Side, suite: str, holdout: bool) -> Source:
    """What a card that was rendered now would cite."""
    if side.is_workspace:
        raise UsageError("a card cannot cite the workspace, whose runs are drafts", fix="Commit, and run again.")
    if side.pinned and (reasons := why_not_citable(side.pinned.record)):
        raise UsageError(f"run {short(side.pinned.id)} cannot be cited: {reasons[0]}", fix="Commit, and run again.")
    if (suite, holdout) not in (keys := side.suite_keys(holdout=True)):
        names = {name for name, _ in keys}
        fix = f"Write holdout={str(not holdout).lower()}." if suite in names else suggest(suite, names)
        raise UsageError(f"{side.name} has no suite '{suite_label(suite, holdout)}'", fix=fix if names else ADD_A_SUITE)
    stored = side.counted((suite, holdout))
    calibrations = {check: short(item.id) for check, item in sorted(calibrations_for(side, stored.record).items())}
    overrides = [short(item.id) for item in Overrides(side.session).of(stored.record, side.commit, later=True)]
    return Source(
        suite=suite, at=side.name, holdout=holdout, run=short(stored.id), calibrations=calibrations, overrides=overrides
    )


class CitedRuns:
    """Answers from the `pinned` sources where it can and from the repository otherwise, and notes what was `asked`."""

    def __init__(self, session: Session, pinned: Sources) -> None:
        self.session, self.pinned = session, pinned
        self.asked = Sources(at=pinned.at)
        self._figures: dict[tuple[str, str, bool], Figures] = {}

    def suites(self) -> list[str]:
        at = self.pinned.at
        if not (names := self.asked.suites or self.pinned.suites or _suite_names(self.session, at)):
            raise UsageError(f"{at} has no suite", fix=ADD_A_SUITE)
        self.asked = self.asked.model_copy(update={"suites": names})
        return names

    def figures(self, suite: str, at: str | None, holdout: bool) -> Figures:
        suite, at, ledger = str(suite), str(at or self.pinned.at), self.session.ledger
        if (key := (suite, at, holdout)) not in self._figures:
            pinned = (source for source in self.pinned.runs if (source.suite, source.at, source.holdout) == key)
            source = next(pinned, None) or _source_of(open_side(self.session, at), suite, holdout)
            measured = read_measured(ledger, run_by_id(self.session, source.run))
            if mismatch := next(metric_mismatches(measured), None):
                raise DamagedRecord(f"run {source.run} is damaged: {mismatch}", fix="Inspect it: evreg verify")
            calibrations = (ledger.by_prefix(Calibration, prefix) for prefix in source.calibrations.values())
            self._figures[key] = Figures(measured, list(filter(None, calibrations)))
            self.asked.runs.append(source)
        return self._figures[key]


def _definitions_behind(project: Project, run: Run) -> Definitions:
    loaded = project.suite(run.suite, run.holdout)
    if loaded is None:
        return Definitions(True, project.root, files=project.default_inputs)
    system = project.system(loaded)
    return Definitions(
        True, project.root, suites={run.label: loaded.suite}, systems={run.label: system}, files=system.files
    )


def _between(old: Definitions, new: Definitions) -> Iterator[str]:
    messages = [change.message for find in (suite_changes, system_changes) for change in find(old, new)]
    yield from messages
    files = differing(old.files, new.files)
    if files and not any(files[0] in message for message in messages):
        yield f"these inputs changed: {some(files)}"


def _from_record(side: Side, stored: Stored[Run], now: Definitions) -> Iterator[str]:
    run = stored.record
    if run.label not in now.suites:
        return
    if now.suites[run.label].hash != run.suite_hash:
        then = Definitions(True, now.root, suites={run.label: read_suite(side.session.ledger, stored)})
        yield from (change.message for change in suite_changes(then, now) if not change.subject.endswith("/owner"))
    system = now.systems[run.label]
    if system.spec.model.id != run.model.id:
        yield f"the model is now {system.spec.model.id}, was {run.model.id}"
    elif not system.spec.env and system.model_hash != run.model_hash:
        yield "the model's parameters, prompt or files changed"


def _what_changed(side: Side, stored: Stored[Run], card: Path) -> list[str]:
    assert side.project
    session, run = side.session, stored.record
    commit = run.commit if has_inputs(session, run.commit, run) else merged_as(session, stored)
    now, then = _definitions_behind(side.project, run), session.project_at(commit) if commit else None
    changes = _between(_definitions_behind(then, stored.record), now) if then else _from_record(side, stored, now)
    found = list(changes) or ["the system's code or settings changed, and no commit here has the run's to compare with"]
    if (path := Path(os.path.relpath(card, side.session.top)).as_posix()) in now.files:
        found.append(f"the card is itself an input, so move it to reports/ or add '!{path}' to the system's deps")
    return found


def _why_outdated(session: Session, source: Source, card: Path) -> str | None:
    key, stored = (source.suite, source.holdout), run_by_id(session, source.run)
    outdated = f"run {source.run} no longer stands for {source.at}"
    try:
        side = open_side(session, source.at)
        if stored.id not in (run.id for run in side.records(key)):
            return f"{outdated}: {'; '.join(_what_changed(side, stored, card))}"
        now = _source_of(side, *key)
    except UnknownRevision:
        return f'{outdated}: that revision is gone; cite the run itself with at="{source.run}"'
    except UsageError as error:
        return f"{outdated}: {error.what}"
    if now.run != source.run:
        return f"{outdated}: run {now.run} of the same inputs is the one that counts"
    if now.calibrations != source.calibrations:
        return "its judges' calibration is no longer the one that the card states"
    if unmarked := [name for name in now.overrides if name not in source.overrides]:
        return f"the card does not mark override {unmarked[0]}"
    return None


def why_expired(session: Session, sources: Sources, card: Path) -> Iterator[str]:
    if sources.suites is not None:
        added = (name for name in _suite_names(session, sources.at) if name not in sources.suites)
        yield from (f"{name}: {sources.at} has this suite, and the card lacks it" for name in added)
    for source in sources.runs:
        if reason := _why_outdated(session, source, card):
            yield f"{suite_label(source.suite, source.holdout)}: {reason}"


def current_state(session: Session, cited: Collection[str]) -> LedgerState:
    """What a card keeps of the ledger, so that a later truncation shows.

    Unpushed records are named only if the card cites one, for otherwise they may never be pushed.
    """
    ledger, unpushed = session.ledger, []
    pushed = ledger.last_position(FETCHED)
    for entry in ledger.newest_first():
        if entry.position <= pushed:
            break
        if not entry.serial and entry.kind != "move":  # a push may yet refuse a move
            unpushed.append(short(entry.id))
    newest = unpushed[0] if set(cited).intersection(unpushed) else None
    return LedgerState(checkpoint=ledger.store.tip(FETCHED), newest_record=newest)


def what_was_lost(session: Session, state: LedgerState) -> str | None:
    ledger, store = session.ledger, session.ledger.store
    if state.newest_record and not any(entry.id.startswith(state.newest_record) for entry in ledger.newest_first()):
        return f"it was made from a ledger with the record {state.newest_record}, which was dropped or never pushed"
    if not state.checkpoint or store.tip(FETCHED) == state.checkpoint:
        return None
    if store.is_shallow and session.fetch and (remote := session.storage.ledger_remote):
        Sync(ledger, remote).fetch(history=True)
    # Offline, a shallow copy of the ledger cannot tell.
    if store.is_shallow or store.git.is_ancestor(state.checkpoint, SHARED):
        return None
    return f"the ledger was truncated or rewritten: its checkpoint {short(state.checkpoint)} is gone"
