"""Rows of evidence that a privacy check flagged, and what is shared in their place."""

from collections.abc import Iterable, Mapping
from typing import Any

from evreg.hashing import canonical
from evreg.ledger.contents import parse_rows
from evreg.models.records import Record, Run
from evreg.systems.outputs import UNFINISHED
from evreg.systems.secrets import MASK

# A check flags an output with the detail `private: true`, which a combined check holds among its parts.
FLAG = b'"private":true'
WITHHELD = "withheld"
_NOTICE = f"{MASK} A privacy check flagged this, so it stays on the machine that made it."
_MEASURES = ("usage", "cost", "model", "class_pair")


def privacy_checks(record: Record) -> list[str]:
    """The names of a run's `pii` checks that did not pass every output. A sample may have left them out."""
    if not isinstance(record, Run):
        return []
    passed = {name for name, metric in record.metrics.items() if metric.value == 1 and record.purpose != "sample"}
    return [name for name, instrument in record.instruments.items() if instrument.type == "pii" and name not in passed]


def may_leak(record: Record, chunks: Iterable[bytes]) -> bool:
    """Whether evidence holds an output that was flagged and has no stand-in, or that no privacy check has seen.

    A run that was recorded for a private store, or by an earlier release, has no stand-ins.
    """
    checks = privacy_checks(record)
    unchecked = {"score": 0} if isinstance(record, Run) and record.purpose == "sample" else {"score": 1}
    rows = parse_rows(chunk for chunk in chunks if checks or FLAG in chunk)
    return any(
        is_flagged(row) or any(row["checks"].get(name, unchecked)["score"] == 0 for name in checks)
        for row in rows
        if (row.get("output") or {}).get("text") != _NOTICE  # a stand-in, or a later run's copy of one
    )


def is_flagged(row: Mapping[str, Any]) -> bool:
    return FLAG in canonical(row.get("checks"))


def _measures(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: fields[name] for name in _MEASURES if name in fields}


def _check_without_text(check: Mapping[str, Any]) -> dict[str, Any]:
    details = check.get("details", {})
    # Any other check's message may quote the output.
    message = {"message": check["message"]} if details.get("private") and "message" in check else {}
    return {"score": check["score"], **message, "details": _measures(details)}


def stand_in(row: Mapping[str, Any], name: str) -> dict[str, Any]:
    """The row's scores and measures, with no text. Grading it again gives errors, never a pass."""
    return {
        **{key: row[key] for key in ("id", "repeat", "latency_ms", "replays", "answered") if key in row},
        "case": {"id": row["id"], "input": _NOTICE},
        "output": {"text": _NOTICE, UNFINISHED: WITHHELD, **_measures(row["output"] or {})},
        "error": row["error"] and {"kind": row["error"]["kind"], "message": _NOTICE},
        "attempts": [],
        "checks": {check_name: _check_without_text(check) for check_name, check in row["checks"].items()},
        WITHHELD: name,
    }
