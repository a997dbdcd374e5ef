"""What has been paid for, written to disk as it happens, so that a killed command can be resumed."""

import asyncio
import fcntl
import json
import os
import secrets
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from operator import itemgetter
from pathlib import Path
from typing import BinaryIO, get_args

from evreg.errors import UsageError
from evreg.hashing import canonical
from evreg.models.outcomes import Evidence, RecordedCall, Results, Sample, sample_of
from evreg.runner.spending import Spending
from evreg.systems.bill import Bill, Entry, Payee
from evreg.systems.secrets import Redactor

SampleKey = tuple[str, int]
# The first byte of a line says what the JSON after it is.
_CALL, _REPLY, _ANSWER, _SAMPLE = b"c", b"r", b"a", b"s"


@lru_cache
def _call_line(payee: Payee, entry: Entry) -> bytes:
    return _CALL + canonical([payee, entry]) + b"\n"


class Journal:
    """Only scores and totals stay in memory. Outputs are read back from the file when the run is recorded."""

    def __init__(self, file: BinaryIO, redactor: Redactor) -> None:
        self.redactor, self._file, self._size = redactor, file, 0
        self._writing = threading.Lock()  # an app's model calls are reported on other threads
        self._unwritten = bytearray()
        self._is_flush_due = False
        # Where each sample starts in the file. Some are answered, but not yet scored.
        self._finished: dict[SampleKey, tuple[int, Sample]] = {}
        self._unscored: dict[SampleKey, tuple[int, int]] = {}  # and its length
        self.bill, self._is_worth_keeping = Bill(), False
        self._read_back()
        self._earlier_bill = self.bill.copy()
        self.forget(())

    def _reader(self) -> BinaryIO:
        """It shares the file's position, so nothing else may read or write the journal while it is in use."""
        self._flush()
        reader = os.fdopen(self._file.fileno(), "rb", closefd=False)
        reader.seek(0)
        return reader

    def _read_back(self) -> None:
        with self._reader() as lines, suppress(ValueError):  # the line that was being written when evreg died
            for line in lines:
                kind, value = line[:1], json.loads(line[1 : line.index(b"\n")])
                if kind == _CALL:
                    self.bill[value[0], value[1]] += 1
                elif kind == _ANSWER:
                    self._finished.pop(key := (value["id"], value["repeat"]), None)
                    self._unscored[key] = self._size + 1, len(line) - 1
                elif kind == _SAMPLE:
                    self._finish(value, self._size + 1)
                self._is_worth_keeping |= kind != _CALL
                self._size += len(line)
        self._file.truncate(self._size)

    def _flush(self) -> None:
        with self._writing:
            try:
                while self._unwritten:
                    del self._unwritten[: self._file.write(self._unwritten)]
            except OSError as error:
                fix = "Free some space, then run the same command with --resume."
                raise UsageError(f"cannot write the run's journal: {error.strerror}", fix=fix) from error

    def _flush_quietly(self) -> None:
        self._is_flush_due = False
        with suppress(UsageError):  # the next call's start or the next read raises it
            self._flush()

    def _write(self, kind: bytes, value: bytes, *, may_wait: bool = False) -> int:
        """Returns where `value` starts. What `may_wait` goes with the next write, or on the event loop's next turn."""
        with self._writing:
            start = self._size + 1
            self._unwritten += kind + value + b"\n"
            self._size = start + len(value) + 1
            self._is_worth_keeping |= kind != _CALL
        if not may_wait:
            self._flush()
        elif not self._is_flush_due:
            self._is_flush_due = True
            asyncio.get_running_loop().call_soon(self._flush_quietly)
        return start

    def enter_call(self, payee: Payee, entry: Entry) -> None:
        line = _call_line(payee, entry)
        with self._writing:
            self.bill[payee, entry] += 1
            self._unwritten += line
            self._size += len(line)
        if entry == "started" or payee != "system":  # an answer's cost goes with the answer
            self._flush()

    @property
    def new_bill(self) -> Bill:
        """Without what an earlier command paid."""
        return Bill(self.bill - self._earlier_bill)

    def add_reply(self, sample: str, call: RecordedCall) -> None:
        self._write(_REPLY, canonical([sample, call]))

    def replies(self) -> Iterator[tuple[str, RecordedCall]]:
        with self._reader() as lines:
            yield from (json.loads(line[1:]) for line in lines if line.startswith(_REPLY))

    def add_unscored(self, row: Evidence) -> None:
        """Keep an answer that is paid for while slow checks run. One that leaks a secret must be scored unmasked."""
        if not self.redactor.found_in(value := canonical(row)):
            self._write(_ANSWER, value)

    def unscored(self, case: str, repeat: int) -> Evidence | None:
        """The answer that an earlier command got."""
        span = self._unscored.get((case, repeat))
        return json.loads(os.pread(self._file.fileno(), span[1], span[0])) if span else None

    def _finish(self, row: Evidence, start: int) -> Sample:
        key, sample = (row["id"], row["repeat"]), sample_of(row)
        self._unscored.pop(key, None)
        self._finished[key] = start, sample
        return sample

    def add(self, row: Evidence, *, may_wait: bool = False) -> None:
        """A finished sample. One that was taken only for its cost or latency has no checks."""
        if not row["checks"]:
            row["ungraded"] = True
        value = canonical(row)
        if self.redactor.found_in(value):
            row = self.redactor.value(row) | {"id": row["id"]}
            value = canonical(row)
        self.spending.add(row, self._finish(row, self._write(_SAMPLE, value, may_wait=may_wait)))

    def forget(self, keys: Iterable[SampleKey]) -> None:
        """Have these samples answered again."""
        for key in keys:
            del self._finished[key]
        self.spending = Spending()
        for row in map(json.loads, self.lines()):
            self.spending.add(row, sample_of(row))

    def revise(self, revised: Callable[[Evidence], Evidence | None]) -> None:
        """Replace each finished sample for which `revised` gives a row."""
        for start, _ in list(self._finished.values()):
            with self._reader() as file:
                file.seek(start)
                row = revised(json.loads(file.readline()))
            if row:
                self.add(row)
        self.forget(())

    def has(self, case: str, repeat: int) -> bool:
        return (case, repeat) in self._finished

    def results(self) -> Results:
        results: dict[str, tuple[Sample, ...]] = {}
        for (case, _), (_, sample) in sorted(self._finished.items(), key=itemgetter(0)):
            results[case] = (*results.get(case, ()), sample)
        return results

    def lines(self) -> Iterator[bytes]:
        with self._reader() as file:
            for _, (start, _) in sorted(self._finished.items(), key=itemgetter(0)):
                file.seek(start)
                yield file.readline()

    def close(self) -> None:
        self._flush_quietly()
        was_free = all(self.bill.made(payee) == self.bill[payee, 0.0] for payee in get_args(Payee))
        if was_free and not self._is_worth_keeping:
            Path(self._file.name).unlink(missing_ok=True)
        self._file.close()


