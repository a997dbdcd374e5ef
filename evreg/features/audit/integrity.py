"""Checks of a whole ledger: its history, and every record at its tip. Each makes a fixed number of Git calls."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from evreg.errors import DamagedRecord
from evreg.features.audit.consistency import run_mismatches
from evreg.hashing import digest_bytes, short
from evreg.ledger import growth, layout
from evreg.ledger.kinds import KINDS
from evreg.ledger.layout import Entry
from evreg.ledger.ledger import decode_record
from evreg.ledger.store import Edit, Store
from evreg.models.records import Record, Run, Stored
from evreg.models.sharing import Problem
from evreg.vcs import signing
from evreg.vcs.git import as_lines


def subject_of(kind: str, identifier: str) -> str:
    return f"{kind} {short(identifier)}"


def _commit_edits(store: Store, commits: Sequence[str]) -> dict[str, list[Edit]]:
    output = store.git.raw("diff-tree", "--stdin", "--root", "-r", "-z", "--no-renames", stdin=as_lines(commits))
    edits: dict[str, list[Edit]] = defaultdict(list)
    commit, fields = "", iter(os.fsdecode(output).split("\0"))
    for row in fields:
        if row.startswith(":"):
            edits[commit].append(Edit(row[-1], next(fields), ""))
        else:
            commit = row
    return edits


@dataclass
class Inspection:
    store: Store
    problems: list[Problem] = field(default_factory=list)
    checked: Counter[str] = field(default_factory=Counter)
    records: list[Stored[Record]] = field(default_factory=list)
    signatures: dict[str, str] = field(default_factory=dict)  # by record id

    def fault(self, subject: str, message: str) -> None:
        self.problems.append(Problem(subject=subject, message=message))

    def history(self, tip: str) -> None:
        lines = [line.split() for line in self.store.git.text("rev-list", "--reverse", "--parents", tip).splitlines()]
        edits, last = _commit_edits(self.store, [line[0] for line in lines]), 0
        for commit, *parents in lines:
            if len(parents) > 1:
                self.fault(f"commit {short(commit)}", "it is a merge, and a ledger is linear")
            for fault in growth.faults(edits[commit], last):
                self.fault(f"commit {short(commit)}", fault)
            logged = layout.entries_under("log/", (edit.path for edit in edits[commit] if edit.status == "A"))
            last = max([last, *(entry.position for entry in logged)])
        self.checked["commits"] += len(lines)

    def contents(self, tip: str) -> None:
        files = self.store.files(tip)
        self.store.obtain(files.values())
        logged = layout.entries_under("log/", files)
        for identifier, count in Counter(entry.id for entry in logged).items():
            if count > 1:
                self.fault(subject_of("record", identifier), f"it is in the log {count} times")
        loaded = list(self._records(files, logged))
        self.records += (filed for _, filed, _ in loaded)
        self._index(files, logged, {entry: filed.record for entry, filed, _ in loaded})
        self._objects(files, [filed for _, filed, _ in loaded])
        self._signatures(files, [(filed, data) for _, filed, data in loaded])

    def _read(self, files: Mapping[str, str], paths: Sequence[str]) -> Iterator[bytes | None]:
        found = self.store.git.stream([files[path] for path in paths if path in files])
        return (next(found) if path in files else None for path in paths)

    def _intact(self, subject: str, path: str, digest: str, data: bytes | None) -> bool:
        if data is None or digest_bytes(data) != digest:
            self.fault(subject, f"{path} {'is missing' if data is None else 'does not match its hash'}")
            return False
        return True

    def _records(
        self, files: Mapping[str, str], logged: Sequence[Entry]
    ) -> Iterator[tuple[Entry, Stored[Record], bytes]]:
        paths = [layout.record_path(entry.kind, entry.id) for entry in logged]
        for entry, path, data in zip(logged, paths, self._read(files, paths), strict=True):
            subject = subject_of(entry.kind, entry.id)
            self.checked["records"] += 1
            if not self._intact(subject, path, entry.id, data):
                continue
            assert data is not None
            try:
                record = decode_record(data, KINDS.get(entry.kind, Record), f"{layout.BRANCH}:{path}")
            except DamagedRecord as error:
                self.fault(subject, error.what)
                continue
            if entry.kind not in KINDS:
                self.fault(subject, "this evreg does not know that kind of record")
            elif not (record.shareable or entry.serial):
                self.fault(subject, "it is a draft or a partial run, which a shared ledger does not hold")
            yield entry, Stored(entry.id, entry.position, record), data
        folders = tuple(f"{kind}s/" for kind in KINDS)
        for path in sorted({path for path in files if path.startswith(folders)} - set(paths)):
            self.fault(path, "this record is not in the log")

    def _index(self, files: Mapping[str, str], logged: Sequence[Entry], records: Mapping[Entry, Record]) -> None:
        wanted = {entry.index_path(key): entry for entry, record in records.items() for key in record.index_keys()}
        unreadable = {entry.id for entry in logged if entry not in records}
        for path in sorted(wanted.keys() - files.keys()):
            self.fault(subject_of(wanted[path].kind, wanted[path].id), f"the index lacks {path}")
        for path in files:
            if path.startswith("index/") and path not in wanted:
                if not (entry := layout.parse_entry(path)) or entry.id not in unreadable:
                    self.fault(path, "no record calls for this index entry")

    def _objects(self, files: Mapping[str, str], records: Sequence[Stored[Record]]) -> None:
        cited = [list(dict.fromkeys(filed.record.objects())) for filed in records]
        contents = self._read(files, [layout.object_path(digest) for digests in cited for digest in digests])
        for filed, digests in zip(records, cited, strict=True):
            subject, objects = subject_of(filed.record.kind, filed.id), {}
            for digest, data in zip(digests, contents, strict=False):
                if self._intact(subject, layout.object_path(digest), digest, data):
                    objects[digest] = data or b""
            if isinstance(filed.record, Run) and len(objects) == len(digests):
                self.checked["runs"] += 1
                for mismatch in run_mismatches(Stored(filed.id, filed.position, filed.record), objects):
                    self.fault(subject, mismatch)

    def _signatures(self, files: Mapping[str, str], records: Sequence[tuple[Stored[Record], bytes]]) -> None:
        stored = self._read(files, [layout.signature_path(filed.id) for filed, _ in records])
        signed = []
        for (filed, data), signature in zip(records, stored, strict=True):
            if signature is not None:
                signed.append((filed, data, _signature_in(signature)))
            elif filed.record.kind == "approval":
                self.fault(subject_of("approval", filed.id), "it has no signature")
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            verdicts = pool.map(lambda item: signing.is_intact(item[1], item[2]), signed)
            for (filed, _, text), intact in zip(signed, verdicts, strict=True):
                if intact:
                    self.signatures[filed.id] = text
                else:
                    self.fault(subject_of(filed.record.kind, filed.id), "its signature is not of this record")
        self.checked["signatures"] += len(signed)


def _signature_in(data: bytes) -> str:
    try:
        return str(json.loads(data)["signature"]).encode(errors="replace").decode()
    except (ValueError, KeyError, TypeError):
        return ""
