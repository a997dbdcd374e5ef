"""Case results as JSONL and CSV, one row for each repeat of each case."""

import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TextIO

from evreg.models.base import as_list
from evreg.models.facts import Measured
from evreg.models.outcomes import Evidence
from evreg.render.escape import spreadsheet_cell
from evreg.stats.columns import passes

_FIRST = ("run", "suite", "id", "repeat", "passed")
_LAST = ("error", "latency_ms", "cost", "tokens", "input", "expected", "output", "messages")


def _row(measured: Measured, case: str, repeat: int) -> dict[str, Any]:
    sample = measured.results[case][repeat]
    return {
        "run": measured.id,
        "suite": measured.run.label,
        "id": case,
        "repeat": repeat,
        "passed": passes(sample, measured.suite.pass_marks),
        "scores": sample.scores,
        "labels": measured.suite.cases[case].labels,
        "error": sample.error,
        "latency_ms": sample.latency_ms,
        "cost": sample.cost,
        "tokens": sample.tokens,
    }


def case_rows(measured: Measured, evidence: Iterable[Evidence]) -> Iterator[dict[str, Any]]:
    """Scores always come from the ledger. Evidence, where there is any, adds the text."""
    left = {(case, repeat): None for case, samples in measured.results.items() for repeat in range(len(samples))}
    for item in evidence:
        if (key := (item["id"], item["repeat"])) in left:
            del left[key]
            messages = {name: check["message"] for name, check in item["checks"].items() if "message" in check}
            yield _row(measured, *key) | {"case": item["case"], "output": item["output"], "messages": messages}
    yield from (_row(measured, *key) for key in left)


def write_jsonl(file: TextIO, rows: Iterable[dict[str, Any]]) -> None:
    file.writelines(json.dumps(row) + "\n" for row in rows)


def _label(value: Any) -> Any:
    listed = as_list(value)
    return ", ".join(listed) if all(isinstance(item, str) for item in listed) else value


def write_csv(file: TextIO, runs: Sequence[Measured], rows: Iterable[dict[str, Any]]) -> None:
    checks = sorted({name for run in runs for name in run.suite.instruments})
    labels = sorted({name for run in runs for case in run.suite.cases.values() for name in case.labels})
    header = [
        *_FIRST,
        *(f"score:{name}" if name in (*_FIRST, *_LAST) else name for name in checks),
        *(f"label:{name}" if name in (*_FIRST, *_LAST, *checks) else name for name in labels),
        *_LAST,
    ]
    # Quoting all text keeps a cell whole where a spreadsheet splits on semicolons too.
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(spreadsheet_cell, header))
    for row in rows:
        case = row.get("case", {})
        flat = row | {
            "input": case.get("input", case.get("turns")),
            "expected": case.get("expected"),
            "output": (row.get("output") or {}).get("text"),
            "messages": "\n".join(f"{name}: {message}" for name, message in row.get("messages", {}).items()),
        }
        cells = [*map(flat.get, _FIRST), *map(row["scores"].get, checks)]
        cells += [*(_label(row["labels"].get(name)) for name in labels), *map(flat.get, _LAST)]
        writer.writerow(map(spreadsheet_cell, cells))
