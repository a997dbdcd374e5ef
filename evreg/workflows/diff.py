"""`evreg diff`: what a change did to the definitions."""

from evreg.console import options as o
from evreg.console.commands import REVIEW, command
from evreg.gating.edits.classify import classify
from evreg.models.changes import DiffReport
from evreg.render.changes import render_changes, render_changes_markdown
from evreg.workflows.gate_sides import open_sides
from evreg.workflows.session import Session


@command(REVIEW, render_changes)
def diff(
    candidate: o.Candidate = "HEAD",
    baseline: o.Baseline = None,
    markdown: o.Markdown = None,
    offline: o.Offline = False,
) -> DiffReport:
    """Say what changed in suites, policies and models, and what each change does. Needs no runs.

    Example: evreg diff HEAD main
    """
    session = Session(fetch=not offline)
    sides = open_sides(session, candidate, baseline)
    changes = classify(sides.merge_base, sides.candidate.definitions)
    report = DiffReport(candidate=candidate, baseline=sides.baseline_name, changes=changes)
    if markdown:
        session.written.write(session.cwd / markdown, f"{render_changes_markdown(report)}\n".encode())
    return report
