"""Finished samples, written to disk as they complete, so that a killed run can be resumed."""

import fcntl
import json
import os
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from typing import Any, BinaryIO

from evreg.errors import UsageError
from evreg.hashing import canonical
from evreg.models.outcomes import (
    Attempt,
    Evidence,
    Failure,
    RecordedCall,
    Results,
    Sample,
    median_cost,
    sample_of,
    typical_cost,
)
from evreg.runner.spending import Spending
from evreg.systems.secrets import Redactor

SampleKey = tuple[str, int]
_INTERRUPTED = Failure(kind="interrupted", message="the run was stopped before this sample was finished")


class Journal:
    """Only scores stay in memory. Outputs are read back from the file when the run is recorded."""

    def __init__(self, file: BinaryIO, redactor: Redactor) -> None:
        self.redactor = redactor
        self._file = file
        self._size = 0
        # Each sample's offset and length in the file. Some are answered, but not yet scored.
        self._finished: dict[SampleKey, tuple[int, int, Sample]] = {}
        self._unscored: dict[SampleKey, tuple[int, int]] = {}
        self.served_models: set[str] = set()
        self.served_judges: dict[str, set[str]] = {}
        self.judge_costs: list[float | None] = []
        self.spending = Spending()
        # What was paid for samples that are not finished. None is a call that had not ended.
        self._paid: dict[SampleKey, list[float | None]] = {}
        # The same for their judges. On resuming it is set apart, since no row will hold it.
        self._judging: dict[SampleKey, list[float | None]] = {}
        self._lost_verdicts: list[float | None] = []
        self.verdicts: list[RecordedCall] = []  # those that a stop left without a finished sample
        self._unpriced: dict[SampleKey, int] = {}  # the billable attempts of failed samples whose cost is unknown
        with self._reader() as earlier:
            earlier.seek(0)
            for line in earlier:
                try:
                    self._note(json.loads(line[: line.index(b"\n")]), len(line))
                except ValueError:
                    break  # the line that was being written when the run died
        file.truncate(self._size)
        for case, repeat in list(self._judging):
            self.add_note(case, repeat, judging=[])

    def _reader(self) -> BinaryIO:
        """It shares the file's position, so nothing else may read or write the journal while it is in use."""
        return os.fdopen(self._file.fileno(), "rb", closefd=False)

    def _note(self, row: Any, length: int) -> None:
        key, offset = (row["id"], row["repeat"]), self._size
        self._size += length
        if "paid" in row:
            self._paid[key] = row["paid"]
            return
        if "verdicts" in row:
            self.verdicts += row["verdicts"]
            return
        if "judging" in row:
            if not row["judging"]:
                self._lost_verdicts += self._judging.pop(key)
            else:
                self._judging[key] = row["judging"]
            return
        for earlier in (self._paid, self._judging, self._finished, self._unscored, self._unpriced):
            if key in earlier:
                del earlier[key]
        if row["checks"] or row.get("ungraded"):
            sample = sample_of(row)
            self._finished[key] = offset, length, sample
            if sample.error and sample.cost is None:
                self._unpriced[key] = sum("cost" in attempt for attempt in row["attempts"])
            self.spending.add(row)
        else:
            self._unscored[key] = offset, length
        self._note_models(row)

    def _note_models(self, row: Evidence) -> None:
        if row["output"] and (served := row["output"].get("model")):
            self.served_models.add(served)
        for name, check in row["checks"].items():
            if details := check.get("details"):
                if details.get("model"):
                    self.served_judges.setdefault(name, set()).add(details["model"])
                if "cost" in details:
                    self.judge_costs.append(details["cost"])

    def _write(self, row: Mapping[str, Any], line: bytes) -> None:
        try:
            written = self._file.write(line)
            while written < len(line):
                written += self._file.write(line[written:])
        except OSError as error:
            self._file.truncate(self._size)
            fix = "Free some space, then run the same command with --resume."
            raise UsageError(f"cannot write the run's journal: {error.strerror}", fix=fix) from error
        self._note(row, len(line))

    def add_note(self, case: str, repeat: int, **fields: list[Any]) -> None:
        row = {"id": case, "repeat": repeat, **fields}
        self._write(row, canonical(row) + b"\n")

    def add(self, row: Evidence) -> None:
        """A finished sample. One that was taken only for its cost or latency has no checks."""
        if not row["checks"]:
            row["ungraded"] = True
        line = canonical(row)
        if self.redactor.found_in(line):
            row = self.redactor.value(row) | {"id": row["id"]}
            line = canonical(row)
        self._write(row, line + b"\n")

    def add_cost(self, case: str, repeat: int, cost: float | None) -> None:
        """None as a call starts, and then its cost. If the run dies meanwhile, the resumed one still counts it."""
        paid = self._paid.get((case, repeat), [])
        self.add_note(case, repeat, paid=[*paid, None] if cost is None else [*paid[:-1], cost])

    def add_judge_cost(self, case: str, repeat: int, cost: float | None) -> None:
        """As `add_cost`, but one sample's calls to judges may overlap."""
        paid = [*self._judging.get((case, repeat), ()), cost]
        if cost is not None:
            paid.remove(None)
        self.add_note(case, repeat, judging=paid)

    def lost_judge_costs(self) -> list[float]:
        """Of the calls that no finished sample holds. One that had not ended counts as the median."""
        lost = [*self._lost_verdicts, *(cost for paid in self._judging.values() for cost in paid)]
        typical = median_cost(lost + self.judge_costs)
        return [typical if cost is None else cost for cost in lost]

    def lost_attempts(self, case: str, repeat: int) -> list[Attempt]:
        """The calls that an interrupted run made for this sample."""
        paid = self._paid.get((case, repeat))
        return [Attempt(latency_ms=0.0, error=_INTERRUPTED, cost=cost) for cost in paid if cost != 0] if paid else []

    def lost_calls(self) -> int:
        """How many attempts of failed samples may have been billed without saying for what."""
        return sum(self._unpriced.values())

    def cost_outside_rows(self) -> float:
        """What unfinished samples and lost calls cost."""
        unfinished = [cost for paid in self._paid.values() for cost in paid]
        unknown = unfinished.count(None) + self.lost_calls()
        samples = (sample for *_, sample in self._finished.values())
        known = sum(filter(None, unfinished)) + sum(self.lost_judge_costs())
        return known + (unknown and unknown * typical_cost(samples))

    def add_unscored(self, row: Evidence) -> None:
        """Keep an answer that is paid for while slow checks run. One that leaks a secret must be scored unmasked."""
        if not self.redactor.found_in(line := canonical(row)):
            self._write(row, line + b"\n")

    def forget(self, keys: Iterable[SampleKey]) -> None:
        """Have these samples answered again."""
        for key in keys:
            del self._finished[key]
            self._unpriced.pop(key, None)
        self.served_models, self.served_judges, self.judge_costs = set(), {}, []
        for line in self.lines():
            self._note_models(json.loads(line))

    def has(self, case: str, repeat: int) -> bool:
        return (case, repeat) in self._finished

    def unscored(self, case: str, repeat: int) -> Evidence | None:
        span = self._unscored.get((case, repeat))
        return json.loads(os.pread(self._file.fileno(), span[1], span[0])) if span else None

    def results(self) -> Results:
        results: dict[str, tuple[Sample, ...]] = {}
        for (case, _), (_, _, sample) in sorted(self._finished.items(), key=itemgetter(0)):
            results[case] = (*results.get(case, ()), sample)
        return results

    def lines(self) -> Iterator[bytes]:
        with self._reader() as file:
            for _, (offset, length, _) in sorted(self._finished.items(), key=itemgetter(0)):
                file.seek(offset)
                yield file.read(length)

    def close(self) -> None:
        if not (self._finished or self._unscored) and all(cost == 0 for paid in self._paid.values() for cost in paid):
            Path(self._file.name).unlink(missing_ok=True)
        self._file.close()


class Journals:
    """The journals of one kind of job on one suite. A running process holds a lock on its own."""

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
