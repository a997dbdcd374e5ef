"""List recorded runs."""

from itertools import islice

from evreg.ledger.layout import Entry
from evreg.ledger.ledger import Ledger
from evreg.models.records import KEY_LENGTH, Approval, Run, Stored
from evreg.models.summaries import RunList, RunSummary
from evreg.workflows.session import Folder, Session
from evreg.workflows.sides import open_side

_BATCH = 200


class Overrides:
    """The overrides on each run, from one listing of the index."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.entries: dict[str, list[Entry]] = {}
        for entry in ledger.index("about"):
            if entry.kind == "approval":
                self.entries.setdefault(entry.key, []).append(entry)

    def summary(self, stored: Stored[Run]) -> RunSummary:
        approvals = (item.record for item in self.ledger.load(Approval, self.entries.get(stored.id[:KEY_LENGTH], [])))
        return RunSummary.of(stored, overrides=[f"{item.author}: {item.reason}" for item in approvals if item.override])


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
    if revision:
        side = open_side(session, revision)
        found = (run for key in side.suite_keys(holdout=True) if suite in (None, key[0]) for run in side.records(key))
        runs = sorted(found, key=lambda run: -run.position)
    else:
        entries = session.ledger.newest_first("run")
        while (limit is None or len(runs) < limit) and (batch := list(islice(entries, min(limit or _BATCH, _BATCH)))):
            loaded = session.ledger.load(Run, batch)
            runs += (run for run in loaded if run.record.root == session.root and suite in (None, run.record.suite))
    return RunList(runs=list(map(Overrides(session.ledger).summary, runs[:limit])))
