"""Numbers, tables and untrusted text for a terminal."""

import re
from collections.abc import Sequence

from evreg.models.metrics import AMOUNTS, LATENCY

# Control characters, lone surrogates, and marks that reorder or break lines.
_UNSAFE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_STYLE = re.compile("\x1b\\[\\d+m")
# CI runners obey these in a job's log.
_WORKFLOW_COMMAND = re.compile(r"(?<=:)(?=:[a-z-]+[ :])|(?<=##)(?=(vso)?\[)", re.IGNORECASE)
_COLOURS = {"bold": 1, "dim": 2, "block": 31, "pass": 32, "review": 33, "refused": 35}


def inert(text: object) -> str:
    """One line that a terminal or CI log shows as it is, and does not obey."""
    escaped = _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))
    return _WORKFLOW_COMMAND.sub("\\\\", escaped)


def inert_lines(text: str, indent: str) -> list[str]:
    return [f"{indent}{inert(line)}" for line in text.replace("\r\n", "\n").split("\n")]


def styled(text: str, style: str) -> str:
    """The command line drops the colours when its output is not a terminal."""
    return f"\x1b[{_COLOURS[style]}m{text}\x1b[0m"


def number(metric: str, value: float | None, *, signed: bool = False) -> str:
    if value is None:
        return "-"
    sign = "+" if signed else ""
    if metric in LATENCY:
        return f"{value:{sign},.{0 if abs(value) >= 100 else 1}f}"
    return (
        f"{value:{sign}.4g}"
        if metric in AMOUNTS and abs(value) < 1000
        else f"{value:{sign},.{0 if metric in AMOUNTS else 4}f}"
    )


def interval(metric: str, bounds: tuple[float, float] | None, *, signed: bool = False) -> str:
    return f"[{', '.join(number(metric, bound, signed=signed) for bound in bounds)}]" if bounds else ""


def share(metric: str, value: float | None, cases: int) -> str:
    """A score with its raw count, where it is a whole number of cases."""
    hits = (value or 0) * cases
    counted = value is not None and cases and metric not in AMOUNTS and abs(hits - round(hits)) < 1e-6
    return number(metric, value) + (f" ({round(hits)}/{cases})" if counted else "")


def table(rows: Sequence[Sequence[str]], indent: str = "  ") -> list[str]:
    """Aligned columns under a header row. A column that is empty below its header is left out."""

    def width(cell: str) -> int:
        return len(_STYLE.sub("", cell))

    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    widths = [max(map(width, column)) for column in columns]
    lines = [
        indent + "  ".join(cell + " " * (size - width(cell)) for cell, size in zip(row, widths, strict=True)).rstrip()
        for row in zip(*columns, strict=True)
    ]
    return [styled(lines[0], "dim"), *lines[1:]] if lines else []


def at_most(lines: Sequence[str], most: int | None, rest: str = "") -> list[str]:
    if most is None or len(lines) <= most + 1:
        return list(lines)
    return [*lines[:most], f"  … and {len(lines) - most:,} more{rest}"]
