"""A branch's commits, and the files that each changed."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from evreg.vcs.git import as_lines
from evreg.workflows.session import Session

_PLAIN_EDIT = re.compile(r":(100\d{3}) \1 ")  # an ordinary file that keeps its mode


class Commit(NamedTuple):
    id: str
    tree: str
    parents: str
    date: str
    author: str
    subject: str


def first_parents(session: Session, tip: str, *paths: str, most: int | None = None) -> list[Commit]:
    """Oldest first. A merge stands for the branch that it brought in."""
    options = ("--first-parent", "--no-show-signature", "--no-patch", "-z", "--format=%H%n%T%n%P%n%cI%n%aN <%aE>%n%s")
    entries = session.history.git.fields("log", *options, f"--max-count={most or -1}", tip, "--", *paths)
    return [Commit(*entry.split("\n", 5)) for entry in reversed(entries)]


def changed_files(session: Session, commits: Sequence[Commit]) -> list[dict[str, bool]]:
    """For each commit, the paths that differ from the one before it, and whether only their content does."""
    pairs = as_lines(f"{commit.id} {before.id}" for before, commit in pairwise(commits))
    options = ("--stdin", "--always", "-r", "-z", "--no-renames", "--ignore-submodules=none")
    fields = iter(os.fsdecode(session.history.git.raw("diff-tree", *options, stdin=pairs)).split("\0")[:-1])
    changes: list[dict[str, bool]] = [{}]
    for field in fields:
        if field.startswith(":"):
            changes[-1][next(fields)] = bool(_PLAIN_EDIT.match(field))
        else:
            changes.append({})
    return changes
