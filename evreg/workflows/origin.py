"""Where a run's inputs are in this repository, whose own commit may have been squashed away."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from evreg.errors import EvregError
from evreg.hashing import short
from evreg.models.records import Run, Stored
from evreg.project.project import Project
from evreg.workflows.session import Session


def in_history(session: Session, commit: str) -> bool:
    return session.git.maybe("merge-base", "--is-ancestor", "--end-of-options", commit, "HEAD") is not None


def _has_inputs(session: Session, commit: str, run: Run) -> bool:
    with suppress(EvregError):
        return session.project_at(commit).source_hash(run.suite, run.holdout) == run.source_hash
    return False


def _likely_commits(session: Session, stored: Stored[Run], cards: Path) -> Iterator[str]:
    """Under HEAD: the run's own, those with the same files, those that brought its citation, and HEAD."""

    def log(*options: str) -> list[str]:
        return (session.git.maybe("log", "--no-show-signature", "--reverse", *options) or "").splitlines()

    run = stored.record
    if in_history(session, run.commit):
        yield run.commit
    yield from (line.split()[1] for line in log("--format=%T %H", "HEAD", "--") if line.startswith(run.tree))
    yield from log("--format=%H", "--no-textconv", f"-S{short(stored.id)}", "HEAD", "--", str(cards))
    yield from filter(None, [session.git.commit("HEAD")])


def _merged_as(session: Session, stored: Stored[Run], cards: Path) -> str | None:
    likely = _likely_commits(session, stored, cards)
    return next((commit for commit in likely if _has_inputs(session, commit, stored.record)), None)


def project_of_run(session: Session, stored: Stored[Run], cards: Path) -> Project | None:
    """Any commit's project that has the run's inputs. `cards` is a file or folder that cites the run."""
    commit = session.git.commit(stored.record.commit) or _merged_as(session, stored, cards)
    return session.project_at(commit) if commit and _has_inputs(session, commit, stored.record) else None


def commit_note(session: Session, stored: Stored[Run], cards: Path) -> str:
    run = stored.record
    if in_history(session, run.commit):
        return "in the history of HEAD"
    where = "not in the history of HEAD" if session.git.commit(run.commit) else "not in this clone"
    merged = _merged_as(session, stored, cards)
    return f"{where}; {merged[:8]} has the same inputs" if merged else where


def stands_for_head(session: Session, run: Run) -> bool:
    head = session.git.commit("HEAD")
    return bool(head and _has_inputs(session, head, run))
