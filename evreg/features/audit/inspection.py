"""The checks of records that a ledger, a bundle and a card share, and the tally of what they find."""

import json
import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from evreg.errors import DamagedRecord
from evreg.hashing import digest_bytes, short
from evreg.ledger import layout
from evreg.ledger.contents import decode_results, decode_suite
from evreg.ledger.kinds import KINDS
from evreg.ledger.layout import Entry
from evreg.ledger.ledger import decode_record
from evreg.models.base import Result
from evreg.models.facts import Measured
from evreg.models.outcomes import Evidence, Results, Score
from evreg.models.records import Metric, Record, Run, Stored
from evreg.stats.summary import ruled_error_rate, summarise
from evreg.vcs import signing

Read = Callable[[str], bytes | None]  # a path's content, or None where there is no such file


class Problem(Result):
    subject: str
    message: str


class Verification(Result):
    ok: bool
    checked: dict[str, int]  # how many of each kind of thing
    problems: list[Problem]
    notes: list[str] = []
    checkpoint: str | None = None

    @property
    def exit_code(self) -> int:
        return 0 if self.ok else 1


def _same(one: float | None, other: float | None) -> bool:
    if one is None or other is None:
        return one is other
    # Sums taken in another order differ in their last digits.
    return math.isclose(one, other, rel_tol=1e-9, abs_tol=1e-9)


def _figures(metric: Metric) -> dict[str, float | None]:
    low, high = metric.interval or (None, None)
    counts = {"n": metric.n, "errors": metric.errors, "uncertain": metric.uncertain, "skipped": metric.skipped}
    return {"value": metric.value, **counts, "lower bound": low, "upper bound": high}


def metric_mismatches(measured: Measured) -> Iterator[str]:
    """What the record says and its case results don't."""
    run, suite, results = measured.run, measured.suite, measured.results
    derived = summarise(suite, results)
    for name in sorted(run.metrics.keys() | derived.keys()):
        if name not in derived:
            yield f"the record has a metric {name}, which no case result gives"
        elif name not in run.metrics:
            yield f"the case results give a metric {name}, which the record lacks"
        elif (stated := _figures(run.metrics[name])) != (actual := _figures(derived[name])):
            if figure := next((figure for figure in stated if not _same(stated[figure], actual[figure])), None):
                yield f"{name}: the record's {figure} is {stated[figure]}, but the case results give {actual[figure]}"
    # Known failures expire by date, and a command may run past midnight.
    started = datetime.fromisoformat(run.created).date()
    rates = (ruled_error_rate(suite, results, started + timedelta(days=days)) for days in (0, -1, 1))
    has_errors = "error_rate" in derived and derived["error_rate"].errors
    if not any(_same(run.ruled_error_rate, rate) for rate in (rates if has_errors else [0.0])):
        yield f"the record's error rate of {run.ruled_error_rate} does not follow from the case results"
    replayed = {sample.replays[0] for samples in results.values() for sample in samples if sample.replays}
    for origin in sorted(replayed - {*run.reused_from, *run.joined, run.parent}):
        yield f"its results replay run {short(origin)}, which the record does not name"


def check_evidence(results: Results, rows: Iterable[Evidence]) -> None:
    """Refuse evidence whose scores are not those in the ledger."""
    repeats: dict[str, dict[int, dict[str, Score]]] = defaultdict(dict)
    shared: dict[object, dict[str, Score]] = {}  # to save memory
    for row in rows:
        scores = {name: check["score"] for name, check in row["checks"].items()}
        repeats[row["id"]][row["repeat"]] = shared.setdefault(tuple(scores.items()), scores)
    for case, samples in results.items():
        if [scores for _, scores in sorted(repeats[case].items())] != [sample.scores for sample in samples]:
            raise DamagedRecord(f"the evidence and the results differ on case {case}")


def hashed(read: Read, path: str, digest: str) -> bytes:
    if (data := read(path)) is None or digest_bytes(data) != digest:
        raise DamagedRecord(f"{path} {'is missing' if data is None else 'does not match its hash'}")
    return data


def _object(read: Read, digest: str) -> bytes:
    return hashed(read, layout.object_path(digest), digest)


def _manifest(stored: Stored[Record]) -> tuple[str, ...]:
    return stored.record.manifest if isinstance(stored.record, Run) else ()


def named(stored: Stored[Record]) -> str:
    return f"{stored.record.kind} {short(stored.id)}"


class Inspection:
    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self.notes: list[str] = []
        self.checked = Counter({"records": 0})
        self.records: dict[str, Stored[Record]] = {}
        self.signed: dict[str, tuple[bytes, str]] = {}  # record id -> its bytes and signature
        self._last: Measured | None = None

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
        ok = not self.problems
        found = {"checked": self.checked, "problems": self.problems, "notes": self.notes}
        return Verification.model_validate(dict(found, ok=ok, checkpoint=checkpoint if ok else None))

    def measured(self, stored: Stored[Run], read: Read) -> Measured:
        """A manifest is read once for all the runs in a row that cite it."""
        run, content = stored.record, partial(_object, read)
        if self._last and self._last.run.manifest == run.manifest:
            suite = replace(decode_suite(stored, ()), cases=self._last.suite.cases)
        else:
            suite = decode_suite(stored, map(content, run.manifest))
        self._last = Measured(stored.id, run, suite, decode_results(stored, suite, map(content, run.results)))
        return self._last

    def check_records(self, entries: Sequence[Entry], read: Read) -> None:
        """Check hashes and signatures, and work out every run's metrics again."""
        records, self._last = {}, None
        for entry in entries:
            with self.checking("records", f"{entry.kind} {short(entry.id)}"):
                path = layout.record_path(entry.kind, entry.id)
                data = hashed(read, path, entry.id)
                record = decode_record(data, KINDS.get(entry.kind, Record), f"{layout.BRANCH}:{path}")
                records[entry.id] = Stored(entry.id, entry.position, record)
                if entry.kind not in KINDS:
                    raise DamagedRecord("this evreg does not know that kind of record")
                self._note_signature(records[entry.id], data, read(layout.signature_path(entry.id)))
        self.records |= records
        self._check_signatures([name for name in records if name in self.signed])
        for stored in sorted(records.values(), key=_manifest, reverse=True):
            with self.checking(f"{stored.record.kind}s", named(stored)):
                self._check_objects(stored, read)

    def _note_signature(self, stored: Stored[Record], data: bytes, signature_file: bytes | None) -> None:
        if signature_file is not None:
            with self.checking("signatures", named(stored)):
                self.signed[stored.id] = data, json.loads(signature_file)["signature"].encode().decode()
        elif stored.record.kind == "approval":
            self.fail(named(stored), "it has no signature")

    def _check_signatures(self, names: Sequence[str]) -> None:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            intact = list(pool.map(lambda name: signing.is_intact(*self.signed[name]), names))
        for name, is_intact in zip(names, intact, strict=True):
            if not is_intact:
                self.fail(named(self.records[name]), "its signature is not of this record")
                del self.signed[name]

    def _check_objects(self, stored: Stored[Record], read: Read) -> None:
        record, unread = stored.record, set(stored.record.objects())
        if isinstance(record, Run):
            unread.difference_update(record.manifest, record.results)
            for message in metric_mismatches(self.measured(Stored(stored.id, stored.position, record), read)):
                self.fail(named(stored), message)
        for digest in sorted(unread):
            _object(read, digest)
