"""Numbers, colours and tables for a terminal."""

import json
import os
import re
from collections.abc import Iterable, Sequence

from evreg.models.metrics import AMOUNTS, LATENCY
from evreg.render.escape import printable

# A colour stays a mark until its line has been escaped. The mark is random, so no user's text can hold it.
_MARK = f"<{os.urandom(8).hex()}>"
_STYLE = re.compile(f"{_MARK}\\d+m")
_COLOURS = {"bold": 1, "dim": 2, "block": 31, "pass": 32, "review": 33, "refused": 35}


def styled(text: str, style: str) -> str:
    return f"{_MARK}{_COLOURS[style]}m{text}{_MARK}0m"


def coloured(text: str) -> str:
    """The command line drops these codes when its output is not a terminal."""
    return text.replace(_MARK, "\x1b[")


def unstyled(text: str) -> str:
    return _STYLE.sub("", text)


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


def unscored(figures: object) -> str:
    """Of a metric, a movement or a rule's result: its cases that have no score."""
    words = {"errors": "errored", "uncertain": "uncertain", "skipped": "skipped", "left_out": "left out"}
    return ", ".join(f"{count:,} {word}" for name, word in words.items() if (count := getattr(figures, name, 0)))


def readable(value: object) -> str:
    """Text as it is, and anything else as JSON, on several lines if it is long."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, indent=1 if len(str(value)) > 80 else None)


def _width(cell: str) -> int:
    text = unstyled(cell)
    if text.isascii():
        return len(text)
    from rich.cells import cell_len  # on use: the import takes longer than drawing most tables

    return cell_len(text)


def table(rows: Iterable[Sequence[object]], indent: str = "  ") -> list[str]:
    """Escaped and aligned columns under a header row. A column that is empty below its header is left out."""
    columns = [[printable(cell) for cell in column] for column in zip(*rows, strict=True)]
    columns = [column for column in columns if any(column[1:])]
    widths = [max(map(_width, column)) for column in columns]
    lines = [
        indent + "  ".join(cell + " " * (size - _width(cell)) for cell, size in zip(row, widths, strict=True)).rstrip()
        for row in zip(*columns, strict=True)
    ]
    return [styled(lines[0], "dim"), *lines[1:]] if lines else []


def labelled(facts: Iterable[tuple[str, object]]) -> list[str]:
    """A line for each name and its value, with the values aligned and escaped. Empty values are left out."""
    shown = [(name, value) for name, value in facts if value]
    width = max((len(name) for name, _ in shown), default=0)
    return [f"  {styled(name.ljust(width), 'dim')}  {printable(value)}" for name, value in shown]


def at_most(lines: Sequence[str], most: int | None, rest: str = "") -> list[str]:
    if most is None or len(lines) <= most + 1:
        return list(lines)
    return [*lines[:most], f"  … and {len(lines) - most:,} more{rest}"]
