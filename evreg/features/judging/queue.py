"""Judged outputs for people to label, without a hint of what the judge said."""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from evreg.checks.base import Case as CheckedCase
from evreg.checks.base import Output
from evreg.checks.judge.check import Judge
from evreg.checks.judge.grader import Grader, shown_of
from evreg.checks.judge.labels import BACKGROUND
from evreg.checks.turns import chosen_turns, whole_conversation
from evreg.errors import UnknownRevision, UsageError, suggest
from evreg.hashing import digest, digest_settings, short
from evreg.ledger.contents import read_suite
from evreg.models.base import Result
from evreg.models.outcomes import Evidence, Score, Unscored
from evreg.models.records import Run, Stored
from evreg.models.rubric import UNCERTAIN
from evreg.models.suite import Case
from evreg.project.contexts import context_filler
from evreg.render.case_rows import write_jsonl
from evreg.render.escape import spreadsheet_cell
from evreg.stats.columns import clears
from evreg.systems.templates import as_prose
from evreg.workflows.outputs import default_path, shown_path, writing
from evreg.workflows.session import Folder, Session
from evreg.workflows.sides import run_named

FORMATS = (".csv", ".jsonl")


class Queue(Result):
    file: str
    run: str
    rows: int
    counts: dict[str, int]  # by why they were chosen


@dataclass(frozen=True)
class Judgement:
    """One output as one rubric's judge was shown it."""

    case: Case
    grader: Grader
    data: dict[str, Any]
    score: Score

    @property
    def key(self) -> str:
        return short(digest([self.grader.path, digest_settings(self.data)]))

    @property
    def standing(self) -> str | None:
        if isinstance(self.score, Unscored):
            return "uncertain" if self.score is Unscored.UNCERTAIN else None
        if clears(self.score, self.grader.rubric.pass_at):
            return "passes"
        return "high-impact failures" if self.case.high_impact or self.case.group == "safety" else "other failures"


def _judge_checks(session: Session, run: Run, only: str | None) -> dict[str, Judge]:
    loaded = session.workspace.suite(run.suite, run.holdout)
    checks = {
        item.name: item.check
        for item in (loaded.all_checks() if loaded else ())
        if isinstance(item.check, Judge) and item.check.grader.path and item.name in run.instruments
    }
    if not checks:
        raise UsageError(f"{run.label} has no `judge` check with a rubric file", fix="Start one with: evreg rubric")
    if only and only not in checks:
        raise UsageError(f"{run.label} has no `judge` check '{only}'", fix=suggest(only, checks))
    return {only: checks[only]} if only else checks


def _graded(check: Judge, name: str, case: CheckedCase, row: Evidence) -> Iterator[tuple[dict[str, Any], Score]]:
    output, outcome = Output(row["output"] or {}), row["checks"][name]
    if not check.turn:
        score = outcome["score"]
        yield shown_of(whole_conversation(case, output), output), Unscored(score) if isinstance(score, str) else score
        return
    parts = outcome.get("details", {}).get("parts", {})
    for number, seen in chosen_turns(case, output, check.turn).items() if parts else ():
        if (answer := check.grader.rubric.answer(parts.get(f"turn {number}", {}).get("verdict"))) is not None:
            yield shown_of(*seen), Unscored.UNCERTAIN if answer == UNCERTAIN else check.grader.rubric.score(answer)


def judgements(session: Session, filed: Stored[Run], only: str | None, reveal: bool) -> Iterator[Judgement]:
    """Rubrics are the work tree's, since that is where their labels go."""
    if filed.record.holdout and not reveal:
        raise UsageError("this run's cases are held out", fix="Labels hold their text; give it up with --reveal.")
    checks, cases = _judge_checks(session, filed.record, only), read_suite(session.ledger, filed).cases
    try:
        committed = filed.record.status == "complete"
        with_context = context_filler(session.project(filed.record.commit if committed else None))
    except UnknownRevision:
        with_context = context_filler(session.workspace)
    for row in session.evidence.rows(filed):
        for name in sorted(checks.keys() & row["checks"].keys()) if row["output"] and not row["error"] else ():
            for data, score in _graded(checks[name], name, CheckedCase(with_context(row["case"])), row):
                yield Judgement(cases[row["id"]], checks[name].grader, data, score)


