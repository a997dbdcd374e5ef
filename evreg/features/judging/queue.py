"""Judged outputs for people to label, without a hint of what the judge said."""

import csv
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TextIO

from evreg.checks.judge.labels import BACKGROUND
from evreg.console import options as o
from evreg.console.commands import SUITES, command
from evreg.describe import count
from evreg.errors import UsageError
from evreg.features.judging.judgements import Judgement, checks_to_label, from_run, text_hash
from evreg.hashing import digest, short
from evreg.models.base import Result
from evreg.models.rubric import ERROR, UNCERTAIN, Rubric
from evreg.render.case_rows import write_jsonl
from evreg.render.escape import spreadsheet_cell
from evreg.systems.dialogue import as_prose
from evreg.workflows.outputs import default_path, shown_path, writing
from evreg.workflows.session import Session
from evreg.workflows.sides import run_named

_SAMPLED = ("passes", "other failures")
_ROUND = 10
FORMATS = (".csv", ".jsonl")


class Queue(Result):
    file: str
    run: str
    rows: int
    counts: dict[str, int]  # by why they were chosen


def _kind(item: Judgement, rubric: Rubric) -> str:
    if item.verdict == UNCERTAIN:
        return "uncertain"
    if rubric.accepts(item.verdict):
        return "passes"
    return "high-impact failures" if item.high_impact else "other failures"


def _drawn(
    items: Iterable[Judgement], rubrics: Mapping[str, Rubric], seed: int
) -> Iterator[tuple[Judgement, str, int]]:
    """Each distinct output, its kind, and its rank in a seeded draw from that kind."""
    distinct: dict[str, tuple[Judgement, str]] = {}
    for item in items:
        if item.verdict != ERROR:
            kind = _kind(item, rubrics[item.rubric])
            # Of repeats with one output, the verdict that is never sampled away stands for them all.
            if item.key not in distinct or kind not in _SAMPLED:
                distinct[item.key] = item, kind
    taken: Counter[str] = Counter()
    for key in sorted(distinct, key=lambda key: digest([seed, "sample", key])):
        item, kind = distinct[key]
        yield item, kind, taken[kind]
        taken[kind] += 1


def _shuffled(item: Judgement, seed: int) -> str:
    """A sort key apart from the draw's, in whose order the sampled rows would all come first."""
    return digest([seed, "order", item.key])


def in_labelling_order(items: Sequence[Judgement], rubric: Rubric) -> list[Judgement]:
    """Doubts and high-impact failures early; passes and failures in equal shares, since calibration needs both."""
    rounds = {
        item.key: (rank // _ROUND if kind in _SAMPLED else 0, _shuffled(item, 0), item)
        for item, kind, rank in _drawn(items, {item.rubric: rubric for item in items}, 0)
    }
    unjudged = [item for item in items if item.key not in rounds]
    return [*(item for _, _, item in sorted(rounds.values(), key=lambda entry: entry[:2])), *unjudged]


def _question(rubric: Rubric) -> str:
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


def _view(result: Queue) -> Iterator[str]:
    yield f"Wrote {count(result.rows, 'row')} to {result.file}, shuffled and without the judge's verdicts."
    yield "  " + ", ".join(f"{kind}: {number}" for kind, number in result.counts.items())
    yield f"Fill in the `label` column, then run: evreg label {shlex.quote(result.file)}"


@command(SUITES, _view)
def queue(
    run: Annotated[str, o.argument("A revision or a run id.")] = "HEAD",
    suite: o.Suite = None,
    check: Annotated[str | None, o.option("NAME", "Only this judged check.")] = None,
    passes: Annotated[int, o.option("N", "How many passes to sample.", "--passes", "--sample", min=0)] = 20,
    failures: Annotated[int, o.option("N", "How many failures to sample, besides the high-impact ones.", min=0)] = 0,
    seed: Annotated[int, o.option("N", "The same seed draws the same sample.")] = 0,
    output: Annotated[
        Path | None, o.option("FILE", "A .csv or .jsonl file.", "--output", "-o", unset="a CSV in reports/out")
    ] = None,
    reveal: o.Reveal = False,
    offline: o.Offline = False,
) -> Queue:
    """Export a review queue: a run's uncertain verdicts, high-impact failures and sampled passes, for blind labelling.

    Example: evreg queue HEAD --passes 30 --output review.csv
    """
    if output and output.suffix.lower() not in FORMATS:
        raise UsageError("a queue cannot be written as this kind of file", where=str(output), fix="Use .csv or .jsonl.")
    session = Session(fetch=not offline)
    stored = run_named(session, run, suite)
    checks = checks_to_label(session, stored.record, check, reveal)
    graders = {judge.grader.path: judge.grader for judge in checks.values()}
    labelled = {(path, text_hash(label.data)) for path, grader in graders.items() for label in grader.labels}
    fresh = (item for item in from_run(session, stored, checks) if (item.rubric, text_hash(item.data)) not in labelled)
    sizes = dict(zip(_SAMPLED, (passes, failures), strict=True))
    drawn = _drawn(fresh, {path: grader.rubric for path, grader in graders.items()}, seed)
    chosen = [(item, kind) for item, kind, rank in drawn if kind not in sizes or rank < sizes[kind]]
    if not chosen:
        raise UsageError("nothing in this run is left to label", fix="Take a sample with --passes or --failures.")
    path = session.cwd / output if output else default_path(session, f"queue-{short(stored.id)}.csv")
    if path.is_file() and path.stat().st_size and not session.written.is_ours(path):
        raise UsageError(
            "this file may hold somebody's labels", where=shown_path(session, path), fix="Name another with --output."
        )
    rows = [
        {"id": f"{short(stored.id)}-{item.key}", "case": item.case, "rubric": graders[item.rubric].name}
        | {"question": _question(graders[item.rubric].rubric), **item.data, "label": ""}
        for item, _ in sorted(chosen, key=lambda entry: _shuffled(entry[0], seed))
    ]
    with writing(session, path) as staged, staged.open("w", encoding="utf-8", newline="") as file:
        (_write_csv if path.suffix.lower() == ".csv" else write_jsonl)(file, rows)
    counts = Counter(kind for _, kind in chosen)
    return Queue(file=shown_path(session, path), run=stored.id, rows=len(rows), counts=dict(sorted(counts.items())))
