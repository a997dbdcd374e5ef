"""What a change did to the definitions. It needs no runs."""

from pathlib import Path

from evreg.gating.edits.classify import classify
from evreg.models.changes import DiffReport
from evreg.render.changes import render_changes_markdown
from evreg.workflows.session import Folder, Session
from evreg.workflows.sides import open_side


def diff(
    candidate: str = "HEAD",
    baseline: str | None = None,
    *,
    cwd: Folder = None,
    offline: bool = False,
    markdown: Path | None = None,
) -> DiffReport:
    session = Session(cwd, fetch=not offline)
    ours, theirs = open_side(session, candidate), open_side(session, baseline or session.history.default_branch())
    fork = session.history.merge_base(ours.commit, theirs.commit) if ours.project and theirs.project else None
    base = (
        session.project_at(fork, theirs.name if fork == theirs.commit else "").definitions
        if fork
        else theirs.definitions
    )
    report = DiffReport(candidate=ours.name, baseline=theirs.name, changes=classify(base, ours.definitions))
    if markdown:
        session.written.write(session.cwd / markdown, f"{render_changes_markdown(report)}\n".encode())
    return report
