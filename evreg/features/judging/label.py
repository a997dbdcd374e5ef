"""Read a filled-in review queue, and merge it into the rubrics' labels."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

from evreg.checks.judge.grader import Grader
from evreg.checks.judge.labels import is_blank, plain_columns, read_answer
from evreg.console import options as o
from evreg.console.commands import SUITES, command
from evreg.describe import count
from evreg.errors import DefinitionError, UsageError
from evreg.features.judging.judgements import Judgement, checks_to_label, from_run
from evreg.features.judging.label_files import MergedFile, Vote, save_votes
from evreg.models.base import Result, as_text
from evreg.models.rubric import Answer
from evreg.project.case_files import open_cases
from evreg.project.documents import read_file
from evreg.workflows.session import Session
from evreg.workflows.sides import find_run

_QUEUE_ID = re.compile(r"([0-9a-f]{12})-([0-9a-f]{12})")  # a run, and one of its judged outputs
Row = tuple[dict[str, Any], str]  # and where it is


class Merge(Result):
    files: list[MergedFile]
    blank: int


def _rows(session: Session, file: Path) -> list[Row]:
    """Only three columns are read, so whatever a spreadsheet did to the others is harmless."""
    opened = open_cases(read_file(session.cwd / file, file), str(file))
    rows = [(plain_columns(row), where) for row, where in opened.rows]
    if not any("label" in row for row, _ in rows):
        raise DefinitionError("there is no `label` column", where=str(file), fix="Give a file from: evreg queue")
    return rows


def _judged_outputs(session: Session, run: str, reveal: bool, where: str) -> dict[str, tuple[Judgement, Grader]]:
    if (stored := find_run(session, run)) is None:
        raise UsageError(f"there is no run {run}", where=where, fix="Fetch it with: evreg pull")
    checks = checks_to_label(session, stored.record, None, reveal)
    graders = {check.grader.path: check.grader for check in checks.values()}
    return {item.key: (item, graders[item.rubric]) for item in from_run(session, stored, checks)}


def _votes(session: Session, rows: Sequence[Row], reviewer: str, reveal: bool) -> Iterator[Vote]:
    """The text comes from the run's evidence, exactly as the judge saw it."""
    runs: dict[str, dict[str, tuple[Judgement, Grader]]] = {}
    given: dict[tuple[str, str], tuple[Answer, str]] = {}
    for row, where in rows:
        if not (match := _QUEUE_ID.fullmatch(str(row.get("id", "")).strip())):
            raise DefinitionError("this row has no queue id", where=where, fix="Keep the `id` column as it was.")
        run, key = match.groups()
        if run not in runs:
            runs[run] = _judged_outputs(session, run, reveal, where)
        if key not in runs[run]:
            fix = "Was the id edited, or its rubric renamed?"
            raise UsageError(f"run {run} has no such output", where=where, fix=fix)
        item, grader = runs[run][key]
        name = reviewer if is_blank(row.get("reviewer")) else str(as_text(row["reviewer"])).strip()
        answer = read_answer(row["label"], grader.rubric, where)
        earlier, other_row = given.setdefault((key, name), (answer, where))
        if earlier != answer:
            raise DefinitionError(f"{name} gave this output another label at {other_row}", where=where, fix="Keep one.")
        yield Vote(item, grader, name, answer)


def _view(result: Merge) -> Iterator[str]:
    yield from (f"{f.file}: {f.added} added, {f.updated} updated, {f.unchanged} already there" for f in result.files)
    if result.blank:
        yield f"Passed over {count(result.blank, 'row')} with no label."
    yield "Labels hold the text of cases and outputs, so read them before you commit. Then run:"
    yield from (f"  evreg calibrate {shlex.quote(f.rubric)}" for f in result.files)


@command(SUITES, _view)
def label(
    file: Annotated[Path, o.argument("A file from `evreg queue`, filled in: CSV, TSV, XLSX or JSONL.")],
    reviewer: Annotated[str | None, o.option("NAME", "Who labelled it.", unset="its `reviewer` column, or you")] = None,
    reveal: o.Reveal = False,
    offline: o.Offline = False,
) -> Merge:
    """Merge a filled-in review queue into the labels that calibrate its judges.

    Example: evreg label review.csv --reviewer lead@example.com
    """
    session = Session(fetch=not offline)
    rows = _rows(session, file)
    filled = [(row, where) for row, where in rows if not is_blank(row.get("label"))]
    if not filled:
        raise UsageError("no row has a label yet", where=str(file), fix="Fill in the `label` column.")
    # Nothing is written unless every row is sound.
    votes = list(_votes(session, filled, reviewer or session.user, reveal))
    return Merge(files=save_votes(session, votes), blank=len(rows) - len(filled))
