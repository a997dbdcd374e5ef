"""`evreg exp apply`: make an experiment's edits in the work tree."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated

from evreg.console import options as o
from evreg.console.commands import EVERY_DAY, command
from evreg.describe import some
from evreg.errors import EvregError, UsageError
from evreg.features.experiments.store import Experiment, ExperimentStore, with_keys
from evreg.hashing import digest_bytes
from evreg.models.base import Result
from evreg.models.records import Run, Stored
from evreg.workflows.session import Session
from evreg.workflows.target import RunTarget


class Applied(Result):
    name: str
    files: list[str]  # those that changed
    as_measured: bool  # whether the work tree now holds exactly what the experiment ran
    results_kept: bool  # whether its results will serve the commit


def _is_unedited(experiment: Experiment, path: str, content: bytes, store: ExperimentStore) -> bool:
    """As the experiment found it, or as one that started from the same file has left it."""
    before, head = experiment.files[path].before, store.session.history.head()
    edits = (other.files.get(path) for other in store.all().values() if other.commit == head or other == experiment)
    return digest_bytes(content) in {before, *(edit.after for edit in edits if edit and edit.before == before)}


def _target_now(session: Session, run: Run) -> RunTarget | None:
    """The work tree's suite, if it has the run's inputs."""
    with suppress(EvregError):
        if loaded := session.workspace.suite(run.suite):
            target = RunTarget(session, session.workspace, session.workspace, loaded)
            return target if target.inputs_hash == run.inputs_hash else None
    return None


def _keep_as_draft(target: RunTarget | None, stored: Stored[Run]) -> bool:
    """The only way from an experiment to the gate. A deterministic system cannot have been lucky."""
    run = stored.record
    if not (target and target.system.spec.deterministic and run.deterministic and run.status == "draft"):
        return False
    reason = "it was applied from an experiment"
    target.session.ledger.append(run.model_copy(update={"purpose": "measure", "status_reason": reason}))
    return True


def _view(applied: Applied) -> Iterator[str]:
    yield from [f"edited {path}" for path in applied.files] or [f"{applied.name} is applied already."]
    if not applied.as_measured:
        yield "Other inputs have changed since the experiment, so this is not exactly what it measured."
    if applied.results_kept:
        yield "Its results are kept, since the system is deterministic."
    else:
        yield "The gate will measure it afresh."
    yield "Commit, then: evreg gate --run"


@command(EVERY_DAY, _view)
def exp_apply(
    name: Annotated[str, o.argument("An experiment.")],
    force: Annotated[bool, o.flag("Also edit files that have changed since it was run.")] = False,
) -> Applied:
    """Make an experiment's edits in the work tree.

    Example: evreg exp apply large-3f2a1c
    """
    session = Session(fetch=False)
    store = ExperimentStore(session)
    (experiment,) = store.named([name])
    old = {path: (session.top / path).read_bytes() for path in experiment.files}
    # Every file is checked before any is written.
    newer = [path for path in old if not (force or _is_unedited(experiment, path, old[path], store))]
    if newer:
        fix = "Run the experiment again, or apply it over the newer edits with --force."
        raise UsageError(f"{some(newer)} changed after {name} was run", fix=fix)
    new = {
        path: with_keys(old[path], path, edit.keys, experiment.system) if edit.keys else store.swapped(experiment, path)
        for path, edit in experiment.files.items()
    }
    changed = [path for path in new if new[path] != old[path]]
    for path in changed:
        (session.top / path).write_bytes(new[path])
    runs = [(_target_now(session, stored.record), stored) for stored in store.runs([experiment]).values()]
    kept = [_keep_as_draft(target, stored) for target, stored in runs]
    all_kept = len(kept) == len(experiment.suites) and all(kept)
    return Applied(name=name, files=changed, as_measured=all(target for target, _ in runs), results_kept=all_kept)
