"""Whether a ledger only ever grew, and its log and indexes fit its records. The number of Git calls is fixed."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from evreg.features.audit.inspection import Inspection, subject_of
from evreg.ledger import growth, layout
from evreg.ledger.kinds import KINDS
from evreg.ledger.layout import Entry
from evreg.ledger.store import Edit, Store
from evreg.vcs.git import as_lines


def _edits_by_commit(store: Store, commits: Sequence[str]) -> dict[str, list[Edit]]:
    output = store.git.raw("diff-tree", "--stdin", "--root", "-r", "-z", "--no-renames", stdin=as_lines(commits))
    edits: dict[str, list[Edit]] = defaultdict(list)
    commit, fields = "", iter(os.fsdecode(output).split("\0"))
    for row in fields:
        if row.startswith(":"):
            edits[commit].append(Edit(row[-1], next(fields), ""))
        else:
            commit = row
    return edits


def check_history(inspection: Inspection, store: Store, tip: str) -> None:
    lines = [line.split() for line in store.git.text("rev-list", "--reverse", "--parents", tip).splitlines()]
    edits, last = _edits_by_commit(store, [line[0] for line in lines]), 0
    for commit, *parents in lines:
        if len(parents) > 1:
            inspection.fail(subject_of("commit", commit), "it is a merge, and a ledger is linear")
        for fault in growth.faults(edits[commit], last):
            inspection.fail(subject_of("commit", commit), fault)
        logged = layout.entries_under("log/", (edit.path for edit in edits[commit] if edit.status == "A"))
        last = max([last, *(entry.position for entry in logged)])
    inspection.checked["commits"] += len(lines)


def _check_listing(inspection: Inspection, files: Collection[str], logged: Sequence[Entry]) -> None:
    for identifier, times in Counter(entry.id for entry in logged).items():
        if times > 1:
            inspection.fail(subject_of("record", identifier), f"it is in the log {times} times")
    expected, unreadable = {layout.record_path(entry.kind, entry.id) for entry in logged}, set()
    for entry in logged:
        if not (stored := inspection.records.get(entry.id)):
            unreadable.add(entry.id)
            continue
        subject = subject_of(entry.kind, entry.id)
        if not (stored.record.shareable or entry.serial):
            inspection.fail(subject, "it is a draft or a partial run, which a shared ledger does not hold")
        for path in map(entry.index_path, stored.record.index_keys()):
            expected.add(path)
            if path not in files:
                inspection.fail(subject, f"the index lacks {path}")
    folders = ("index/", *(f"{kind}s/" for kind in KINDS))
    for path in files:
        if path.startswith(folders) and path not in expected:
            if not (indexed := layout.parse_entry(path)) or indexed.id not in unreadable:
                inspection.fail(path, "no record in the log calls for this file")


def check_contents(inspection: Inspection, store: Store, tip: str) -> None:
    files = store.files(tip)
    store.obtain(files.values())

    def read(paths: Sequence[str]) -> Iterator[bytes | None]:
        return (store.git.blob(files[path]) if path in files else None for path in paths)

    logged = layout.entries_under("log/", files)
    inspection.check_records(logged, read)
    _check_listing(inspection, files, logged)