def _chosen(found: Iterator[Judgement], sizes: dict[str, int], seed: int) -> list[Judgement]:
    """In an order that follows from the seed and says nothing of the verdicts. Labelled outputs are left out."""
    labelled: dict[str, set[str]] = {}
    fresh: dict[str, Judgement] = {}
    for item in found:
        if (rubric := item.grader.path) not in labelled:
            labelled[rubric] = {digest_settings(label.data) for label in item.grader.labels}
        if item.standing and digest_settings(item.data) not in labelled[rubric]:
            # Of repeats with one output, the verdict that is never sampled away stands for them all.
            if (key := item.key) not in fresh or item.standing not in sizes:
                fresh[key] = item
    taken: Counter[str] = Counter()
    chosen = []
    for key in sorted(fresh, key=lambda key: digest([seed, "sample", key])):
        standing = str(fresh[key].standing)
        taken[standing] += 1
        if taken[standing] <= sizes.get(standing, len(fresh)):
            chosen.append(key)
    # Shuffled afresh: in the order of the draw, the sampled rows would all come first.
    return [fresh[key] for key in sorted(chosen, key=lambda key: digest([seed, "order", key]))]


def _question(grader: Grader) -> str:
    rubric = grader.rubric
    lines = [rubric.question.strip()]
    if scale := rubric.scale:
        lines += [f"Label it from {scale.min} to {scale.max}.", *(f"{n}: {text}" for n, text in scale.levels.items())]
    else:
        lines.append("Label it pass or fail.")
    criteria = (("pass", rubric.passes), ("fail", rubric.fails))
    return "\n".join([*lines, *(f"{word}: {text.strip()}" for word, text in criteria if text)])


def _write_csv(file: TextIO, rows: Sequence[dict[str, Any]]) -> None:
    used = [name for name in BACKGROUND if any(name in row for row in rows)]
    header = ["id", "case", "rubric", "question", *used, "output", "label"]
    file.write("\ufeff")  # without it, Excel misreads UTF-8
    writer = csv.writer(file, quoting=csv.QUOTE_ALL)
    writer.writerow(header)
    writer.writerows([spreadsheet_cell(as_prose(row.get(name))) for name in header] for row in rows)


def queue(
    name: str = "HEAD",
    *,
    suite: str | None = None,
    check: str | None = None,
    passes: int = 20,
    failures: int = 0,
    seed: int = 0,
    output: Path | None = None,
    reveal: bool = False,
    cwd: Folder = None,
    offline: bool = False,
) -> Queue:
    """Every uncertain verdict and high-impact failure of a run, and a sample of its passes and other failures."""
    if output and output.suffix.lower() not in FORMATS:
        raise UsageError("a queue cannot be written as this kind of file", where=str(output), fix="Use .csv or .jsonl.")
    session = Session(cwd, fetch=not offline)
    filed = run_named(session, name, suite)
    chosen = _chosen(judgements(session, filed, check, reveal), {"passes": passes, "other failures": failures}, seed)
    if not chosen:
        raise UsageError("nothing in this run is left to label", fix="Take a sample with --passes or --failures.")
    path = session.cwd / output if output else default_path(session, f"queue-{short(filed.id)}.csv")
    if path.is_file() and path.stat().st_size and not session.written.is_ours(path):
        raise UsageError(
            "this file may hold somebody's labels", where=shown_path(session, path), fix="Name another with --output."
        )
    rows = [
        {"id": f"{short(filed.id)}-{item.key}", "case": item.case.id, "rubric": item.grader.name}
        | {"question": _question(item.grader), **item.data, "label": ""}
        for item in chosen
    ]
    with writing(session, path) as staged, staged.open("w", encoding="utf-8", newline="") as file:
        (_write_csv if path.suffix.lower() == ".csv" else write_jsonl)(file, rows)
    counts = Counter(str(item.standing) for item in chosen)
    return Queue(file=shown_path(session, path), run=filed.id, rows=len(rows), counts=dict(sorted(counts.items())))
