"""A system whose outputs were made elsewhere."""

from collections.abc import Mapping
from typing import Any

from evreg.errors import DefinitionError
from evreg.models.base import as_text
from evreg.models.config import SystemSpec
from evreg.systems.base import CallFailed, Checkout, Reply, System
from evreg.systems.outputs import parse_json


class ReplaySystem(System):
    def __init__(self, spec: SystemSpec, checkout: Checkout) -> None:
        assert spec.replay
        self.name, self.fields = spec.replay, spec.fields
        # Rows stay unparsed until they are asked for, which keeps a large file small in memory.
        self.lines: dict[str, list[bytes]] = {}
        with (checkout.root / spec.replay).open("rb") as file:
            for number, line in enumerate(file, start=1):
                if line.strip():
                    self.lines.setdefault(self._checked_id(line, number), []).append(line)

    def _row(self, line: bytes) -> dict[str, Any]:
        row = parse_json(line)
        if not isinstance(row, dict):
            raise ValueError("expected an object")
        if self.fields:
            row |= {name: row[column] for name, column in self.fields.items() if column in row}
        return row

    def _checked_id(self, line: bytes, number: int) -> str:
        where = f"{self.name}:{number}"
        try:
            row = self._row(line)
        except (ValueError, RecursionError) as error:
            raise DefinitionError(f"invalid JSON: {error}", where=where, fix="Write one object per line.") from error
        if "id" not in row or row.keys().isdisjoint(("text", "messages", "error")):
            lacks = "text" if "id" in row else "id"
            fix = f"Add it, or name its column in the system: fields: {{{lacks}: COLUMN}}"
            raise DefinitionError(f"this row has no `{lacks}` (its fields: {', '.join(row)})", where=where, fix=fix)
        latency = row.get("latency_ms")
        if latency is not None and (not isinstance(latency, int | float) or latency < 0):
            raise DefinitionError("`latency_ms` must be a number of 0 or more", where=where, fix="Correct this row.")
        return str(as_text(row["id"])).strip()

    def repeats(self, case: str) -> int:
        return len(self.lines.get(case, ()))

    async def call(self, request: Mapping[str, Any], repeat: int) -> Reply:
        lines = self.lines.get(request["id"], [])
        if repeat >= len(lines):
            raise CallFailed("missing", f"{self.name} has {len(lines)} rows with this id; row {repeat + 1} is needed")
        row = self._row(lines[repeat])
        del row["id"]
        if row.get("error"):
            raise CallFailed("reported", str(row["error"]), latency_ms=row.get("latency_ms"))
        return Reply(row, row.get("latency_ms"))
