"""The viewer's pages. Each function's arguments after the first are the fields of its address."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from pydantic import PositiveInt

from evreg.errors import EvregError, RemoteError, UsageError
from evreg.features.experiments.page import render_html
from evreg.features.experiments.show import show_with
from evreg.features.history.log import newest_runs
from evreg.features.history.series import RunsAlongBranch, walk
from evreg.features.history.show import id_field, read_case
from evreg.features.judging.labelling import LabelQueue, answers_to
from evreg.hashing import short
from evreg.models.records import Run, Stored
from evreg.models.rubric import Rubric
from evreg.web import pages
from evreg.web.cases import case_table, scores_of
from evreg.web.pages import Page, latest_work
from evreg.web.views import RunView, SuiteView
from evreg.workflows.session import Session
from evreg.workflows.sides import open_side, run_named

RECENT_COMMITS = 30
RUNS_A_PAGE = 50
_NEWEST_RUNS = 8


@dataclass
class Viewer:
    """The options of `evreg view`."""

    cwd: Path
    token: str
    reveal: bool = False
    offline: bool = False
    traffic: Path | None = None
    traffic_fields: Mapping[str, str] = field(default_factory=dict)
    queues: dict[tuple[str, str, str], LabelQueue] = field(default_factory=dict)  # kept, since each reads a whole run
    _recent: deque[Session] = field(default_factory=lambda: deque(maxlen=3))  # keeps their parsed suites in memory

    def session(self) -> Session:
        """A new one for each request, so that new commits and runs show at once."""
        self._recent.append(session := Session(self.cwd, fetch=False if self.offline else None))
        return session

    def catch_up(self) -> list[str]:
        """Fetch the ledger, which pages then read without asking the remote. Returns what went wrong, if anything."""
        session = Session(self.cwd, fetch=not self.offline)
        session.workspace.require_initialised()
        try:
            next(session.ledger.newest_first(), None)
        except RemoteError as error:
            self.offline = True
            return [f"showing only what is on this machine: {error.what}"]
        return []


def _main_line(session: Session, limit: int = RECENT_COMMITS) -> RunsAlongBranch:
    """The default branch's runs, or HEAD's while that has none."""
    with suppress(UsageError):
        if (found := walk(session, session.history.default_branch(), None, limit)).runs:
            return found
    return walk(session, "HEAD", None, limit)


def overview(viewer: Viewer) -> Page:
    session = viewer.session()
    found = _main_line(session)
    values = {
        "project": (session.top / session.root).name,
        "revision": found.revision,
        "commits": RECENT_COMMITS,
        "trends": found.history("pass_rate").series,
        "latest": {label: placed[-1][1] for label, placed in found.placed.items()},
        "work": latest_work(session),
        "aliases": [alias for alias in session.aliases().all() if alias.promotion],
        "runs": list(islice(newest_runs(session, batch=_NEWEST_RUNS), _NEWEST_RUNS)),
    }
    return Page("overview", values)


def runs(viewer: Viewer, suite: str | None = None, page: PositiveInt = 1) -> Page:
    start = (page - 1) * RUNS_A_PAGE
    found = list(islice(newest_runs(viewer.session(), suite), start, start + RUNS_A_PAGE + 1))
    return Page("runs", {"runs": found[:RUNS_A_PAGE], "more": found[RUNS_A_PAGE:], "suite": suite, "page": page})


def _editing(session: Session, views: Iterable[SuiteView]) -> dict[str, Any]:
    """By run: the answers that a label may give, and the suites that a case may go to. A broken work tree has none."""
    offers = {}
    with suppress(EvregError):
        suites, resources = sorted(session.workspace.suite_paths), session.workspace.resources("")
        for stored in (view.candidate.stored for view in views):
            answers = {
                check: answers_to(resources.settings(judge.rubric, Rubric))
                for check, instrument in stored.record.instruments.items()
                if (judge := instrument.judge) and judge.rubric and resources.exists(judge.rubric)
            }
            offers[stored.id] = {"answers": answers, "suites": suites}
    return offers


def run(viewer: Viewer, name: str, suite: str | None = None) -> Page:
    page = pages.run_page(session := viewer.session(), name, suite, viewer.reveal)
    return page.with_values(editing=_editing(session, page.views))


def compare(viewer: Viewer, candidate: str, baseline: str, suite: str | None = None) -> Page:
    page = pages.comparison_page(session := viewer.session(), candidate.strip(), baseline.strip(), suite, viewer.reveal)
    return page.with_values(editing=_editing(session, page.views))


def history(viewer: Viewer, revision: str, suite: str | None = None, limit: PositiveInt = RECENT_COMMITS) -> Page:
    return pages.history_page(viewer.session(), revision, (), suite, limit)


def changes(viewer: Viewer, candidate: str, baseline: str | None = None) -> Page:
    """Against the commit's parent, unless a baseline is named. A first commit stands against itself."""
    session = viewer.session()
    new = open_side(session, candidate).commit
    old = open_side(session, baseline).commit if baseline else session.git.commit(f"{new}^") or new
    return Page("changes", {"old": old, "new": new, "changes": pages.changes_between(session, old, new)})


def experiments(viewer: Viewer, name: str | None = None, metric: str = "pass_rate") -> str:
    """All of them ranked, or one beside the commit that it was made from."""
    session = viewer.session()
    found = show_with(session, [name] if name else [], metric)
    if name and found.experiments:
        with suppress(UsageError):  # that commit may have no run
            found = show_with(session, [name, short(found.experiments[0].commit)], metric)
    return render_html(found, viewer.cwd, token=viewer.token)


def _case_view(session: Session, stored: Stored[Run], case: str, reveal: bool) -> RunView:
    return RunView(session, read_case(session, stored, case), reveal, id_field(case))


def _case_history(session: Session, found: RunsAlongBranch, label: str, case: str) -> Iterator[dict[str, Any]]:
    """Oldest first, for each run that has the case."""
    earlier = None
    for commit, stored in found.placed.get(label, ()):
        measured = read_case(session, stored, case)
        if samples := measured.results.get(case):
            defined = measured.suite.cases[case]
            scores = [scores_of(sample, measured.suite.pass_marks) for sample in samples]
            edited = earlier is not None and not defined.pairs_with(earlier)
            yield {"commit": commit, "stored": stored, "scores": scores, "edited": edited}
            earlier = defined


def case(viewer: Viewer, run: str, id: str, baseline: str | None = None, limit: PositiveInt = RECENT_COMMITS) -> Page:
    """One case in one run, beside `baseline` or else the run before it."""
    session = viewer.session()
    stored = run_named(session, run)
    shown = _case_view(session, stored, id, viewer.reveal)
    if id not in shown.measured.results:
        raise UsageError(f"run {short(stored.id)} has no case '{id}'")
    found = _main_line(session, limit)
    points = list(_case_history(session, found, stored.record.label, id))
    before = list(takewhile(lambda earlier: earlier.id != stored.id, (point["stored"] for point in points)))
    other = run_named(session, baseline) if baseline else next(reversed(before), None)
    view = SuiteView(shown, _case_view(session, other, id, viewer.reveal) if other else None)
    values = {"id": id, "view": view, "cases": case_table(view), "points": points, "revision": found.revision}
    return Page("case", values | {"limit": limit, "cut": bool(found.notes), "editing": _editing(session, [view])})
