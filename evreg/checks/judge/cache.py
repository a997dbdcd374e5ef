"""Judge replies, kept by the hash of everything that was asked and of who was asked."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

from evreg.hashing import canonical, digest

_SERVED = "served"


class VerdictCache:
    """One judge's replies. They lapse when its name is seen to stand for another model."""

    def __init__(self, home: Path, judge: str) -> None:
        self.folder = home / "verdicts" / judge[:32]
        self.served = self._read(self.folder / _SERVED).get("model")

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / key[2:]

    @staticmethod
    def _read(path: Path) -> dict[str, Any]:
        try:
            check, _, content = path.read_bytes().partition(b"\n")
            entry: dict[str, Any] = json.loads(content)
            return entry if digest(entry).encode() == check else {}
        except (OSError, ValueError):
            return {}

    @staticmethod
    def _write(path: Path, entry: dict[str, Any]) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor, staged = tempfile.mkstemp(dir=path.parent)
        with os.fdopen(descriptor, "wb") as file:
            file.write(digest(entry).encode() + b"\n" + canonical(entry))
        Path(staged).replace(path)

    def get(self, key: str) -> dict[str, Any] | None:
        entry = self._read(self._path(key))
        return entry if entry and entry.get("model") in (None, self.served) else None

    def put(self, key: str, entry: dict[str, Any]) -> None:
        self._write(self._path(key), entry)

    def note_served(self, model: str | None) -> None:
        if model and model != self.served:
            self.served = model
            self._write(self.folder / _SERVED, {"model": model})
