"""Write people's answers into a rubric's file of labels, as an ordinary diff."""

import os
import posixpath
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evreg.checks.judge.grader import Grader
from evreg.checks.judge.labels import Label, consensus, read_labels
from evreg.errors import UsageError
from evreg.features.judging.judgements import Judgement, text_hash
from evreg.models.base import Result
from evreg.models.rubric import Answer, Rubric
from evreg.project.appending import JSON_LINES, addition
from evreg.project.case_files import read_rows
from evreg.project.documents import decode, parse_document
from evreg.vcs.git import file_lock
from evreg.workflows.session import Session


class MergedFile(Result):
    file: str
    rubric: str
    added: int
    updated: int
    unchanged: int


@dataclass(frozen=True)
class Vote:
    judgement: Judgement
    grader: Grader
    reviewer: str
    answer: Answer


def labels_path(grader: Grader) -> str:
    """The file that the rubric names, or else one beside it."""
    usual = f"{grader.name}.labels.jsonl"
    named = grader.rubric.labels or usual
    if not named.lower().endswith(JSON_LINES):
        fix = f"Convert them, and set labels: {usual}"
        raise UsageError("labels can be merged only into JSONL", where=grader.path, fix=fix)
    return posixpath.normpath(posixpath.join(posixpath.dirname(grader.path), named))


def _naming_its_labels(rubric: bytes, grader: Grader) -> bytes:
    """The rubric's file with a `labels` line added, without which `calibrate` would not find them."""
    text, name = decode(rubric, grader.path), posixpath.basename(labels_path(grader))
    end = "\r\n" if "\r\n" in text else "\n"
    before = parse_document(text, grader.path)
    if before.get("labels") == name:
        return rubric
    added = f"{'' if text.endswith(end) else end}labels: {name}{end}"
    if text.lstrip().startswith("{") or "labels" in before:
        raise UsageError("this rubric names no file for its labels", where=grader.path, fix=f"Set labels: {name}")
    return (text + added).encode()


def _written(answer: Answer) -> Answer:
    return int(answer) if isinstance(answer, float) and answer.is_integer() else answer


def _with_vote(row: Mapping[str, Any], old: Label | None, vote: Vote, when: str) -> dict[str, Any]:
    """`label` follows the reviewers' consensus, unless somebody has set it to something else."""
    rubric, earlier = vote.grader.rubric, dict(old.reviewers) if old else {}
    reviewers = earlier | {vote.reviewer: vote.answer}
    overruled = old and old.answer is not None and old.answer != consensus(earlier.values(), rubric)
    label = old.answer if old and overruled else consensus(reviewers.values(), rubric)
    updated = {name: value for name, value in row.items() if name not in ("label", "labels", "labelled")}
    if label is not None:
        updated["label"] = _written(label)
    times = row["labelled"] if isinstance(row.get("labelled"), dict) else {}
    votes = {name: _written(answer) for name, answer in reviewers.items()}
    return updated | {"labels": votes, "labelled": times | {vote.reviewer: when}}


def _new_row(item: Judgement) -> dict[str, Any]:
    return {"id": f"{item.case}-{item.key[:8]}", **({"category": item.category} if item.category else {}), **item.data}


def _merged(data: bytes, path: str, votes: Sequence[Vote], when: str) -> tuple[bytes, MergedFile]:
    """Lines that no vote touches keep their bytes."""
    rubric: Rubric = votes[0].grader.rubric
    end, lines = b"\r\n" if b"\r\n" in data else b"\n", data.splitlines(keepends=True)
    if lines and not lines[-1].endswith(b"\n"):
        lines[-1] += end
    rows = list(read_rows(data, path))
    known = {
        text_hash(label.data): (int(where.rpartition(":")[2]) - 1, row, label)
        for (row, where), label in zip(rows, read_labels(rows, rubric), strict=True)
    }
    effects: Counter[str] = Counter()
    for vote in votes:
        key = text_hash(vote.judgement.data)
        number, row, old = known.get(key) or (len(lines), _new_row(vote.judgement), None)
        if old and old.reviewers.get(vote.reviewer) == vote.answer:
            effects["unchanged"] += 1
            continue
        effects["updated" if old else "added"] += 1
        row = _with_vote(row, old, vote, when)
        lines[number : number + 1] = [addition(end, path, row)]
        known[key] = number, row, read_labels([(row, path)], rubric)[0]
    read_labels(read_rows(merged := b"".join(lines), path), rubric)  # never write what could not be read back
    counts = {name: effects[name] for name in ("added", "updated", "unchanged")}
    return merged, MergedFile(file=path, rubric=votes[0].grader.path, **counts)


def _replace(file: Path, content: bytes, scratch: Path) -> None:
    """A process that is killed here leaves the old file or the new one, whole."""
    file.parent.mkdir(parents=True, exist_ok=True)
    # In the work tree, another tab's snapshot could list the staged file and then miss it. A rename needs one disk.
    staged = (scratch if scratch.stat().st_dev == file.parent.stat().st_dev else file.parent) / f".{file.name}.new"
    with staged.open("wb") as out:
        out.write(content)
        os.fsync(out.fileno())
    staged.replace(file)


def save_votes(session: Session, votes: Sequence[Vote]) -> list[MergedFile]:
    """Files are read and written under a lock, so two tabs or two commands never undo each other's labels."""
    tree, when = session.workspace.tree, session.now.strftime("%Y-%m-%dT%H:%M:%SZ")
    by_file: dict[str, list[Vote]] = {}
    for vote in votes:
        by_file.setdefault(labels_path(vote.grader), []).append(vote)
    contents, summaries = {}, []
    with file_lock(session.home / "labels.lock"):
        for path, own in by_file.items():
            file, grader = session.top / tree.resolve(path), own[0].grader
            if not grader.rubric.labels:
                rubric_file = session.top / tree.resolve(grader.path)
                contents[rubric_file] = _naming_its_labels(rubric_file.read_bytes(), grader)
            # A file that DVC tracks may not be checked out.
            old = file.read_bytes() if file.exists() else tree.read(path) if tree.is_file(path) else b""
            contents[file], summary = _merged(old, path, own, when)
            summaries.append(summary)
        for file, content in contents.items():
            _replace(file, content, session.home)
    return summaries