class Journals:
    """The journals of one kind of job on one suite or rubric. A running process holds a lock on its own."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @staticmethod
    def _claim(path: Path) -> BinaryIO | None:
        file = path.open("a+b", buffering=0)
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            return None
        return file

    def _abandoned(self) -> list[Path]:
        """The fullest first."""
        sizes = {}
        for path in self.folder.glob("*.jsonl"):
            with suppress(FileNotFoundError):
                if (size := path.stat().st_size) and (file := self._claim(path)):
                    file.close()
                    sizes[path] = size
        return sorted(sizes, key=sizes.__getitem__, reverse=True)

    def exist(self, identity: str = "") -> bool:
        return any(path.name.startswith(identity) for path in self._abandoned())

    def open(self, identity: str, redactor: Redactor, *, resume: bool) -> Journal:
        self.folder.mkdir(parents=True, exist_ok=True)
        abandoned = self._abandoned() if resume else []
        matching = [path for path in abandoned if path.name.startswith(identity)]
        if abandoned and not matching:
            raise UsageError(
                "cannot resume: the inputs or environment have changed since the unfinished run",
                fix="Restore them, or start afresh without --resume.",
            )
        file = next(filter(None, map(self._claim, matching)), None)
        file = file or self._claim(self.folder / f"{identity}-{secrets.token_hex(8)}.jsonl")
        assert file
        return Journal(file, redactor)

    def clear(self) -> None:
        for path in self._abandoned():
            path.unlink(missing_ok=True)
