"""Why a cited run no longer stands for a revision."""

import os
from collections.abc import Iterator
from pathlib import Path

from evreg.describe import some
from evreg.gating.edits.suites import suite_changes
from evreg.gating.edits.systems import system_changes
from evreg.ledger.contents import read_suite
from evreg.models.project import Definitions
from evreg.models.records import Run, Stored
from evreg.project.project import Project
from evreg.workflows.origin import project_of_run
from evreg.workflows.sides import Side


def _only(project: Project, run: Run) -> Definitions:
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


def _from_record(side: Side, filed: Stored[Run], now: Definitions) -> Iterator[str]:
    run = filed.record
    if run.label not in now.suites:
        return
    if now.suites[run.label].hash != run.suite_hash:
        then = Definitions(True, now.root, suites={run.label: read_suite(side.session.ledger, filed)})
        yield from (change.message for change in suite_changes(then, now) if not change.subject.endswith("/owner"))
    system = now.systems[run.label]
    if system.spec.model.id != run.model.id:
        yield f"the model is now {system.spec.model.id}, was {run.model.id}"
    elif not system.spec.env and system.model_hash != run.model_hash:
        yield "the model's parameters, prompt or files changed"


def what_changed(side: Side, filed: Stored[Run], card: Path) -> list[str]:
    assert side.project
    now, then = _only(side.project, filed.record), project_of_run(side.session, filed, card)
    changes = _between(_only(then, filed.record), now) if then else _from_record(side, filed, now)
    found = list(changes) or ["the system's code or settings changed, and no commit here has the run's to compare with"]
    if (path := Path(os.path.relpath(card, side.session.top)).as_posix()) in now.files:
        found.append(f"the card is itself an input, so move it to reports/ or add '!{path}' to the system's deps")
    return found
