"""Write a run, a comparison or a history as one HTML file."""

from collections.abc import Collection, Sequence
from pathlib import Path

from evreg.errors import UsageError
from evreg.features.history.series import MOST_COMMITS
from evreg.web.pages import comparison_page, history_page, run_page, with_link_targets
from evreg.workflows.outputs import Written, default_path, runs_of, shown_path, writing
from evreg.workflows.session import WORKSPACE, Session


def latest_work(session: Session, suite: str | None = None) -> tuple[str, str | None]:
    """Uncommitted work if it has a draft, else HEAD; and the default branch, if that differs and has a run."""
    try:
        drafted = any(stored.record.status == "draft" for stored in runs_of(session, WORKSPACE, suite)[0])
    except UsageError:
        drafted = False
    candidate, branch = WORKSPACE if drafted else "HEAD", session.history.default_branch()
    try:
        differs = drafted or session.history.resolve(branch) != session.history.head()
        runs_of(session, branch, suite)
    except UsageError:
        return candidate, None
    return candidate, branch if differs else None


def report(
    candidate: str | None = None,
    baseline: str | None = None,
    *,
    history: bool = False,
    metrics: Sequence[str] = (),
    limit: int | None = MOST_COMMITS,
    output: Path | None = None,
    suite: str | None = None,
    stage: str = "merge",
    model_hashes: Collection[str] = (),
    reveal: bool = False,
    offline: bool = False,
) -> Written:
    """One side gives its runs, two give the gate's comparison, and `history` or `metrics` follow a branch."""
    session = Session(fetch=not offline)
    if history or metrics:
        if baseline:
            raise UsageError("a history follows one branch", fix=f"Try: evreg report {candidate} --history")
        page = with_link_targets(session, history_page(session, candidate or "HEAD", metrics, suite, limit))
    else:
        candidate, baseline = (candidate, baseline) if candidate else latest_work(session, suite)
        if baseline:
            page = comparison_page(session, candidate, baseline, suite, reveal, stage, model_hashes)
        else:
            page = run_page(session, candidate, suite, reveal)
    html = page.render().encode()
    path = session.cwd / output if output else default_path(session, "report.html")
    with writing(session, path) as staged:
        staged.write_bytes(html)
    sides = (side for view in page.views for side in view.sides)
    withheld = (f"{side.stored.record.label} has scores only: {side.withheld}" for side in sides if side.withheld)
    return Written(
        path=shown_path(session, path),
        format="html",
        runs=list(dict.fromkeys(stored.id for stored in page.runs)),
        notes=list(dict.fromkeys([*page.notes, *withheld])),
    )
