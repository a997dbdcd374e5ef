"""Experiments as a page: the ranking, quality against cost, and the answers that differ."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from evreg.features.experiments import view
from evreg.features.experiments.show import Entry, Experiments
from evreg.models.metrics import AMOUNTS
from evreg.models.records import Run
from evreg.render.charts import Dot, Scatter
from evreg.render.html import render_page
from evreg.render.text import interval, number, share
from evreg.workflows.outputs import why_scores_only, writing
from evreg.workflows.rows import ScoreRow, score_rows
from evreg.workflows.session import Folder, Session

MOST_CASES = 2000
# Where no price is known, the next best measure of cost is plotted.
_COSTS = ("cost_per_task", "tokens_per_task", "latency_p50")
_TONES = {"best": "pass", "tied": "same", "worse": "plain", "": "plain"}


def _plot(ranking: Sequence[Entry], metric: str) -> Scatter | None:
    quality = "pass_rate" if metric in AMOUNTS else metric

    def dot(entry: Entry, cost: str, amount: float) -> Dot:
        score, tone = entry.metrics[quality], _TONES[view.standing(entry, ranking)]
        figures = f"{number(quality, score.value)} at {number(cost, amount)}"
        return Dot(entry.name, entry.run or "", tone, score.value or 0, score.interval, amount, figures)

    for cost in _COSTS:
        dots = [dot(entry, cost, amount) for entry in ranking if (amount := entry.value(cost)) is not None]
        if len(dots) > 1:
            return Scatter(quality, cost, dots)
    return None


class Answer(NamedTuple):
    """Of a case's repeats, the first that failed is shown, or else the first."""

    text: str | None
    passes: int
    repeats: int
    failures: tuple[tuple[str, str], ...]  # each check that it failed, and why
    scores: tuple[tuple[str, float], ...]  # each check's mean


class CaseAnswers(NamedTuple):
    case: ScoreRow
    answers: dict[Answer, list[str]]  # each distinct answer, and who gave it

    @property
    def scores_differ(self) -> bool:
        return len({answer.scores for answer in self.answers}) > 1


def _answer(rows: Sequence[ScoreRow]) -> Answer:
    failed, repeats = [row for row in rows if not row.passed], rows[-1].repeat + 1
    shown, scores = (failed or rows)[0], defaultdict[str, float](float)
    for row in rows:
        scores[row.check] += row.score / repeats
    failures = ((row.check, row.message or row.status) for row in failed if row.repeat == shown.repeat)
    means = sorted((check, round(score, 6)) for check, score in scores.items())
    return Answer(shown.output, repeats - len({row.repeat for row in failed}), repeats, tuple(failures), tuple(means))


def _differing(session: Session, ranking: Sequence[Entry]) -> tuple[list[CaseAnswers], int, list[str]]:
    """The cases that were not all answered alike, the number of the others, and whose text is not at hand."""
    cases: dict[str, CaseAnswers] = {}
    notes = []
    for entry in ranking:
        stored = session.ledger.by_prefix(Run, entry.run or "")
        assert stored
        if why := why_scores_only(session, stored, reveal=False):
            notes.append(f"{entry.name} has scores only: {why}.")
        by_case = defaultdict(list)
        for row in score_rows(session, stored, text=not why):
            by_case[row.case].append(row)
        for name, rows in by_case.items():
            answers = cases.setdefault(name, CaseAnswers(rows[0], {})).answers
            answers.setdefault(_answer(rows), []).append(entry.name)
    differing = sorted((case for case in cases.values() if len(case.answers) > 1), key=lambda c: not c.scores_differ)
    return differing, len(cases) - len(differing), notes


def render_html(result: Experiments, cwd: Folder = None, *, token: str = "") -> str:
    session = Session(cwd)
    metric = result.metric or ""
    sections = [(ranking, _plot(ranking, metric), *_differing(session, ranking)) for ranking in result.rankings()]
    helpers = {"view": view, "number": number, "interval": interval, "share": share, "tones": _TONES}
    return render_page(
        __package__, "show.html.j2", token=token, result=result, sections=sections, most=MOST_CASES, **helpers
    )


def write_html(result: Experiments, path: Path) -> None:
    session = Session()
    with writing(session, session.cwd / path) as staged:
        staged.write_text(render_html(result), encoding="utf-8", errors="backslashreplace")
