"""What a Python function returned, as JSON. The worker imports this: standard library only."""

from __future__ import annotations

import dataclasses
import datetime
import json
import math
import os
import sys
from collections import deque
from collections.abc import Mapping
from enum import Enum
from numbers import Number
from typing import Any

_CONVERSIONS: tuple[tuple[Any, Any], ...] = (
    (Enum, lambda member: member.value),
    ((datetime.date, datetime.time), lambda moment: moment.isoformat()),
    ((datetime.timedelta, complex), str),
    (os.PathLike, os.fsdecode),
    (Number, float),
    ((bytes, bytearray), lambda data: data.decode(errors="replace")),
    ((set, frozenset), lambda items: sorted(items, key=repr)),
    ((deque, range, type({}.keys()), type({}.values())), list),
    (Mapping, dict),
    (BaseException, lambda error: f"{type(error).__name__}: {error}"),
)


def plain(value: Any) -> Any:
    """One step nearer to JSON. Any other object is refused, since its `repr` would hide its content from checks."""
    for method in ("tolist", "model_dump"):  # NumPy and pydantic
        if hasattr(value, method):
            return getattr(value, method)()
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    for kinds, convert in _CONVERSIONS:
        if isinstance(value, kinds):
            return convert(value)
    if isinstance(value, getattr(sys.modules.get("uuid"), "UUID", ())):  # importing it would slow every start
        return str(value)
    raise TypeError(f"a {type(value).__name__} is not JSON")


def _rebuilt(value: Any) -> Any:
    """The slow way, for what the encoder has no hook for: keys that are not text, and NaN."""
    if isinstance(value, dict):
        return {str(_rebuilt(key)): _rebuilt(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_rebuilt(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, (str, int)) else _rebuilt(plain(value))


_ENCODER = json.JSONEncoder(allow_nan=False, default=plain)


def to_json(value: Any) -> str:
    try:
        return _ENCODER.encode(value)
    except (TypeError, ValueError):
        return _ENCODER.encode(_rebuilt(value))
