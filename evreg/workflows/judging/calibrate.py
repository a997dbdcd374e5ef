"""Measure a judge against people's labels, and record the result."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from evreg.checks.judge.calibration import JudgedLabel, findings
from evreg.checks.judge.grader import Grader
from evreg.checks.judge.labels import Label, labels_hash, read_labels
from evreg.describe import count
from evreg.errors import UsageError
from evreg.gating.judges import shortfalls_under
from evreg.models.base import Result
from evreg.models.judging import Calibration, Findings
from evreg.models.outcomes import one_line
from evreg.models.rubric import spelt
from evreg.project.case_files import read_rows
from evreg.project.documents import read_file
from evreg.project.project import Project
from evreg.project.suites import LoadedSuite
from evreg.workflows.judging.session import Answered, JudgeSession, JudgeTask
from evreg.workflows.session import Session


class Disagreement(Result):
    id: str
    label: str
    verdicts: list[str]  # for a pair, one in each order, both in the label's terms
    reason: str
    category: str | None


class CalibrationReport(Findings, Result):
    id: str
    rubric: str
    judge: str
    model: str
    served_models: tuple[str, ...]
    instrument: str
    labels_hash: str
    judge_cost: float | None
    undecided: int  # rows on which people were unsure or split
    qualified: bool
    shortfalls: list[str]
    warnings: list[str]
    disagreements: list[Disagreement]

    @property
    def exit_code(self) -> int:
        return 0 if self.qualified else 1


def _uses(project: Project, path: str) -> list[tuple[LoadedSuite, str]]:
    """Each suite that grades with the rubric, and the name of its judge there."""
    return [
        (loaded, grader.judge.name)
        for name in project.suite_paths
        for loaded in project.splits(name).values()
        for check in loaded.all_checks()
        if (judged := check.instrument.judge)
        and judged.rubric == path
        and isinstance(grader := getattr(check.check, "grader", None), Grader)
    ]


def judges_of(project: Project, path: str) -> list[str]:
    return sorted({name for _, name in _uses(project, path)})


def _labels(session: Session, grader: Grader, file: Path | None) -> list[Label]:
    labels = grader.labels
    if file:
        labels = read_labels(read_rows(read_file(session.cwd / file, file), str(file)), grader.rubric)
    if labels_hash(labels) is None:
        named = file or grader.rubric.labels
        start = "" if named else f"Add `labels: {grader.name}.labels.jsonl` to the rubric. "
        fields = ", ".join(("id", "input", *grader.rubric.judged, "label"))
        raise UsageError(
            f"there are no labels in {named}" if named else "this rubric names no labels",
            where=grader.path,
            fix=f"{start}Write rows of {{{fields}}} there, or collect them from a run with: evreg queue",
        )
    return labels


def _disagreement(row: JudgedLabel, said: Answered, judging: JudgeSession) -> Disagreement:
    wrong = next(order for order, answer in enumerate(row.answers) if answer != row.truth)
    return Disagreement(
        id=row.label.id,
        label=spelt(row.truth),
        verdicts=list(map(spelt, row.answers)),
        reason=one_line(judging.redactor.text(said.reason(wrong))),
        category=row.label.category,
    )


def _warnings(record: Calibration, grader: Grader) -> Iterator[str]:
    if record.labels_hash != grader.judged.labels_hash:
        yield "these are not the labels that the rubric names, so they cannot qualify the judge at the gate"
    if len(record.served_models) > 1:
        yield f"several models answered: {', '.join(record.served_models)}"
    if (bias := record.position_bias) and bias.is_clear:
        yield f"the judge favours whichever output is shown {'first' if bias.value > 0 else 'second'}"
    if (bias := record.length_bias) and bias.is_clear:
        yield f"the judge favours {'longer' if bias.value > 0 else 'shorter'} outputs more than people do"
    if record.quotes_not_found:
        yield f"{count(record.quotes_not_found, 'verdict')} quoted evidence that is not in the text"


def _shortfalls(judging: JudgeSession, record: Calibration, suites: Sequence[LoadedSuite]) -> list[str]:
    policies = [
        policy
        for policy in judging.project.policies.values()
        if not suites or any(policy.covers(loaded.suite.name) for loaded in suites)
    ]
    return shortfalls_under(policies, record, judging.session.now)


def _record(
    judging: JudgeSession, every: Sequence[Label], answered: Sequence[Answered], cost: float | None
) -> CalibrationReport:
    grader, path = judging.grader, judging.grader.path
    suites = [loaded for loaded, name in _uses(judging.project, path) if name == grader.judge.name]
    decided = [(label, label.answer) for label in every if label.answer is not None]
    rows = [JudgedLabel(label, truth, said.answers) for (label, truth), said in zip(decided, answered, strict=True)]
    stored = judging.record(
        Calibration,
        answered,
        ({"id": row.label.id, "label": row.truth, "verdicts": row.answers} for row in rows),
        **dict(findings(rows, every, grader.rubric))
        | {"quotes_not_found": sum("quotes_not_found" in said.details for item in answered for said in item.heard)},
        instrument=grader.judged.hash,
        labels_hash=labels_hash(every),
        rubric=path,
        judge_cost=cost,
        model=grader.judged.model,
    )
    record, systems = stored.record, judging.project.config.systems
    graded = [systems[name].model.id for name in [loaded.system for loaded in suites] or systems]
    shortfalls = _shortfalls(judging, record, suites)
    return CalibrationReport(
        **{name: value for name, value in record if name in CalibrationReport.model_fields},
        id=stored.id,
        judge=grader.judge.name,
        undecided=len(every) - len(decided),
        qualified=not shortfalls,
        shortfalls=shortfalls,
        warnings=[*_warnings(record, grader), *judging.kinship_warnings(record.served_models, graded)],
        disagreements=[
            _disagreement(row, said, judging) for row, said in zip(rows, answered, strict=True) if not row.agrees
        ],
    )


def plan_calibration(judging: JudgeSession, labels: Path | None = None) -> JudgeTask[CalibrationReport]:
    """No earlier verdict is reused, except those of an interrupted attempt."""
    judging = replace(judging, options=replace(judging.options, no_cache=True))
    _ = judging.project.policies  # a mistake in them must cost no calls
    every = _labels(judging.session, judging.grader, labels)
    items = [(label.id, label.data) for label in every if label.answer is not None]
    return JudgeTask(judging, items, partial(_record, judging, every))
