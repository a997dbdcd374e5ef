"""List recorded runs."""

from collections.abc import Iterator
from itertools import islice

from evreg.models.records import Run, Stored
from evreg.models.summaries import RunList
from evreg.workflows.overrides import Overrides
from evreg.workflows.session import Folder, Session
from evreg.workflows.sides import open_side

_BATCH = 200


def newest_runs(session: Session, suite: str | None = None, batch: int = _BATCH) -> Iterator[Stored[Run]]:
    """Read from the ledger `batch` at a time, as they are asked for."""
    entries = session.ledger.newest_first("run")
    while loaded := session.ledger.load(Run, list(islice(entries, min(batch, _BATCH)))):
        yield from (run for run in loaded if run.record.root == session.root and suite in (None, run.record.suite))


def log(
    revision: str | None = None,
    *,
    suite: str | None = None,
    limit: int | None = None,
    cwd: Folder = None,
    offline: bool = False,
) -> RunList:
    """Newest first. With a revision, only the runs of its inputs."""
    session = Session(cwd, fetch=not offline)
    commit, overrides = None, Overrides(session)
    if revision:
        side = open_side(session, revision)
        commit = side.commit
        found = (run for key in side.suite_keys(holdout=True) if suite in (None, key[0]) for run in side.records(key))
        runs = sorted(found, key=lambda run: -run.position)
    else:
        runs = list(islice(newest_runs(session, suite, limit or _BATCH), limit))
    return RunList(runs=[overrides.summary(run, commit) for run in runs[:limit]])
