"""The judge's work that meets the gate's need for a calibration or a preference."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from evreg.errors import EvregError
from evreg.models.verdict import Need
from evreg.project.project import Project
from evreg.workflows.gate_input import GateLoader
from evreg.workflows.judging.calibrate import judges_of, plan_calibration
from evreg.workflows.judging.prefer import match_of, plan_preference
from evreg.workflows.judging.session import JudgeSession, JudgeTask, rubric_named
from evreg.workflows.options import RunOptions
from evreg.workflows.session import Session


def _judging(session: Session, project: Project, path: str, judge: str | None, options: RunOptions) -> JudgeSession:
    """The revision's own rubric and judge. The work tree serves if it has the same, since it has the user's files."""
    judging = JudgeSession.open(session, path, judge, options, project)
    with suppress(EvregError):
        if (in_place := JudgeSession.open(session, path, judge, options)).grader.judged == judging.grader.judged:
            return in_place
    return judging


def judge_tasks(need: Need, loader: GateLoader, options: RunOptions) -> Iterator[JudgeTask[Any]]:
    sides, session = loader.sides, loader.sides.session
    ours = sides.candidate.project or session.workspace
    if need.kind == "prefer":
        pair = next(pair for pair in loader.pairs if pair.ours == (need.suite, need.holdout))
        if match := match_of(loader, pair):
            yield plan_preference(sides, match, _judging(session, ours, rubric_named(ours, need.rubric), None, options))
        return
    author = sides.named(need.suite_from).project or ours
    path = author.path(need.rubric)
    # A rubric that no check uses is a preference's, and the gate takes those from the candidate.
    if not (judges := judges_of(author, path)):
        yield plan_calibration(_judging(session, ours, path, None, options))
    for judge in judges:
        yield plan_calibration(_judging(session, author, path, judge, options))
