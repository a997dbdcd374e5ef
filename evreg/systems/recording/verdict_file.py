"""A judge's verdicts outside any run, written down as they arrive so that none is paid for twice."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from evreg.hashing import canonical
from evreg.models.outcomes import RecordedCall
from evreg.systems.recording.recorder import Recorder, Tape, sample_name
from evreg.systems.recording.store import has_expired
from evreg.systems.secrets import Redactor


class VerdictFile:
    def __init__(self, path: Path, redactor: Redactor, *, shares_verdicts: bool) -> None:
        self.path, self.recorder = path, Recorder(redactor, shares_verdicts=shares_verdicts)
        last_served = {}
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError), path.open("rb") as lines:
            for line in lines:
                with suppress(ValueError, KeyError, TypeError):  # such as the line of a process that was killed
                    name, call = json.loads(line)
                    self.offer(name, [call])
                    last_served[call["asked"]] = [call["served"]] if "served" in call else []
        self.recorder.served.last_seen = last_served

    def offer(self, name: str, calls: Iterable[RecordedCall]) -> None:
        """Make earlier verdicts on an item available for reuse."""
        usable = (call for call in calls if "made" in call and not has_expired(call["made"]))
        self.recorder.store.add(usable, sample_name(name, 0))

    @contextmanager
    def tape(self, name: str) -> Iterator[Tape]:
        with self.recorder.tape(name, 0) as tape:
            yield tape
        with self.path.open("ab") as file:
            for call in tape.calls:
                if "reply" in call and not call.get("reused"):
                    file.write(b"\n" + canonical([name, call]))
