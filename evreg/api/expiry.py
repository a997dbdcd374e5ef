"""Why a cited run no longer stands for a revision."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from evreg.api.sides import Side
from evreg.api.trail import commit_with_tree
from evreg.changes.describe import some
from evreg.changes.suites import suite_changes
from evreg.changes.systems import system_changes
from evreg.definitions.project import Project
from evreg.errors import EvregError
from evreg.models.project import Definitions
from evreg.models.records import Filed, Run
from evreg.registry.contents import read_suite


def _project_of(side: Side, run: Run, card: Path) -> Project | None:
    """A commit with the run's inputs. Its own may have been squashed into the one that brought the card."""
    session = side.session
    brought_card = session.git.maybe("log", "--no-show-signature", "-3", "--format=%H", "--", str(card)) or ""
    for commit in filter(
        None, (session.git.commit(run.commit), commit_with_tree(session, run.tree), *brought_card.split())
    ):
        with suppress(EvregError):
            if (project := session.project_at(commit)).source_hash(run.suite, run.holdout) == run.source_hash:
                return project
    return None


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


def _from_record(side: Side, filed: Filed[Run], now: Definitions) -> Iterator[str]:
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


def what_changed(side: Side, filed: Filed[Run], card: Path) -> list[str]:
    assert side.project
    now, then = _only(side.project, filed.record), _project_of(side, filed.record, card)
    changes = _between(_only(then, filed.record), now) if then else _from_record(side, filed, now)
    return list(changes) or ["the system's code or settings changed, and no commit here has the run's to compare with"]
