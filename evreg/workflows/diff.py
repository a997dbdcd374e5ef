"""What a change did to the definitions. It needs no runs."""

from pathlib import Path

from evreg.gating.edits.classify import classify
from evreg.models.changes import DiffReport
from evreg.render.changes import render_changes_markdown
from evreg.workflows.gate_sides import open_sides
from evreg.workflows.session import Session


def diff(
    candidate: str = "HEAD",
    baseline: str | None = None,
    *,
    offline: bool = False,
    markdown: Path | None = None,
) -> DiffReport:
    session = Session(fetch=not offline)
    sides = open_sides(session, candidate, baseline)
    changes = classify(sides.merge_base, sides.candidate.definitions)
    report = DiffReport(candidate=candidate, baseline=sides.baseline_name, changes=changes)
    if markdown:
        session.written.write(session.cwd / markdown, f"{render_changes_markdown(report)}\n".encode())
    return report
