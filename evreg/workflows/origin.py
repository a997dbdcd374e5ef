"""Where a run's inputs are in this repository, whose own commit may have been squashed away."""

from collections.abc import Iterator
from contextlib import suppress

from evreg.errors import EvregError
from evreg.hashing import short
from evreg.models.paths import join
from evreg.models.records import Run, Stored
from evreg.project.project import Project
from evreg.workflows.session import Session

_COMMITS_AFTER_A_RUN = 20


def is_old_run_of(session: Session, project: Project, run: Run) -> bool:
    """Whether a run that format 1 filed under its default `deps` has this project's inputs under today's.

    The old hash left some inputs out, so the run's own commit must show that those are the same too.
    """
    key, head = (run.suite, run.holdout), project.tree.commit
    if run.source_hash != project.old_source_hash(*key) or run.calls or run.status != "complete":
        return False
    commit = head if run.tree == project.tree.tree_id else session.history.git.commit(run.commit)
    with suppress(EvregError):
        return bool(commit) and session.project_at(commit or "").source_hash(*key) == project.source_hash(*key)
    return False


def old_runs_of(session: Session, project: Project, name: str, holdout: bool) -> list[Stored[Run]]:
    """The runs of this project's inputs that a search by its source hash misses."""
    if (old := project.old_source_hash(name, holdout)) == project.source_hash(name, holdout):
        return []
    return [run for run in session.ledger.find(Run, ("inputs", old)) if is_old_run_of(session, project, run.record)]


def has_inputs(session: Session, revision: str, run: Run) -> bool:
    with suppress(EvregError):
        if commit := session.history.git.commit(revision):
            project, key = session.project_at(commit), (run.suite, run.holdout)
            hashes = (of(*key) for of in (project.source_hash, project.first_source_hash))
            return run.source_hash in hashes or is_old_run_of(session, project, run)
    return False


def _likely_commits(session: Session, stored: Stored[Run]) -> Iterator[str]:
    """Under HEAD: the run's own, those with the same files, the next few, those that brought its citation, and HEAD."""

    def log(*options: str) -> list[str]:
        return (session.git.maybe("log", "--no-show-signature", "--reverse", *options) or "").splitlines()

    run, cards = stored.record, ("*.md", join(session.root, "reports"))
    if session.history.is_ancestor(run.commit, "HEAD"):
        yield run.commit
    yield from (line.split()[1] for line in log("--format=%T %H", "HEAD", "--") if line.startswith(run.tree))
    yield from log("--format=%H", "--first-parent", f"--since={run.created[:19]}Z", "HEAD", "--")[:_COMMITS_AFTER_A_RUN]
    yield from log("--format=%H", "--no-textconv", f"-S{short(stored.id)}", "HEAD", "--", *cards)
    yield from filter(None, [session.git.commit("HEAD")])


def merged_as(session: Session, stored: Stored[Run]) -> str | None:
    """A commit in the history of HEAD that has the run's inputs."""
    return next(
        (commit for commit in _likely_commits(session, stored) if has_inputs(session, commit, stored.record)), None
    )


def commit_note(session: Session, stored: Stored[Run]) -> str:
    run = stored.record
    if session.history.is_ancestor(run.commit, "HEAD"):
        return "in the history of HEAD"
    where = "not in the history of HEAD" if session.git.commit(run.commit) else "not in this clone"
    merged = merged_as(session, stored)
    return f"{where}; {merged[:8]} has the same inputs" if merged else where
