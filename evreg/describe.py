"""Edits to nested values, in plain words."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from evreg.models.outcomes import one_line

_CONTEXT = 30
_SNAPSHOT = r"[-@](\d{4}-\d\d-\d\d|\d{8}|\d{3,4})"  # as in gpt-4o-2024-08-06, gpt-4-0613 or gemini-1.5-pro-002


def figure(value: float, sign: str = "") -> str:
    """Four digits, or all of a larger number's: a latency must not read as 3e+04."""
    return format(value, f"{sign},.0f" if abs(value) >= 1000 else f"{sign}.4g")


def _shown(value: Any) -> str:
    return one_line(json.dumps(value, ensure_ascii=False), 120)


def _around_the_edit(old: Any, new: Any) -> tuple[str, str]:
    """Long texts are cut to where they start to differ."""
    if isinstance(old, str) and isinstance(new, str):
        same = next(
            (index for index, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]),
            min(len(old), len(new)),
        )
        if same > 2 * _CONTEXT:
            old, new = (f"…{text[same - _CONTEXT :]}" for text in (old, new))
    return _shown(old), _shown(new)


def describe_edits(old: Mapping[str, Any], new: Mapping[str, Any]) -> tuple[str, ...]:
    from deepdiff import DeepDiff

    before, after = (json.loads(json.dumps(dict(side))) for side in (old, new))
    found = DeepDiff(before, after, view="tree", threshold_to_diff_deeper=0, ignore_numeric_type_changes=True)
    lines = []
    for kind, levels in found.items():
        for level in levels:
            place = ".".join(str(step) for step in level.path(output_format="list") if isinstance(step, str))
            if kind.endswith("added"):
                lines.append(f"{place}: added {_shown(level.t2)}")
            elif kind.endswith("removed"):
                lines.append(f"{place}: removed {_shown(level.t1)}")
            else:
                was, now = _around_the_edit(level.t1, level.t2)
                lines.append(f"{place}: now {now}, was {was}")
    return tuple(sorted(lines))


def differing(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return sorted(name for name in {*old, *new} if old.get(name) != new.get(name))


def some(names: list[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def is_same_model(configured: str, served: str) -> bool:
    """A server may add the date of a snapshot to the name that it was given, or add or drop a vendor's prefix."""
    name, answered = (model.lower().rpartition("/")[2] for model in (configured.removesuffix("-latest"), served))
    return ", " not in served and bool(re.fullmatch(f"{re.escape(name)}(-latest|{_SNAPSHOT})?", answered))


def answering_model(configured: str, served: Sequence[str]) -> str:
    """The configured name, unless the records show that another model answered."""
    if not configured or all(is_same_model(configured, model) for model in served):
        return configured
    names = sorted({name for models in served for name in models.split(", ")})
    return f"{', '.join(names)} (configured as {configured})"
