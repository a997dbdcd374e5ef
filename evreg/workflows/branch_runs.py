"""The runs that a branch has made so far: of its drafts, its earlier commits and those that were amended away."""

from datetime import datetime, timedelta
from itertools import islice

from evreg.gating.inputs import SideRuns
from evreg.gating.pooling import WINDOW
from evreg.hashing import digest
from evreg.models.records import IndexKey, Run
from evreg.models.suite import suite_label
from evreg.workflows.gate_sides import GateSides
from evreg.workflows.system_runs import Runs, SuitePair, newest_runs

_MEMORY = timedelta(days=30)
_MOST_COMMITS = 50
_MOST_ENTRIES = 200  # of the ledger's newest, among which this machine's drafts are looked for


def _commits(sides: GateSides, branch: str | None) -> list[str]:
    """Those since the fork, and those that the branch pointed at before an amend or a rebase."""
    assert sides.fork
    history = sides.session.history
    former = branch and history.git.maybe(
        "rev-list", "--walk-reflogs", f"-{_MOST_COMMITS}", f"refs/heads/{branch}", "--"
    )
    return [*history.between(sides.fork, sides.candidate.commit)[:_MOST_COMMITS], *(former or "").split()]


def branch_runs(sides: GateSides, pair: SuitePair, ours: SideRuns, is_unchanged: bool) -> Runs:
    """Unless the system `is_unchanged` from the baseline's, every other run of it is among them too."""
    session, ledger, branch = sides.session, sides.session.ledger, sides.branch
    names = {branch, *(record.run.branch for record in ours.records if record.run.commit == sides.candidate.commit)}
    commits = _commits(sides, branch)
    keys: set[IndexKey] = {("commit", commit) for commit in commits}
    keys |= {("branch", digest([session.root, name])) for name in names - sides.shared_branches if name}
    keys |= {("system", name) for record in ours.records if (name := record.run.system_hash) and not is_unchanged}
    found = ledger.find(Run, *keys, local=True)
    # Work often starts as a draft on the default branch, and only then gets a branch of its own.
    drafts = [entry for entry in islice(ledger.newest_first("run"), _MOST_ENTRIES) if entry.serial]
    found += (run for run in ledger.load(Run, drafts) if run.record.commit in (sides.fork, *commits))
    # Another suite may put the same cases to another system. Only the baseline's names can show that.
    systems = {label: system.name for label, system in sides.baseline.definitions.systems.items()}
    others = {(label, name) for label, name in systems.items() if name != systems.get(suite_label(*pair.theirs))}
    found = [
        run
        for run in {run.id: run for run in found}.values()
        if pair.has(run.record)
        and (run.record.label, run.record.system) not in others
        and run.record.root == session.root
        and run.record.purpose != "experiment"
        and session.now - datetime.fromisoformat(run.record.created) < _MEMORY
    ]
    committed = {run.record.commit for run in found if run.record.status == "complete"}
    merged = {commit for commit in committed if session.history.is_ancestor(commit, sides.baseline.commit)}
    own = (run for run in found if run.record.status != "complete" or run.record.commit not in merged)
    return sides.trusted(sorted(own, key=lambda run: (run.position, run.record.created)), pair.theirs[0])


def sampled_baseline_runs(sides: GateSides, pair: SuitePair, origins: set[str], since: datetime) -> Runs:
    """Of the baseline's earlier systems with replies from `origins`, those that were sampled since the day before."""
    session, newest = sides.session, newest_runs(sides.session, suite_label(*pair.theirs), _MOST_COMMITS)
    alike = {run.record.system_hash for run in newest if origins & {run.id, *run.record.reused_from}}
    found = session.ledger.find(Run, *(("system", system) for system in alike if system))
    found = [run for run in found if pair.has(run.record) and sides.builds_on(run, pair.theirs[0])]
    samples = [
        run
        for run in found
        if run.record.purpose == "sample" and since - datetime.fromisoformat(run.record.created) <= WINDOW
    ]
    commits = {run.record.commit for run in samples}
    merged = {commit for commit in commits if session.history.is_ancestor(commit, sides.baseline.commit)}
    samples = [run for run in samples if run.record.commit in merged]
    sampled = {run.record.system_hash for run in samples}
    return [*(run for run in found if run.record.purpose == "measure" and run.record.system_hash in sampled), *samples]
