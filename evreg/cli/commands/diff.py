from evreg.console import options as o
from evreg.console.output import REVIEW, emit
from evreg.render.changes import render_changes
from evreg.workflows.diff import diff

PANEL = REVIEW


def command(
    candidate: o.Candidate = "HEAD",
    baseline: o.Baseline = None,
    markdown: o.Markdown = None,
    offline: o.Offline = False,
    as_json: o.Json = False,
) -> None:
    """Say what changed in suites, policies and models, and what each change does. Needs no runs.

    Example: evreg diff HEAD main
    """
    emit(diff(candidate, baseline, offline=offline, markdown=markdown), as_json, render_changes)
