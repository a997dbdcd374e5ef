"""The checks of records that a ledger and a bundle share, and the tally of what they find."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

from evreg.errors import DamagedRecord
from evreg.features.audit.consistency import StoredRun, mismatches_of_runs
from evreg.features.audit.verification import Problem, Verification
from evreg.hashing import digest_bytes, short
from evreg.ledger import layout
from evreg.ledger.kinds import KINDS
from evreg.ledger.layout import Entry
from evreg.ledger.ledger import decode_record
from evreg.models.records import Record, Run, Stored
from evreg.vcs import signing

# Gives the content of each path of a ledger, or None where there is no such file.
Read = Callable[[Sequence[str]], Iterator[bytes | None]]


def subject_of(kind: str, identifier: str) -> str:
    return f"{kind} {short(identifier)}"


def _matching(path: str, digest: str, data: bytes | None) -> bytes:
    if data is None or digest_bytes(data) != digest:
        raise DamagedRecord(f"{path} {'is missing' if data is None else 'does not match its hash'}")
    return data


@dataclass
class Inspection:
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    checked: Counter[str] = field(default_factory=Counter)
    records: dict[str, Stored[Record]] = field(default_factory=dict)
    signed: dict[str, tuple[bytes, str]] = field(default_factory=dict)  # record id -> its bytes and signature

    def fail(self, subject: str, message: str) -> None:
        self.problems.append(Problem(subject=subject, message=message))

    @contextmanager
    def checking(self, counted_as: str, subject: str) -> Iterator[None]:
        """Whatever cannot be read becomes a problem, and the rest is still checked."""
        self.checked[counted_as] += 1
        try:
            yield
        except DamagedRecord as error:
            self.fail(subject, error.what)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            self.fail(subject, f"it cannot be read ({type(error).__name__})")

    def result(self, checkpoint: str | None = None) -> Verification:
        ok, checked = not self.problems, {"records": 0, **self.checked}
        return Verification(
            ok=ok, checked=checked, problems=self.problems, notes=self.notes, checkpoint=checkpoint if ok else None
        )

    def check_records(self, entries: Sequence[Entry], read: Read) -> None:
        """Check hashes and signatures, and work out every run's metrics again."""
        paths = [layout.record_path(entry.kind, entry.id) for entry in entries]
        contents = {}
        for entry, path, data in zip(entries, paths, read(paths), strict=True):
            with self.checking("records", subject_of(entry.kind, entry.id)):
                data = _matching(path, entry.id, data)
                record = decode_record(data, KINDS.get(entry.kind, Record), f"{layout.BRANCH}:{path}")
                self.records[entry.id], contents[entry.id] = Stored(entry.id, entry.position, record), data
                if entry.kind not in KINDS:
                    raise DamagedRecord("this evreg does not know that kind of record")
        self._check_signatures(contents, read)
        runs = self._runs_with_objects([self.records[identifier] for identifier in contents], read)
        for identifier, message in mismatches_of_runs(runs):
            self.fail(subject_of("run", identifier), message)

    def _check_signatures(self, contents: dict[str, bytes], read: Read) -> None:
        signed = {}
        for identifier, data in zip(contents, read(list(map(layout.signature_path, contents))), strict=True):
            kind = self.records[identifier].record.kind
            if data is not None:
                with self.checking("signatures", subject_of(kind, identifier)):
                    signed[identifier] = contents[identifier], json.loads(data)["signature"].encode().decode()
            elif kind == "approval":
                self.fail(subject_of(kind, identifier), "it has no signature")
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            intact = list(pool.map(lambda pair: signing.is_intact(*pair), signed.values()))
        for identifier, is_intact in zip(signed, intact, strict=True):
            if is_intact:
                self.signed[identifier] = signed[identifier]
            else:
                kind = self.records[identifier].record.kind
                self.fail(subject_of(kind, identifier), "its signature is not of this record")

    def _runs_with_objects(self, records: Sequence[Stored[Record]], read: Read) -> Iterator[StoredRun]:
        cited = [list(dict.fromkeys(stored.record.objects())) for stored in records]
        contents = read([layout.object_path(digest) for digests in cited for digest in digests])
        for stored, digests in zip(records, cited, strict=True):
            found = list(zip(digests, contents, strict=False))
            record, subject = stored.record, subject_of(stored.record.kind, stored.id)
            with self.checking(f"{record.kind}s", subject):
                objects = {digest: _matching(layout.object_path(digest), digest, data) for digest, data in found}
                if isinstance(record, Run):
                    yield Stored(stored.id, stored.position, record), objects
