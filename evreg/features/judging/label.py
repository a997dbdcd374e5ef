"""Merge a filled-in review queue into the rubrics' labels."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evreg.checks.judge.grader import Grader
from evreg.checks.judge.labels import Label, consensus, is_blank, plain_columns, read_answer, read_labels
from evreg.errors import DefinitionError, UsageError
from evreg.features.judging.queue import Judgement, judgements
from evreg.hashing import digest_settings
from evreg.models.base import Result, as_text
from evreg.models.rubric import Answer
from evreg.project.appending import JSON_LINES, addition
from evreg.project.case_files import open_cases, read_rows
from evreg.workflows.session import Folder, Session
from evreg.workflows.sides import find_run

_QUEUE_ID = re.compile(r"([0-9a-f]{12})-([0-9a-f]{12})")


class MergedFile(Result):
    file: str
    rubric: str
    added: int
    updated: int
    unchanged: int


class Merge(Result):
    files: list[MergedFile]
    blank: int


@dataclass(frozen=True)
class _Vote:
    judgement: Judgement
    reviewer: str
    answer: Answer


def _rows(session: Session, file: Path) -> list[tuple[dict[str, Any], str]]:
    """Only three columns are read, so whatever a spreadsheet did to the others is harmless."""
    opened = open_cases((session.cwd / file).read_bytes(), str(file))
    rows = [(plain_columns(row), where) for row, where in opened.rows]
    if not any("label" in row for row, _ in rows):
        raise DefinitionError("there is no `label` column", where=str(file), fix="Give a file from: evreg queue")
    return rows


def _votes(
    session: Session, rows: Sequence[tuple[dict[str, Any], str]], reviewer: str, reveal: bool
) -> Iterator[_Vote]:
    """The text comes from the run's evidence, exactly as the judge saw it."""
    runs: dict[str, dict[str, Judgement]] = {}
    given: dict[tuple[str, str], tuple[Answer, str]] = {}
    for row, where in rows:
        if not (match := _QUEUE_ID.fullmatch(str(row.get("id", "")).strip())):
            raise DefinitionError("this row has no queue id", where=where, fix="Keep the `id` column as it was.")
        if match[1] not in runs:
            if (filed := find_run(session, match[1])) is None:
                raise UsageError(f"there is no run {match[1]}", where=where, fix="Fetch it with: evreg pull")
            runs[match[1]] = {item.key: item for item in judgements(session, filed, None, reveal)}
        if (item := runs[match[1]].get(match[2])) is None:
            raise UsageError(
                f"run {match[1]} has no such output", where=where, fix="Was the id edited, or its rubric renamed?"
            )
        name = reviewer if is_blank(row.get("reviewer")) else str(as_text(row["reviewer"])).strip()
        answer = read_answer(row["label"], item.grader.rubric, where)
        earlier, place = given.setdefault((item.key, name), (answer, where))
        if earlier != answer:
            raise DefinitionError(f"{name} gave this output another label at {place}", where=where, fix="Keep one.")
        yield _Vote(item, name, answer)


def _labels_path(grader: Grader) -> str:
    named, line = grader.rubric.labels, f"labels: {grader.name}.labels.jsonl"
    if not named:
        raise UsageError("this rubric names no file for its labels", where=grader.path, fix=f"Add: {line}")
    if not named.lower().endswith(JSON_LINES):
        raise UsageError("labels can be merged only into JSONL", where=grader.path, fix=f"Convert them, and set {line}")
    return posixpath.normpath(posixpath.join(posixpath.dirname(grader.path), named))


def _written(answer: Answer) -> Answer:
    return int(answer) if isinstance(answer, float) and answer.is_integer() else answer


def _voted(row: Mapping[str, Any], old: Label | None, vote: _Vote) -> dict[str, Any]:
    """`label` follows the reviewers' consensus, unless somebody has set it to something else."""
    rubric, earlier = vote.judgement.grader.rubric, dict(old.reviewers) if old else {}
    reviewers = earlier | {vote.reviewer: vote.answer}
    overruled = old and old.answer is not None and old.answer != consensus(earlier.values(), rubric)
    label = old.answer if old and overruled else consensus(reviewers.values(), rubric)
    rest = {name: value for name, value in row.items() if name not in ("label", "labels")}
    votes = {name: _written(answer) for name, answer in reviewers.items()}
    return rest | ({} if label is None else {"label": _written(label)}) | {"labels": votes}


def _new_row(item: Judgement) -> dict[str, Any]:
    category = item.case.values("category")
    return {"id": f"{item.case.id}-{item.key[:8]}", **({"category": category[0]} if category else {}), **item.data}


def _merged(data: bytes, path: str, votes: Sequence[_Vote]) -> tuple[bytes, MergedFile]:
    """Lines that no vote touches keep their bytes."""
    grader, lines = votes[0].judgement.grader, data.splitlines(keepends=True)
    if lines and not lines[-1].endswith(b"\n"):
        lines[-1] += b"\n"
    end = "\r\n" if b"\r\n" in data else "\n"
    rows = list(read_rows(data, path))
    known = {
        digest_settings(label.data): (int(where.rpartition(":")[2]) - 1, row, label)
        for (row, where), label in zip(rows, read_labels(rows, grader.rubric), strict=True)
    }
    effects: Counter[str] = Counter()
    for vote in votes:
        key = digest_settings(vote.judgement.data)
        number, row, old = known.get(key) or (len(lines), _new_row(vote.judgement), None)
        if old and old.reviewers.get(vote.reviewer) == vote.answer:
            effects["unchanged"] += 1
            continue
        effects["updated" if old else "added"] += 1
        row = _voted(row, old, vote)
        lines[number : number + 1] = [addition(end.encode(), path, row)]
        known[key] = number, row, read_labels([(row, path)], grader.rubric)[0]
    counts = {name: effects[name] for name in ("added", "updated", "unchanged")}
    return b"".join(lines), MergedFile(file=path, rubric=grader.path, **counts)


def label(
    file: Path, *, reviewer: str | None = None, reveal: bool = False, cwd: Folder = None, offline: bool = False
) -> Merge:
    """Nothing is written unless every row is sound. Rows whose label is blank are passed over."""
    session = Session(cwd, fetch=not offline)
    rows = _rows(session, file)
    filled = [(row, where) for row, where in rows if not is_blank(row.get("label"))]
    if not filled:
        raise UsageError("no row has a label yet", where=str(file), fix="Fill in the `label` column.")
    by_file: dict[str, list[_Vote]] = {}
    for vote in _votes(session, filled, reviewer or session.user, reveal):
        by_file.setdefault(_labels_path(vote.judgement.grader), []).append(vote)
    tree = session.workspace.tree
    merged = {
        session.top / tree.resolve(path): _merged(tree.read(path) if tree.is_file(path) else b"", path, votes)
        for path, votes in by_file.items()
    }
    for path, (content, _) in merged.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        staged = path.with_name(f".{path.name}.new")
        staged.write_bytes(content)
        staged.replace(path)
    return Merge(files=[summary for _, summary in merged.values()], blank=len(rows) - len(filled))
