"""`evreg calibrate` and `evreg prefer`."""

from pathlib import Path
from typing import Annotated

from evreg.console import options as o
from evreg.console.commands import REVIEW, SUITES, command
from evreg.errors import UsageError
from evreg.features.judging.view import calibration_view, preferences_view
from evreg.models.rubric import Rubric
from evreg.runner.pool import Progress
from evreg.workflows.gate_input import GateLoader
from evreg.workflows.gate_sides import GateSides, open_sides
from evreg.workflows.judging.calibrate import CalibrationReport, judges_of, plan_calibration
from evreg.workflows.judging.prefer import PreferenceList, match_of, plan_preference
from evreg.workflows.judging.session import JudgeSession, find_rubric
from evreg.workflows.options import RunOptions
from evreg.workflows.session import Session


@command(SUITES, calibration_view)
def calibrate(
    rubric: Annotated[str, o.argument("The rubric's file, or its name in suites/rubrics.", metavar="RUBRIC_FILE")],
    judge: Annotated[str | None, o.option("NAME", "A judge from the config.", unset="the one that suites use")] = None,
    labels: Annotated[Path | None, o.option("FILE", "Other labels to measure against.", unset="the rubric's")] = None,
    budget: o.Budget = None,
    concurrency: o.Concurrency = None,
    key: o.Key = None,
    progress: Progress | None = None,
) -> CalibrationReport:
    """Measure a judge against people's labels, and record it. Exits 1 if the judge may not gate.

    Example: evreg calibrate suites/rubrics/groundedness.yaml
    """
    session, options = Session(), RunOptions(concurrency=concurrency, budget=budget, key=key, progress=progress)
    path = find_rubric(session, rubric)
    names = judges_of(session.workspace, path)
    if not judge and len(names) > 1:
        raise UsageError(f"the judges {', '.join(names)} all use this rubric", fix="Calibrate each, with --judge NAME.")
    judging = JudgeSession.open(session, path, judge or next(iter(names), None), options)
    return plan_calibration(judging, labels).carry_out()


def _rubrics(sides: GateSides, suite: str, given: str | None) -> list[str]:
    """The one that is named, else those that policies set a floor on, else the project's only pairwise rubric."""
    session = sides.session
    if given:
        return [find_rubric(session, given)]
    rules = [rule for policy in sides.policies(suite) for rule in policy.preferences if policy.reaches(rule, suite)]
    if rules:
        return [find_rubric(session, name) for name in sorted({rule.rubric for rule in rules})]
    resources, files = session.workspace.resources(""), session.workspace.rubric_files
    found = {name: path for name, path in files.items() if resources.settings(path, Rubric).kind == "pairwise"}
    if not found:
        raise UsageError("there is no pairwise rubric", fix="Copy one with: evreg rubric preference")
    if len(found) > 1:
        raise UsageError("there are several pairwise rubrics", fix=f"Choose one with --rubric: {', '.join(found)}.")
    return list(found.values())


@command(REVIEW, preferences_view)
def prefer(
    candidate: o.Candidate = "HEAD",
    baseline: o.Baseline = None,
    rubric: Annotated[
        str | None, o.option("FILE|NAME", "A pairwise rubric.", unset="the policies', or the only one")
    ] = None,
    judge: Annotated[str | None, o.option("NAME", "A judge from the config.", unset="the rubric's")] = None,
    suites: o.Suites = (),
    stage: o.Stage = "merge",
    model_hashes: o.ModelHash = (),
    budget: o.Budget = None,
    concurrency: o.Concurrency = None,
    no_cache: o.NoCache = False,
    key: o.Key = None,
    offline: o.Offline = False,
    progress: Progress | None = None,
) -> PreferenceList:
    """Have a judge compare two runs' stored outputs, in both orders, and record the win rate.

    Example: evreg prefer HEAD main --rubric preference
    """
    session = Session(fetch=not offline)
    options = RunOptions(concurrency=concurrency, budget=budget, no_cache=no_cache, key=key, progress=progress)
    sides = open_sides(session, candidate, baseline, stage, suites, model_hashes)
    loader = GateLoader(sides)
    keys = {pair.ours: pair for pair in loader.pairs if not pair.ours[1] or sides.candidate.pinned}
    floored = [
        key
        for key in keys
        if any(policy.reaches(rule, key[0]) for policy in sides.policies(key[0]) for rule in policy.preferences)
    ]
    # Everything is loaded before the first call is paid for.
    planned = [
        plan_preference(sides, match, JudgeSession.open(session, path, judge, options))
        for key in (keys if suites or rubric else floored or keys)
        if (match := match_of(loader, keys[key]))
        for path in _rubrics(sides, key[0], rubric)
    ]
    if not planned:
        raise UsageError(f"{candidate} and {sides.baseline.name} share no suite", fix="A new suite has no baseline.")
    reports = [task.carry_out() for task in planned]
    return PreferenceList(candidate=candidate, baseline=sides.baseline.name, preferences=reports)
