"""Why a cited run no longer stands for a revision."""

import os
from collections.abc import Iterator
from pathlib import Path

from evreg.describe import some
from evreg.errors import UnknownRevision, UsageError
from evreg.features.audit.cards.citations import Source, Sources
from evreg.features.audit.cards.cited_runs import run_by_id, source_of
from evreg.gating.edits.suites import suite_changes
from evreg.gating.edits.systems import system_changes
from evreg.ledger.contents import read_suite
from evreg.models.project import Definitions
from evreg.models.records import Run, Stored
from evreg.models.suite import suite_label
from evreg.project.project import Project
from evreg.workflows.origin import has_inputs, merged_as
from evreg.workflows.session import Session
from evreg.workflows.sides import Side, open_side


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
    files = sorted(path for path in {*old.files, *new.files} if old.files.get(path) != new.files.get(path))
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
        now = source_of(side, *key)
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
        now = [name for name, _ in open_side(session, sources.at).suite_keys()]
        yield from (
            f"{name}: {sources.at} has this suite, and the card lacks it" for name in now if name not in sources.suites
        )
    for source in sources.runs:
        if reason := _why_outdated(session, source, card):
            yield f"{suite_label(source.suite, source.holdout)}: {reason}"
