"""List recorded runs."""

from itertools import islice

from evreg.models.records import Run, Stored
from evreg.models.summaries import RunList
from evreg.workflows.overrides import Overrides
from evreg.workflows.session import Folder, Session
from evreg.workflows.sides import open_side

_BATCH = 200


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
    runs: list[Stored[Run]] = []
    commit, overrides = None, Overrides(session)
    if revision:
        side = open_side(session, revision)
        commit = side.commit
        found = (run for key in side.suite_keys(holdout=True) if suite in (None, key[0]) for run in side.records(key))
        runs = sorted(found, key=lambda run: -run.position)
    else:
        entries = session.ledger.newest_first("run")
        while (limit is None or len(runs) < limit) and (batch := list(islice(entries, min(limit or _BATCH, _BATCH)))):
            loaded = session.ledger.load(Run, batch)
            runs += (run for run in loaded if run.record.root == session.root and suite in (None, run.record.suite))
    return RunList(runs=[overrides.summary(run, commit) for run in runs[:limit]])
